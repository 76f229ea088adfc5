// @ts-nocheck
// The partition view: a table of ticks, the graph in regions, and what crosses between them.
import { defineWidget } from "./base.js";
import { button, el, fill, tabs } from "./dom.js";
import { graphPane } from "./graph.js";
import { clickable, hint, scrollToRow } from "./parts.js";

const swatch = (tone) => el("i", { class: `wb-swatch wb-tone-${tone}` });

export default defineWidget((ui) => {
  const side = el("div", { class: "wb-column wb-partition-side" }, ticks(ui), lists(ui));
  ui.root.append(toolbar(ui), el("div", { class: "wb-body" }, side, graphPane(ui, "graph").element));
});

function toolbar(ui) {
  const totals = el("span", { class: "wb-totals", role: "status" });
  const verdict = el("span", { class: "wb-good" });
  const total = ({ name, text, change }) => {
    const chip = change && el("span", { class: "wb-chip wb-muted", title: "Since the last change" }, change);
    return el("span", {}, el("b", {}, text), ` ${name} `, chip);
  };
  ui.watch("_partition", (partition) => {
    fill(totals, partition.totals.map(total));
    verdict.textContent = partition.verdict && `✓ ${partition.verdict}`;
  });
  const run = button("Run", () => ui.call("run"), { primary: true, title: "Check and time each region" });
  return el("div", { class: "wb-toolbar" }, totals, el("span", { class: "wb-spacer" }), verdict, run);
}

function ticks(ui) {
  const table = el("table", { class: "wb-table" });
  const checkbox = (backend, operators, label, props) => {
    const onchange = async (event) => {
      await ui.call("tick", { backend, operators, is_ticked: event.target.checked });
      show(); // A tick that was refused goes back.
      [...table.querySelectorAll("input")].find((each) => each.ariaLabel === label)?.focus({ preventScroll: true });
    };
    return el("input", { type: "checkbox", "aria-label": label, title: label, onchange, ...props });
  };
  const head = ({ label, tone, possible, ticked }) => {
    const all = checkbox(label, possible, `Everything on ${label}`, { checked: ticked.length === possible.length });
    all.indeterminate = ticked.length > 0 && ticked.length < possible.length;
    return el("th", { scope: "col" }, el("div", { class: `wb-backend wb-tone-${tone}` }, el("span", {}, label)), all);
  };
  const cell = (name, { label, tone, possible, ticked, taken }) => {
    if (!possible.includes(name))
      return el("td", { class: "wb-muted", title: `${label} does not support ${name}` }, "–");
    const box = checkbox(label, name, `${name} on ${label}`, { checked: ticked.includes(name) });
    return el("td", {}, el("label", { class: taken.includes(name) ? `wb-taken wb-tone-${tone}` : null }, box));
  };
  const show = () => {
    const { operators, backends } = ui.get("_partition");
    const row = ({ name, count }) => {
      const title = el("td", { title: name }, name, el("span", { class: "wb-muted" }, ` ×${count}`));
      return el(
        "tr",
        {},
        title,
        backends.map((each) => cell(name, each)),
      );
    };
    fill(
      table,
      el("thead", {}, el("tr", {}, el("th", {}, "Operator"), backends.map(head))),
      el("tbody", {}, operators.map(row)),
    );
  };
  ui.watch("_partition", show);
  const rule = hint("Each runs on its leftmost ticked backend, shown framed.");
  return el("div", { class: "wb-column wb-ticks" }, el("div", { class: "wb-scroll" }, table), rule);
}

function lists(ui) {
  const table = el("table", { class: "wb-table wb-rows" });
  const list = el("div", { class: "wb-scroll" }, table);
  let shown = "Regions";
  const row = (props, first, second, number) =>
    el(
      "tr",
      props,
      el("td", {}, first),
      el("td", { class: "wb-muted" }, second),
      el("td", { class: "wb-figure" }, number),
    );
  const region = ({ name, label, tone, operators, reason, time }, index) => {
    const choose = clickable(() => ui.call("_select_region", { index }));
    const props = { ...choose, "aria-selected": index === ui.get("_chosen"), title: `${operators}\n${reason}` };
    return row(props, [swatch(tone), el("b", {}, name), ` on ${label}`], operators, time);
  };
  const transfer = ({ route, shape, size }, index) =>
    row(
      clickable(() => ui.call("_select_transfer", { index })),
      route,
      shape,
      size,
    );
  const show = () => {
    const { regions, transfers } = ui.get("_partition");
    fill(table, shown === "Regions" ? regions.map(region) : transfers.map(transfer));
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
