// What is known of the selected node. workbench/draw/inspector.py decides what to say.
/** @import { Ui } from "./base.js" */
import { breakable, el, fill, iconButton } from "./dom.js";

/** @typedef {{name: string, value: string, target?: string, muted?: boolean}} Row */
/** @typedef {{counts: number[], low: string, high: string}} Histogram */
/** @typedef {{title?: string, rows: Row[], histogram?: Histogram | null, text?: string, is_code?: boolean}} Section */
/** @typedef {{title: string, kind: string, doc: string, sections: Section[]}} Report */

/**
 * A side panel that is there while something is selected in the pane.
 * @param {Ui} ui
 * @param {string} pane
 */
export function inspector(ui, pane) {
  const panel = el("aside", { class: "wb-side wb-inspector", "aria-label": "Inspector" });
  ui.watch("_selections", (selections) => {
    const report = selections[pane]?.inspector;
    panel.hidden = !report;
    fill(panel, report && inspection(report, (id) => ui.call("select_in_pane", { pane, id })));
  });
  return panel;
}

/**
 * The elements of one report. `choose(id)` follows a link, and `choose(null)` closes.
 * @param {Report} report
 * @param {(id: string | null) => unknown} choose
 */
export function inspection(report, choose) {
  const names = el("div", {}, el("h3", {}, report.title), el("span", { class: "wb-muted" }, report.kind));
  return [
    el(
      "header",
      {},
      names,
      iconButton("close", "Close the inspector", () => choose(null)),
    ),
    report.doc ? el("p", { class: "wb-muted" }, report.doc) : null,
    report.sections.map((section) => [
      section.title ? el("div", { class: "wb-section" }, section.title) : null,
      facts(section, choose),
    ]),
  ];
}

/**
 * Rows of names and values, then a histogram and a text where there are any.
 * @param {Section} section
 * @param {(id: string) => unknown} [choose]
 */
export function facts({ rows, histogram: bins, text, is_code: isCode }, choose) {
  /** @param {Row} row */
  const cell = ({ target, value }) =>
    target
      ? el("button", { type: "button", class: "wb-link", onclick: () => choose?.(target) }, breakable(value))
      : breakable(value);
  /** @param {Row} row */
  const pair = (row) => [
    row.name ? el("span", { class: "wb-muted" }, row.name) : null,
    el("div", { class: `${row.muted ? "wb-muted" : ""} ${row.name ? "" : "wb-wide"}` }, cell(row)),
  ];
  return [
    el("div", { class: "wb-facts" }, rows.map(pair)),
    bins && histogram(bins),
    text ? el("pre", { class: isCode ? "wb-code" : "wb-values" }, text) : null,
  ];
}

/** @param {Histogram} histogram */
function histogram({ counts, low, high }) {
  const most = Math.max(...counts);
  /** @param {number} count */
  const bar = (count) =>
    el("i", { style: `height: ${count ? Math.max(3, (100 * count) / most) : 0}%`, title: count.toLocaleString() });
  return el(
    "figure",
    { class: "wb-histogram", role: "img", "aria-label": `Histogram from ${low} to ${high}` },
    el("div", {}, counts.map(bar)),
    el("figcaption", {}, el("span", {}, low), el("span", {}, high)),
  );
}
