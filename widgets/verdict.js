// A step's verdict, and the evidence against a bad one.
/** @import { Child } from "./dom.js" */
/** @import { Section } from "./inspector.js" */
import { el } from "./dom.js";
import { facts } from "./inspector.js";

/** @typedef {{summary: string, rows: string[][]}} Values Two values, at the places where they differ most. */
/**
 * @typedef {object} Verdict
 * @property {string} kind
 * @property {boolean} isBad
 * @property {string} reason
 * @property {string[]} notes
 * @property {number} regions
 * @property {number} provedRegions
 * @property {string | null} traceback
 * @property {(Section & {name: string})[]} inputs
 * @property {number} moreInputs
 * @property {{title: string, origin: string, values: Values | null}[]} culprits
 * @property {Values | null} results
 */

/** @type {Record<string, {sign: string, tone: string, word: string, isBad?: boolean}>} */
const VERDICTS = {
  alpha_equal: { sign: "=", tone: "green", word: "alpha-equal" },
  proved: { sign: "✓", tone: "green", word: "proved" },
  equivalent: { sign: "≡", tone: "green", word: "equivalent" },
  tested: { sign: "≈", tone: "blue", word: "tested" },
  unchecked: { sign: "?", tone: "amber", word: "unchecked" },
  differs: { sign: "✕", tone: "red", word: "differs", isBad: true },
  invalid: { sign: "✕", tone: "red", word: "invalid", isBad: true },
  crashed: { sign: "!", tone: "red", word: "crashed", isBad: true },
};
const WAITING = { sign: "·", tone: "muted", word: "pending" };

/** @param {string | null} [kind] */
export function verdictOf(kind) {
  return VERDICTS[kind ?? ""] ?? WAITING;
}

/** @param {string} [kind] */
export function verdictChip(kind) {
  const { sign, tone, word } = verdictOf(kind);
  return el("span", { class: `wb-chip wb-verdict wb-ink-${tone}` }, kind ? `${sign} ${word}` : "checking…");
}

/**
 * Columns for the culprits' values, the results and the counterexample; or a crash's traceback.
 * @param {Verdict} verdict
 * @param {string[]} sides Their names.
 * @param {(index: number) => unknown} goToCulprit
 */
export function evidence(verdict, sides, goToCulprit) {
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
      values && comparison(values, sides),
    ];
  });
  const inputs = verdict.inputs.map((input) => [
    el("p", {}, el("b", {}, input.name)),
    facts({ ...input, histogram: null }),
  ]);
  const more = verdict.moreInputs > 0 && el("p", { class: "wb-muted" }, `and ${verdict.moreInputs} more inputs`);
  const { results } = verdict;
  return [
    culprits.length > 0 && column("Culprit", culprits),
    results &&
      column("Result of the program", el("p", { class: "wb-muted" }, results.summary), comparison(results, sides)),
    inputs.length > 0 && column("Counterexample", inputs, more),
  ].filter(Boolean);
}

/**
 * @param {string} title
 * @param {Child[]} contents
 */
function column(title, ...contents) {
  return el("section", {}, el("div", { class: "wb-section" }, title), contents);
}

/** @param {Values} values @param {string[]} sides */
function comparison({ rows }, sides) {
  if (!rows.length) return null;
  /** @type {(tag: "th" | "td", cells: string[]) => HTMLElement} */
  const line = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((text) => el(tag, {}, text)),
    );
  return el(
    "table",
    { class: "wb-comparison" },
    line("th", ["At", ...sides]),
    rows.map((row) => line("td", row)),
  );
}
