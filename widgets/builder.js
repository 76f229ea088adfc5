// The Builder: a palette, the graph above its text, and a form for what is being added or edited.
/** @import { Ui } from "./base.js" */
import { defineWidget } from "./base.js";
import { builderForm } from "./builder_form.js";
import { textPane } from "./builder_text.js";
import { button, el, fill, select } from "./dom.js";
import { graphPane } from "./graph.js";
import { divider, heading, hint } from "./parts.js";

/** @typedef {{name: string, family: string, doc: string}} Entry */

export default defineWidget((ui) => {
  const graph = graphPane(ui, "graph").element;
  const start = button("Add an input", () => ui.call("_begin", { what: "input" }), { primary: true });
  const blank = el("div", { class: "wb-blank" }, hint("Nothing here yet."), start);
  ui.watch("_program", ({ isEmpty }) => ([graph.hidden, blank.hidden] = [isEmpty, !isEmpty]));
  const body = el("div", { class: "wb-body" }, palette(ui), blank, graph, textPane(ui), builderForm(ui));
  ui.root.classList.add("wb-builder");
  ui.root.append(offer(ui), toolbar(ui), body);
  ui.keys({ Delete: () => ui.call("_use_form", { subject: null, use: "delete", args: {} }) });
  ui.root.addEventListener("keydown", (event) => {
    const isUndoKey = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
    const target = /** @type {Element} */ (event.target);
    if (!isUndoKey || target.matches("input[type=text], input[type=search], textarea")) return;
    event.preventDefault();
    ui.call(event.shiftKey ? "redo" : "undo");
  });
});

/** @param {Ui} ui */
function offer(ui) {
  const bar = el("div", { class: "wb-notice", role: "status" });
  ui.watch("_offered", (offered) => {
    const answer = (/** @type {boolean} */ isWanted) => () =>
      ui.call("_answer_offer", { is_wanted: isWanted, offered });
    const time = new Date(offered * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    bar.hidden = !offered;
    fill(
      bar,
      el("span", { class: "wb-spacer" }, `There is a draft of this program from ${time}.`),
      button("Restore", answer(true), { primary: true, title: "Open the draft. Undo returns to this program" }),
      button("Discard", answer(false)),
    );
  });
  return bar;
}

/** @param {Ui} ui */
function toolbar(ui) {
  const undo = button("Undo", () => ui.call("undo"), { title: "Undo (Ctrl+Z)" });
  const redo = button("Redo", () => ui.call("redo"), { title: "Redo (Ctrl+Shift+Z)" });
  const run = button("Run", () => ui.call("run"), { primary: true, title: "Run on random inputs" });
  const [status, scope] = [el("span", { class: "wb-build-status wb-ellipsis", role: "status" }), el("span")];
  ui.watch("_program", ({ canUndo, canRedo, isEmpty, error, types, functions, function: open }) => {
    const type = types[open];
    // They only look disabled, since an edit that would enable them may be on its way.
    undo.setAttribute("aria-disabled", String(!canUndo));
    redo.setAttribute("aria-disabled", String(!canRedo));
    const chip = el(
      "span",
      { class: `wb-chip ${error ? "wb-bad" : "wb-good"}` },
      error ? "✕ type error" : "✓ well typed",
    );
    fill(
      status,
      !isEmpty && [chip, !error && el("span", { class: "wb-mono wb-muted", title: type }, ` returns ${type}`)],
    );
    const choices = functions.map((/** @type {string} */ name) => [name, `in @${name}`]);
    const choose = (/** @type {string} */ name) => ui.call("_open_function", { name });
    fill(scope, functions.length > 1 && select("Function to build in", choices, open, choose));
  });
  /** @param {string} what @param {string} label */
  const begin = (what, label) => button(label, () => ui.call("_begin", { what }));
  const save = button("Save…", () => ui.call("_begin_saving"));
  const adding = [begin("input", "+ Input"), begin("constant", "+ Constant"), begin("function", "+ Function")];
  return el("div", { class: "wb-toolbar" }, adding, scope, divider(), undo, redo, status, save, run);
}

/** @param {Ui} ui */
function palette(ui) {
  const list = el("div", { class: "wb-scroll" });
  /** @param {Entry} entry */
  const entry = ({ name, doc }) => {
    const onclick = () => ui.call("_begin", { what: name });
    return el("button", { type: "button", title: `${name}\n${doc}`.trim(), onclick }, name);
  };
  const show = () => {
    /** @type {string[]} */
    const functions = ui.get("_program").functions.filter((/** @type {string} */ name) => name !== "main");
    /** @type {Entry[]} */
    const all = [...functions.map((name) => ({ name: `@${name}`, family: "calls", doc: "" })), ...ui.get("_palette")];
    const text = search.value.trim().toLowerCase();
    const isExact = (/** @type {Entry} */ { name }) => Number(name === text);
    const found = all.filter(({ name }) => name.toLowerCase().includes(text)).sort((a, b) => isExact(b) - isExact(a));
    const entries = found.map((each, at) => [
      each.family !== found[at - 1]?.family && heading(each.family),
      entry(each),
    ]);
    fill(list, found.length ? entries : hint("No operator has this name."));
  };
  const label = "Find an operator";
  const search = el("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    oninput: show,
    onkeydown: (event) => event.key === "Enter" && list.querySelector("button")?.click(),
  });
  let listed = "";
  ui.watch("_program", ({ functions }) => {
    if (String(functions) !== listed) show();
    listed = String(functions);
  });
  return el("nav", { class: "wb-column wb-palette", "aria-label": "Operators" }, search, list);
}
