// @ts-nocheck
// The Builder: a palette, the graph above its text, and a form for what is being added or edited.
import { defineWidget } from "./base.js";
import { builderForm } from "./builder_form.js";
import { button, el, fill, tabs } from "./dom.js";
import { graphPane } from "./graph.js";
import { divider, heading, hint } from "./parts.js";

export default defineWidget((ui) => {
  const graph = graphPane(ui, "graph").element;
  const start = button("Add an input", () => ui.call("_begin", { what: "input" }), { primary: true });
  const blank = el("div", { class: "wb-blank" }, hint("Nothing here yet."), start);
  ui.watch("_program", ({ isEmpty }) => ([graph.hidden, blank.hidden] = [isEmpty, !isEmpty]));
  const middle = el("div", { class: "wb-column wb-build-middle" }, blank, graph, textPane(ui));
  ui.root.append(toolbar(ui), el("div", { class: "wb-body" }, palette(ui), middle, builderForm(ui)));
  ui.keys({ Delete: () => ui.get("_form").node && ui.call("_delete") });
  ui.root.addEventListener("keydown", (event) => {
    const isUndoKey = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
    if (!isUndoKey || event.target.matches("input[type=text], input[type=search], textarea")) return;
    event.preventDefault();
    ui.call(event.shiftKey ? "redo" : "undo");
  });
});

function toolbar(ui) {
  const undo = button("Undo", () => ui.call("undo"), { title: "Undo (Ctrl+Z)" });
  const redo = button("Redo", () => ui.call("redo"), { title: "Redo (Ctrl+Shift+Z)" });
  const run = button("Run", () => ui.call("run"), { primary: true, title: "Run on random inputs" });
  const status = el("span", { class: "wb-build-status wb-ellipsis", role: "status" });
  ui.watch("_program", ({ canUndo, canRedo, isEmpty, error, type }) => {
    undo.disabled = !canUndo;
    redo.disabled = !canRedo;
    run.disabled = isEmpty;
    const chip = el(
      "span",
      { class: `wb-chip ${error ? "wb-bad" : "wb-good"}` },
      error ? "✕ type error" : "✓ well typed",
    );
    fill(status, !isEmpty && [chip, !error && el("span", { class: "wb-mono wb-muted" }, ` gives ${type}`)]);
  });
  const add = (what, label) => button(label, () => ui.call("_begin", { what }));
  const adding = [add("input", "+ Input"), add("constant", "+ Constant")];
  return el("div", { class: "wb-toolbar" }, adding, divider(), undo, redo, divider(), status, run);
}

function palette(ui) {
  const list = el("div", { class: "wb-scroll" });
  const entry = ({ name, doc }) =>
    el(
      "button",
      { type: "button", title: `${name}\n${doc}`.trim(), onclick: () => ui.call("_begin", { what: name }) },
      name,
    );
  const show = () => {
    const found = ui.get("_palette").filter(({ name }) => name.includes(search.value.trim().toLowerCase()));
    const isFirstOfFamily = (at) => found[at].family !== found[at - 1]?.family;
    const entries = found.map((each, at) => [isFirstOfFamily(at) && heading(each.family), entry(each)]);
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
  ui.watch("_palette", show);
  return el("nav", { class: "wb-column wb-palette", "aria-label": "Operators" }, search, list);
}

function textPane(ui) {
  let language = "Relay";
  let isEdited = false;
  const setEdited = (value) => {
    isEdited = value;
    apply.disabled = revert.disabled = !value;
  };
  const applyText = async () => {
    if (await ui.call("apply_text", { text: relay.value })) discard();
  };
  const discard = () => {
    setEdited(false);
    show();
  };
  // Edits that are not applied yet outlive any change to the graph.
  const show = async () => {
    const isRelay = language === "Relay";
    relay.hidden = apply.hidden = revert.hidden = !isRelay;
    python.hidden = isRelay;
    if (!isEdited) relay.value = ui.get("_program").text;
    if (!isRelay) python.value = (await ui.call("python")) ?? "";
  };
  const copyText = () => {
    (language === "Relay" ? relay : python).select();
    // The clipboard's newer interface is missing from pages that are served over plain HTTP.
    copy.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  };
  const area = (label, props) => el("textarea", { "aria-label": label, spellcheck: "false", ...props });
  const relay = area("Relay text", {
    oninput: () => setEdited(true),
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && applyText(),
  });
  const python = area("Python source", { readonly: true });
  const apply = button("Apply", applyText, { primary: true, title: "Make this text the program (Ctrl+Enter)" });
  const revert = button("Revert", discard, { title: "Drop the edits to this text" });
  const copy = button("Copy", copyText);
  const languages = tabs(["Relay", "Python"], language, (chosen) => {
    language = chosen;
    show();
  });
  setEdited(false);
  ui.watch("_program", show);
  const bar = el("div", { class: "wb-toolbar" }, languages, el("span", { class: "wb-spacer" }), copy, revert, apply);
  return el("div", { class: "wb-column wb-text-pane" }, bar, relay, python);
}
