// @ts-nocheck
// A step's verdict, and the evidence against a bad one.
import { el } from "./dom.js";
import { facts } from "./inspector.js";

const VERDICTS = {
  alpha_equal: { sign: "=", tone: "green", word: "alpha-equal" },
  proved: { sign: "✓", tone: "green", word: "proved" },
  tested: { sign: "≈", tone: "blue", word: "tested" },
  unchecked: { sign: "?", tone: "amber", word: "unchecked" },
  differs: { sign: "✕", tone: "red", word: "differs", isBad: true },
  invalid: { sign: "✕", tone: "red", word: "invalid", isBad: true },
  crashed: { sign: "!", tone: "red", word: "crashed", isBad: true },
};
const WAITING = { sign: "·", tone: "muted", word: "pending" };

export function verdictOf(kind) {
  return VERDICTS[kind] ?? WAITING;
}

export function verdictChip(kind) {
  const { sign, tone, word } = verdictOf(kind);
  return el("span", { class: `wb-chip wb-verdict wb-ink-${tone}` }, kind ? `${sign} ${word}` : "checking…");
}

/** Columns for the culprits' values, the results and the counterexample; or a crash's traceback. */
export function evidence(verdict, goToCulprit) {
  if (verdict.traceback) return column("Traceback", el("pre", { class: "wb-code" }, verdict.traceback));
  const culprits = verdict.culprits.map(({ title, origin, values }, index) => {
    const link = el(
      "button",
      { type: "button", class: "wb-link", onclick: () => goToCulprit(index) },
      title,
      origin && ` · ${origin}`,
    );
    return [
      el("p", {}, link, el("span", { class: "wb-muted" }, values?.summary && ` · ${values.summary}`)),
      values && comparison(values),
    ];
  });
  const inputs = verdict.inputs.map((input) => [
    el("p", {}, el("b", {}, input.name)),
    facts({ ...input, histogram: null }),
  ]);
  const more = verdict.moreInputs > 0 && el("p", { class: "wb-muted" }, `and ${verdict.moreInputs} more inputs`);
  const { results } = verdict;
  return [
    culprits.length > 0 && column("Culprit: the values first part here", culprits),
    results && column("Result of the program", el("p", { class: "wb-muted" }, results.summary), comparison(results)),
    inputs.length > 0 && column("Counterexample", inputs, more),
  ].filter(Boolean);
}

function column(title, ...contents) {
  return el("section", {}, el("div", { class: "wb-section" }, title), contents);
}

function comparison({ rows }) {
  if (!rows.length) return null;
  const line = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((text) => el(tag, {}, text)),
    );
  return el(
    "table",
    { class: "wb-comparison" },
    line("th", ["at", "before", "after"]),
    rows.map((row) => line("td", row)),
  );
}
