// The accuracy view: the ranking with its ticks, the graph coloured by cost, and the evidence for one node.
/** @import { Size } from "./accuracy_charts.js" */
/** @import { Ui } from "./base.js" */
/** @import { Child } from "./dom.js" */
import { curveChart, depthChart, figure, histogramChart } from "./accuracy_charts.js";
import { defineWidget } from "./base.js";
import { breakable, button, copyText, el, fill, menu, tabs } from "./dom.js";
import { graphPane } from "./graph.js";
import { clickable, hint, scrollToRow, spinner, textField, unlessAhead } from "./parts.js";
import { downloadFrom, uploadButton } from "./upload.js";

/**
 * @typedef {object} Row A null error is infinite.
 * @property {string} name
 * @property {string} operator
 * @property {string} cause
 * @property {number} depth
 * @property {boolean} isEstimate
 * @property {number | null} cost
 * @property {number | null} own
 * @property {number | null} accumulated
 */

const ROWS_AT_A_TIME = 200;
const [DEPTH, CURVE, OUTPUTS] = ["Error by depth", "Error by size", "Outputs"];
/** @type {[key: "depth" | "cost" | "own" | "accumulated" | "cause", label: string, title: string][]} */
const COLUMNS = [
  ["depth", "Node", "In the order in which they run"],
  ["cost", "Cost", "The error of the outputs when only this node is lowered"],
  ["own", "Own", "The error of its own result, on exact inputs"],
  ["accumulated", "Accum.", "The error of its own result, including the errors of earlier nodes"],
  ["cause", "Cause", "Why it loses accuracy"],
];

/** @type {(ui: Ui) => Row[]} */
const rowsOf = (ui) => ui.get("_ranking").rows ?? [];

export default defineWidget((ui) => {
  const graph = graphPane(ui, "graph", { colors: false, search: ui.get("_is_live") });
  const upper = el("div", { class: "wb-accuracy-upper" }, ranking(ui), graph.element);
  const lower = el("div", { class: "wb-accuracy-lower" }, evidence(ui), charts(ui));
  ui.root.classList.add("wb-accuracy");
  ui.root.append(headline(ui), toolbar(ui), el("div", { class: "wb-body" }, upper, lower));
});

/** @param {Ui} ui @param {string[]} traits @param {() => unknown} show */
function follow(ui, traits, show) {
  for (const trait of traits) ui.watch(trait, show);
}

/** @param {Ui} ui */
function headline(ui) {
  const element = el("header", { class: "wb-accuracy-headline" });
  follow(ui, ["_overview", "_ranking"], () => {
    const [{ headline, isHealthy, notice }, { finding, caveat }] = [ui.get("_overview"), ui.get("_ranking")];
    fill(
      element,
      el("p", {}, el("b", { class: isHealthy ? "wb-good" : "wb-bad" }, headline), " ", finding),
      caveat ? el("p", { class: "wb-muted" }, caveat) : null,
      notice ? el("p", { class: "wb-out-of-date" }, notice) : null,
    );
  });
  return element;
}

/** @param {Ui} ui */
function toolbar(ui) {
  const status = el("span", { class: "wb-accuracy-status", role: "status" });
  const note = el("div", { class: "wb-notice" });
  follow(ui, ["_kept", "_activity", "_ranking"], () => {
    const [activity, kept] = [ui.get("_activity"), ui.get("_kept")];
    const { ranks = [], errorText, bytesText, exclusions } = kept;
    const copy = () => copyText(exclusions);
    const isUnfinished = !ui.get("_ranking").rows || ui.get("_ranking").wasInterrupted;
    const totals = ranks.length
      ? [el("b", {}, ranks.length), " kept: error ", el("b", {}, errorText || "…"), `, ${bytesText} more`]
      : el("span", { class: "wb-muted" }, ui.get("_is_live") && !activity && "Tick a node to keep it in float32.");
    fill(
      status,
      el("span", {}, totals),
      ranks.length > 0 && ui.get("_is_live") && button("Clear", () => ui.call("tick_worst", { count: 0 })),
      exclusions ? button(`Copy ${exclusions.split("=")[0]}`, copy, { title: exclusions }) : null,
      activity ? [el("span", { class: "wb-muted" }, spinner(), activity), button("Stop", () => ui.call("stop"))] : null,
      !activity && isUnfinished && button("Rank again", () => ui.call("rank_again")),
    );
    note.hidden = !kept.note;
    note.textContent = kept.note;
  });
  return el(
    "div",
    {},
    el("div", { class: "wb-toolbar" }, status, ui.get("_is_live") && el("span", { class: "wb-group" }, actions(ui))),
    note,
  );
}

