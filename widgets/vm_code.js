// @ts-nocheck
// The VM panel's bytecode listing and profile table. A row of either selects its node in the graph.
import { breakable, el, fill } from "./dom.js";
import { clickable, hint, scrollToRow } from "./parts.js";

const COLUMNS = [
  { key: "kernel", label: "Kernel" },
  { key: "calls", label: "Calls" },
  { key: "time", label: "Time" },
  { key: "gflops", label: "GFLOP/s" },
];

export function listing(ui) {
  const list = el("div", { class: "wb-scroll wb-listing wb-mono", "aria-label": "Bytecode" });
  let rows = [];
  let followed = "";
  const row = ({ text, source }, address) => {
    const toggle = () => ui.call("toggle_breakpoint", { address });
    const label = `Breakpoint at ${address}`;
    const gutter = el(
      "button",
      { type: "button", "aria-label": label, "aria-pressed": false, onclick: toggle },
      address,
    );
    const code = el(
      "span",
      { title: source, onclick: () => ui.call("_select_address", { address }) },
      highlighted(text),
    );
    return el("div", { class: "wb-instruction" }, gutter, code);
  };
  const mark = () => {
    const { breakpoints = [], linked = [], stack } = ui.get("_status");
    const [stops, chosen] = [new Set(breakpoints), new Set(linked)];
    rows.forEach((each, address) => {
      each.firstChild.setAttribute("aria-pressed", stops.has(address));
      each.classList.toggle("wb-linked", chosen.has(address));
      each.classList.toggle("wb-next", address === stack?.address);
    });
    const target = chosen.size && !chosen.has(stack?.address) ? linked[0] : stack?.address;
    if (target !== followed) requestAnimationFrame(() => scrollToRow(list, rows[target]));
    followed = target;
  };
  ui.watch("_listing", (lines) => {
    rows = lines.map(row);
    const head = (at) => lines[at].function !== lines[at - 1]?.function && el("h4", {}, lines[at].function);
    fill(
      list,
      el(
        "div",
        {},
        rows.map((each, at) => [head(at), each]),
      ),
    );
    mark();
  });
  ui.watch("_status", mark);
  return list;
}

function highlighted(text) {
  const [, results = "", opcode, operands] = text.match(/^(r[\d@, r]+ = )?(\S*)(.*)$/s);
  return [el("span", { class: "wb-muted" }, results), el("b", {}, opcode), breakable(operands)];
}

export function profileTable(ui) {
  const view = el("div", { class: "wb-scroll wb-profile" });
  let order = { key: "time", sign: -1 };
  const head = ({ key, label }) => {
    const sort = () => {
      order = { key, sign: key === order.key ? -order.sign : key === "kernel" ? 1 : -1 };
      show();
    };
    const direction = key !== order.key ? null : order.sign > 0 ? "ascending" : "descending";
    const props = { class: key === "kernel" ? null : "wb-figure", "aria-sort": direction };
    return el("th", props, el("button", { type: "button", onclick: sort }, label));
  };
  const row = ({ kernel, detail, calls, time, timeText, gflops, address }) => {
    const share = (100 * time) / ui.get("_profile").seconds;
    const number = (...children) => el("td", { class: "wb-figure" }, children);
    return el(
      "tr",
      { "data-address": address, ...clickable(() => ui.call("_select_address", { address })) },
      el("td", { title: `${kernel}\n${detail}` }, breakable(kernel), el("div", { class: "wb-muted" }, detail)),
      number(calls.toLocaleString()),
      number(timeText, el("div", { class: "wb-share", style: `--wb-share: ${share}%` }, `${share.toFixed(1)}%`)),
      number(gflops.toFixed(1)),
    );
  };
  const mark = () => {
    const { linked = [] } = ui.get("_status");
    for (const each of view.querySelectorAll("[data-address]")) {
      each.setAttribute("aria-selected", linked.includes(Number(each.dataset.address)));
    }
  };
  const show = () => {
    const { rows, summary } = ui.get("_profile");
    if (!rows) return fill(view, hint("Press Profile to time each kernel."));
    const { key, sign } = order;
    const sorted = rows.toSorted((a, b) => sign * (key === "kernel" ? a[key].localeCompare(b[key]) : a[key] - b[key]));
    const parts = [el("thead", {}, el("tr", {}, COLUMNS.map(head))), el("tbody", {}, sorted.map(row))];
    fill(view, hint(summary), rows.length > 0 && el("table", { class: "wb-table wb-rows" }, parts));
    mark();
  };
  ui.watch("_profile", show);
  ui.watch("_status", () => {
    mark();
    scrollToRow(view, view.querySelector("[aria-selected=true]"));
  });
  return view;
}
