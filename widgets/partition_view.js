// The partition view: a table of ticks, the graph in regions, and what crosses between them.
/** @import { Ui } from "./base.js" */
/** @import { Child, Props } from "./dom.js" */
import { defineWidget } from "./base.js";
import { button, el, fill, tabs } from "./dom.js";
import { graphPane } from "./graph.js";
import { clickable, hint, scrollToRow, spinner, unlessAhead } from "./parts.js";

/**
 * @typedef {{label: string, tone: string, possible: string[], ticked: string[]}} Backend
 * @typedef {{operators: {name: string, count: number}[], backends: Backend[], isPartitioning: boolean}} Ticks
 * @typedef {object} Partition It is empty until a large program has been partitioned.
 * @property {Record<string, string[]>} [taken]
 * @property {{name: string, text: string, change: string}[]} [totals]
 * @property {{name: string, label: string, tone: string, operators: string, reason: string}[]} [regions]
 * @property {{route: string, shape: string, size: string}[]} [transfers]
 * @property {string[]} [times]
 * @property {string} [verdict]
 */

const swatch = (/** @type {string} */ tone) => el("i", { class: `wb-swatch wb-tone-${tone}` });

export default defineWidget((ui) => {
  const side = el("div", { class: "wb-column wb-partition-side" }, ticks(ui), lists(ui));
  ui.root.classList.add("wb-partition");
  ui.root.append(toolbar(ui), el("div", { class: "wb-body" }, side, graphPane(ui, "graph").element));
  ui.watch("_ticks", ({ isPartitioning }) => ui.root.classList.toggle("wb-partitioning", isPartitioning));
  if (!ui.get("_partition").totals) requestAnimationFrame(() => ui.call("_follow_ticks"));
});

/** @param {Ui} ui */
function toolbar(ui) {
  const totals = el("span", { class: "wb-totals", role: "status" });
  const verdict = el("span", { class: "wb-good" });
  const working = el("span", { class: "wb-partition-status" }, spinner(), "Partitioning…");
  ui.watch("_partition", (/** @type {Partition} */ partition) => {
    const parts = partition.totals?.map(({ name, text, change }) => {
      const chip = change && el("span", { class: "wb-chip wb-muted", title: "Since the last change" }, change);
      return el("span", {}, el("b", {}, text), ` ${name} `, chip);
    });
    fill(totals, parts);
    verdict.textContent = partition.verdict ? `✓ ${partition.verdict}` : "";
  });
  ui.watch("_ticks", ({ isPartitioning }) => ([working.hidden, verdict.hidden] = [!isPartitioning, isPartitioning]));
  const run = button("Run", () => ui.call("run"), {
    primary: true,
    title: "Check each region against the interpreter, and time it",
  });
  return el("div", { class: "wb-toolbar" }, totals, el("span", { class: "wb-spacer" }), working, verdict, run);
}

/** @param {Ui} ui */
function ticks(ui) {
  const table = el("table", { class: "wb-table" });
  /** @param {string} backend @param {string | string[]} operators @param {string} label @param {boolean} checked */
  const checkbox = (backend, operators, label, checked) => {
    // Afterwards the table is drawn again, so a tick that was refused goes back.
    const onchange = () => echo.track(ui.call("tick", { backend, operators, is_ticked: box.checked }));
    /** @type {HTMLInputElement} */
    const box = el("input", { type: "checkbox", "aria-label": label, title: label, onchange, checked });
    return box;
  };
  /** @param {Backend} backend */
  const head = ({ label, tone, possible, ticked }) => {
    const all = checkbox(label, possible, `Everything on ${label}`, ticked.length === possible.length);
    all.indeterminate = ticked.length > 0 && ticked.length < possible.length;
    return el("th", { scope: "col" }, el("div", { class: `wb-backend wb-tone-${tone}` }, el("span", {}, label)), all);
  };
  /** @param {string} name @param {Backend} backend */
  const cell = (name, { label, tone, possible, ticked }) => {
    if (!possible.includes(name))
      return el("td", { class: "wb-muted", title: `${label} does not support ${name}` }, "–");
    const box = checkbox(label, name, `${name} on ${label}`, ticked.includes(name));
    const isTaken = ui.get("_partition").taken?.[label].includes(name);
    return el("td", {}, el("label", { class: isTaken ? `wb-taken wb-tone-${tone}` : null }, box));
  };
  const echo = unlessAhead(() => {
    /** @type {Ticks} */
    const { operators, backends } = ui.get("_ticks");
    const rows = operators.map(({ name, count }) => {
      const title = el("td", { title: name }, name, el("span", { class: "wb-muted" }, ` ×${count}`));
      return el(
        "tr",
        {},
        title,
        backends.map((each) => cell(name, each)),
      );
    });
    fill(table, el("thead", {}, el("tr", {}, el("th", {}, "Operator"), backends.map(head))), el("tbody", {}, rows));
  });
  ui.watch("_ticks", echo.show);
  ui.watch("_partition", echo.show);
  const rule = hint("An operator runs on its leftmost ticked backend, which is framed.");
  return el("div", { class: "wb-column wb-ticks" }, el("div", { class: "wb-scroll" }, table), rule);
}

/** @param {Ui} ui */
function lists(ui) {
  const table = el("table", { class: "wb-table wb-rows" });
  const list = el("div", { class: "wb-scroll" }, table);
  let shown = "Regions";
  /** @param {number} index @param {Props} props @param {[Child, Child, Child]} cells */
  const row = (index, props, [first, second, number]) =>
    el(
      "tr",
      { ...props, ...clickable(() => ui.call("_select_row", { index, is_region: shown === "Regions" })) },
      el("td", {}, first),
      el("td", { class: "wb-muted" }, second),
      el("td", { class: "wb-figure" }, number),
    );
  const show = () => {
    /** @type {Partition} */
    const { regions = [], transfers = [], times = [] } = ui.get("_partition");
    const regionRows = () =>
      regions.map(({ name, label, tone, operators, reason }, index) => {
        const props = { "aria-selected": index === ui.get("_chosen"), title: `${operators}\n${reason}` };
        return row(index, props, [[swatch(tone), el("b", {}, name), ` on ${label}`], operators, times[index]]);
      });
    const transferRows = () => transfers.map(({ route, shape, size }, index) => row(index, {}, [route, shape, size]));
    fill(table, shown === "Regions" ? regionRows() : transferRows());
    scrollToRow(list, table.querySelector("[aria-selected=true]"));
  };
  ui.watch("_partition", show);
  ui.watch("_chosen", show);
  const choice = tabs(["Regions", "Transfers"], shown, (name) => {
    shown = name;
    show();
  });
  return el("div", { class: "wb-column wb-regions" }, el("div", { class: "wb-pane-bar" }, choice), list);
}