/** @param {Ui} ui */
function actions(ui) {
  const repair = () => {
    const value = Number(target.value.trim() || Number.NaN);
    if (value >= 0) ui.call("repair", { target: value });
    else ui.set("error", "the target must be a number of 0 or more, such as 0.01");
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && repair();
  const target = textField("Target", { value: figure(ui.get("_overview").healthyError), size: 5, onkeydown });
  const files = /** @type {const} */ ([
    ["model", "The model, with the ticked nodes kept"],
    ["report", "An HTML report"],
  ]);
  return [
    el("label", { class: "wb-check" }, "Target", target),
    button("Repair", repair, { primary: true, title: "Tick the fewest nodes that bring the error down to the target" }),
    uploadButton(ui, "Data…", "open_data", { accept: ".npz,.npy,.pb", title: "Measure on other samples" }),
    menu("Save", files, (what) => downloadFrom(ui, "download", { what })),
  ];
}

/** @param {Ui} ui */
function ranking(ui) {
  const table = el("table", { class: "wb-table wb-rows" });
  const list = el("div", { class: "wb-scroll wb-accuracy-ranking" }, table);
  let [sortKey, isReversed, shown] = [COLUMNS[1][0], false, ROWS_AT_A_TIME];
  const isRising = () => ["depth", "cause"].includes(sortKey) !== isReversed;
  const order = () => {
    const rows = rowsOf(ui);
    const value = (/** @type {number} */ rank) => (sortKey === "cost" ? -rank : (rows[rank][sortKey] ?? Infinity));
    const sign = isRising() ? 1 : -1;
    return [...rows.keys()].sort((a, b) => (value(a) === value(b) ? a - b : value(a) < value(b) ? -sign : sign));
  };
  /** @param {(typeof COLUMNS)[number]} column */
  const head = ([key, label, title]) => {
    const onclick = () => {
      [isReversed, sortKey] = [key === sortKey && !isReversed, key];
      show();
      list.scrollTop = 0;
    };
    const direction = key === sortKey ? (isRising() ? "ascending" : "descending") : null;
    return el("th", { scope: "col", "aria-sort": direction }, el("button", { type: "button", title, onclick }, label));
  };
  /** @param {number} rank @param {Set<number>} kept */
  const row = (rank, kept) => {
    const { name, operator, cost, own, accumulated, cause, isEstimate } = rowsOf(ui)[rank];
    const onchange = () => echo.track(ui.call("tick", { ranks: [rank], is_ticked: box.checked }));
    const props = { "aria-label": `Keep ${name}`, checked: kept.has(rank), disabled: !ui.get("_is_live"), onchange };
    /** @type {HTMLInputElement} */
    const box = el("input", { type: "checkbox", ...props, onclick: (event) => event.stopPropagation() });
    return el(
      "tr",
      { "aria-selected": rank === ui.get("_detail").rank, ...clickable(() => ui.call("choose", { rank })) },
      el("td", {}, box),
      el("td", { class: "wb-accuracy-name", title: `${name} (${operator})` }, el("bdi", {}, name)),
      el("td", {}, el("b", {}, isEstimate && "~", figure(cost))),
      [own, accumulated].map((error) => el("td", {}, figure(error))),
      el("td", { class: cause === "rounding" ? "wb-muted" : cost !== null && cost < 1e-3 ? null : "wb-bad" }, cause),
    );
  };
  const show = () => {
    const [ranks, kept, chosen] = [order(), new Set(ui.get("_kept").ranks), ui.get("_detail").rank];
    const visible = ranks.filter((rank, at) => at < shown || rank === chosen || kept.has(rank));
    const showMore = () => {
      shown += ROWS_AT_A_TIME;
      show();
    };
    const left = ranks.length - visible.length;
    const more = left > 0 && el("tr", {}, el("td", { colspan: 6 }, button(`Show more (${left} left)`, showMore)));
    const heads = el("tr", {}, el("th", { scope: "col" }, "Keep"), COLUMNS.map(head));
    fill(table, el("thead", {}, heads), el("tbody", {}, [...visible.map((rank) => row(rank, kept)), more]));
  };
  const echo = unlessAhead(show);
  follow(ui, ["_ranking", "_kept", "_detail"], echo.show);
  ui.watch("_detail", () => scrollToRow(list, table.querySelector("[aria-selected=true]")));
  return list;
}

/**
 * An element that is drawn again, to its size, when that or one of the traits changes.
 * @param {Ui} ui
 * @param {string[]} traits
 * @param {(size: Size) => Child} draw
 */
function plot(ui, traits, draw) {
  const element = el("div", { class: "wb-plot" });
  const show = () =>
    element.clientWidth && fill(element, draw({ width: element.clientWidth, height: element.clientHeight }));
  const observer = new ResizeObserver(show);
  observer.observe(element);
  ui.onDispose(() => observer.disconnect());
  follow(ui, traits, show);
  return { element, show };
}

/** @param {Ui} ui */
function evidence(ui) {
  const words = el("p", { class: "wb-accuracy-evidence" });
  ui.watch("_detail", ({ rank, text }) => {
    const row = rowsOf(ui)[rank];
    fill(words, row && [el("b", {}, breakable(row.name), `: ${row.cause}. `), breakable(text)]);
  });
  const { element } = plot(ui, ["_detail"], (size) => {
    const { histograms } = ui.get("_detail");
    return histograms && histogramChart(histograms, size);
  });
  return el("div", { class: "wb-column" }, words, element);
}

/** @param {Ui} ui */
function charts(ui) {
  let shown = DEPTH;
  const choice = el("div");
  /** @param {Size} size */
  const curve = (size) => {
    const [points, kept] = [ui.get("_curve"), ui.get("_kept")];
    const tick = (/** @type {number} */ count) => ui.get("_is_live") && ui.call("tick_worst", { count });
    if (points.length) return curveChart(points, kept.errorText ? kept : null, tick, size);
    return ui.get("_activity") ? hint("Measuring…") : button("Measure the curve", () => ui.call("measure_curve"));
  };
  const outputs = () => {
    /** @type {[string, string][]} */
    const errors = ui.get("_overview").outputs;
    const rows = errors.map(([name, error]) =>
      el("tr", {}, el("td", {}, name), el("td", { class: "wb-figure" }, error)),
    );
    return el("div", { class: "wb-scroll" }, el("table", { class: "wb-table" }, rows));
  };
  const { element, show } = plot(ui, ["_ranking", "_detail", "_curve", "_kept", "_overview"], (size) => {
    if (shown === OUTPUTS) return outputs();
    if (!rowsOf(ui).length) return null;
    const choose = (/** @type {number} */ rank) => ui.call("choose", { rank });
    return shown === CURVE ? curve(size) : depthChart(rowsOf(ui), ui.get("_detail").rank, choose, size);
  });
  /** @param {string} name */
  const open = (name) => {
    shown = name;
    if (name === CURVE && rowsOf(ui).length && !ui.get("_curve").length) ui.call("measure_curve");
    show();
  };
  ui.watch("_activity", () => shown === CURVE && !ui.get("_curve").length && show());
  ui.watch("_ranking", ({ isSpreadThin }) => {
    const hasCurve = ui.get("_is_live") || ui.get("_curve").length > 0;
    open(isSpreadThin && hasCurve ? CURVE : DEPTH);
    fill(choice, tabs(hasCurve ? [DEPTH, CURVE, OUTPUTS] : [DEPTH, OUTPUTS], shown, open));
  });
  return el("div", { class: "wb-column" }, choice, element);
}
