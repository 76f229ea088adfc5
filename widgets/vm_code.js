// The VM panel's bytecode listing and profile table. A row of either selects its node in the graph.
/** @import { Ui } from "./base.js" */
/** @import { Child } from "./dom.js" */
import { breakable, el, fill } from "./dom.js";
import { clickable, hint, scrollToRow } from "./parts.js";

/**
 * @typedef {{text: string, function: string, source: string}} Line
 * @typedef {"kernel" | "calls" | "time" | "gflops"} Column
 * @typedef {object} Kernel
 * @property {string} kernel
 * @property {string} detail
 * @property {number} calls
 * @property {number} time
 * @property {string} timeText
 * @property {string} range
 * @property {number} gflops
 * @property {number} address
 */

const ROWS_IN_A_BLOCK = 100; // A block that is out of sight is not laid out.

/** @type {{key: Column, label: string}[]} */
const COLUMNS = [
  { key: "kernel", label: "Kernel" },
  { key: "calls", label: "Calls" },
  { key: "time", label: "Time" },
  { key: "gflops", label: "GFLOP/s" },
];

/** @param {Ui} ui */
export function listing(ui) {
  const list = el("div", { class: "wb-scroll wb-listing wb-mono", "aria-label": "Bytecode" });
  /** @type {HTMLElement[]} */
  let rows = [];
  /** @type {number | undefined} */
  let followed;
  /** @param {Line} line @param {number} address */
  const row = ({ text, source }, address) => {
    const toggle = () => ui.call("toggle_breakpoint", { address });
    const props = { type: "button", "aria-label": `Breakpoint at ${address}`, "aria-pressed": false, onclick: toggle };
    const choose = () => ui.call("_select_address", { address });
    const code = el("span", { title: source, onclick: choose }, highlighted(text));
    return el("div", { class: "wb-instruction" }, el("button", props, address), code);
  };
  const mark = () => {
    const { breakpoints = [], linked = [], stack } = ui.get("_status");
    const [stops, chosen] = [new Set(breakpoints), new Set(linked)];
    rows.forEach((each, address) => {
      each.children[0].setAttribute("aria-pressed", String(stops.has(address)));
      each.classList.toggle("wb-linked", chosen.has(address));
      each.classList.toggle("wb-next", address === stack?.address);
    });
    const target = chosen.size && !chosen.has(stack?.address) ? linked[0] : stack?.address;
    if (target !== followed) requestAnimationFrame(() => scrollToRow(list, rows[target]));
    followed = target;
  };
  ui.watch("_listing", (/** @type {Line[]} */ lines) => {
    rows = lines.map(row);
    const headed = lines.map((line, at) => [
      line.function !== lines[at - 1]?.function && el("h4", {}, line.function),
      rows[at],
    ]);
    const blocks = [];
    while (headed.length) blocks.push(el("div", {}, headed.splice(0, ROWS_IN_A_BLOCK)));
    const advice = lines.length ? "Click an address to set a breakpoint." : "The program is not compiled yet.";
    fill(list, hint(advice), blocks);
    mark();
  });
  ui.watch("_status", mark);
  return list;
}

/** @param {string} text */
function highlighted(text) {
  const [, results = "", opcode, operands = ""] = text.match(/^(r[\d@, r]+ = )?(\S*)(.*)$/s) ?? [];
  return [el("span", { class: "wb-muted" }, results), el("b", {}, opcode), breakable(operands)];
}

/** @param {Ui} ui */
export function profileTable(ui) {
  const view = el("div", { class: "wb-scroll wb-profile" });
  const outOfDate = el("span", { class: "wb-chip wb-out-of-date" }, "out of date");
  /** @type {{key: Column, sign: number}} */
  let order = { key: "time", sign: -1 };
  /** @param {typeof COLUMNS[0]} column */
  const head = ({ key, label }) => {
    const sort = () => {
      order = { key, sign: key === order.key ? -order.sign : key === "kernel" ? 1 : -1 };
      show();
    };
    const direction = key !== order.key ? null : order.sign > 0 ? "ascending" : "descending";
    const props = { class: key === "kernel" ? null : "wb-figure", "aria-sort": direction };
    return el("th", props, el("button", { type: "button", title: "Sort by this column", onclick: sort }, label));
  };
  /** @param {Kernel} kernel */
  const row = ({ kernel, detail, calls, time, timeText, range, gflops, address }) => {
    const share = (100 * time) / ui.get("_profile").seconds;
    const number = (/** @type {Child[]} */ ...children) => el("td", { class: "wb-figure" }, children);
    return el(
      "tr",
      {
        "data-address": address,
        title: `Fastest to slowest run: ${range}`,
        ...clickable(() => ui.call("_select_address", { address })),
      },
      el("td", {}, breakable(kernel), el("div", { class: "wb-muted" }, breakable(detail))),
      number(calls.toLocaleString()),
      number(timeText, el("div", { class: "wb-share", style: `--wb-share: ${share}%` }, `${share.toFixed(1)}%`)),
      number(gflops.toFixed(1)),
    );
  };
  const mark = () => {
    const { linked = [], isProfileStale } = ui.get("_status");
    outOfDate.hidden = !isProfileStale;
    view.querySelector("table")?.classList.toggle("wb-stale", isProfileStale);
    for (const each of view.querySelectorAll("[data-address]")) {
      each.setAttribute("aria-selected", linked.includes(Number(each.getAttribute("data-address"))));
    }
  };
  const show = () => {
    /** @type {{rows?: Kernel[], summary: string}} */
    const { rows, summary } = ui.get("_profile");
    if (!rows) return fill(view, hint("Press Profile to time each kernel."));
    const { key, sign } = order;
    const sorted = rows.toSorted((a, b) => sign * (key === "kernel" ? a[key].localeCompare(b[key]) : a[key] - b[key]));
    const parts = [el("thead", {}, el("tr", {}, COLUMNS.map(head))), el("tbody", {}, sorted.map(row))];
    fill(view, hint([outOfDate, " ", summary]), rows.length > 0 && el("table", { class: "wb-table wb-rows" }, parts));
    mark();
  };
  ui.watch("_profile", show);
  ui.watch("_status", () => {
    mark();
    scrollToRow(view, view.querySelector("[aria-selected=true]"));
  });
  return view;
}
