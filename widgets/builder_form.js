// @ts-nocheck
// The Builder's side panel. workbench/widgets/builder/widget.py decides what it holds.
import { button, el, fill, iconButton, select } from "./dom.js";
import { heading, hint, suggestingField, valueSections } from "./parts.js";

const FIRST_STEPS = [
  "Add an input.",
  "Pick an operator on the left, and click its arguments in the graph.",
  "Click any node to edit, name or delete it.",
];

export function builderForm(ui) {
  const panel = el("aside", { class: "wb-side wb-inspector wb-build-form", "aria-label": "Form" });
  let shown = null;
  const show = () => {
    const [form, { error }] = [ui.get("_form"), ui.get("_program")];
    const typed = form.number === shown ? fieldValues(panel) : {};
    shown = form.number;
    const guide = [
      heading("How to build"),
      el(
        "ol",
        {},
        FIRST_STEPS.map((step) => el("li", {}, step)),
      ),
    ];
    const alert = error && el("p", { class: "wb-type-error", role: "alert" }, error);
    fill(panel, alert, form.title ? contents(ui, form, typed) : guide);
  };
  ui.watch("_form", show);
  ui.watch("_program", show);
  return panel;
}

function fieldValues(parent) {
  return Object.fromEntries([...parent.querySelectorAll("form [name]")].map((field) => [field.name, field.value]));
}

function contents(ui, form, typed) {
  const { title, type, doc, slots = [], fields = [], sections = [] } = form;
  const names = el("div", {}, el("h3", {}, title), type && el("span", { class: "wb-mono wb-muted" }, type));
  const submit = (event) => {
    event.preventDefault();
    ui.call("_submit", { values: fieldValues(event.target.parentNode) });
  };
  return [
    el(
      "header",
      {},
      names,
      iconButton("close", "Close the form", () => ui.call("_cancel")),
    ),
    doc && hint(doc),
    slots.length > 0 && [
      heading("Arguments"),
      el(
        "div",
        { class: "wb-fields" },
        slots.map((each, at) => slot(ui, each, at)),
      ),
    ],
    el(
      "form",
      { onsubmit: submit },
      fields.length > 0 && slots.length > 0 && heading("Attributes"),
      el(
        "div",
        { class: "wb-fields" },
        fields.map((each) => field(each, typed[each.name] ?? each.text)),
      ),
      form.submit && el("div", { class: "wb-submit" }, button(form.submit, null, { primary: true, type: "submit" })),
    ),
    form.node && nodeActions(ui, form),
    el("div", { class: "wb-form-values" }, valueSections(sections)),
  ];
}

function slot(ui, { name, text, isActive, offersWeights }, index) {
  const choose = button(
    el("span", { class: "wb-ellipsis" }, text || "click a node"),
    () => ui.call("_choose_slot", { index }),
    {
      class: `wb-slot ${text ? "" : "wb-muted"}`,
      title: "Press this, then click a node in the graph",
      "aria-label": `Argument ${name}`,
      "aria-pressed": isActive,
    },
  );
  const weights = () => ui.call("_use_new_weights", { index });
  const offer = el("button", { type: "button", class: "wb-link", onclick: weights }, "or use new weights");
  return [el("span", {}, name), choose, offersWeights && offer];
}

function field({ name, choices, suggestions, hint: placeholder }, text) {
  const props = { name, "aria-label": name };
  const option = (value) => el("option", { value, selected: value === text }, value || placeholder || "default");
  if (choices)
    return [el("span", { title: name }, name), el("select", props, [...new Set([...choices, text])].map(option))];
  const typing = { ...props, type: "text", value: text, placeholder, spellcheck: "false", autocomplete: "off" };
  return [el("span", { title: name }, name), suggestions ? suggestingField(typing, suggestions) : el("input", typing)];
}

function nodeActions(ui, { node, fills }) {
  const setOutput = (event) => ui.call("_set_output", { is_output: event.target.checked });
  const output = el("input", { type: "checkbox", checked: node.isOutput, onchange: setOutput });
  const name = el("input", { type: "text", value: node.name, "aria-label": "Name to bind", spellcheck: "false" });
  const bind = button(node.isNamed ? "Rename" : "Bind", () => ui.call("_bind", { name: name.value }));
  const values = fills && select("Values to bind", fills, fills[0], () => {});
  const bindInput = () => ui.call("_bind_input", { contents: values.value });
  const take = (_, index) => button(`.${index}`, () => ui.call("_take_field", { index }));
  const line = (...children) => el("div", { class: "wb-action-row" }, children);
  return [
    heading("This node"),
    node.fieldCount > 0 && line("Take field", Array.from({ length: node.fieldCount }, take)),
    node.name !== null && line(el("span", { class: "wb-mono" }, "let"), name, bind),
    fills && line(values, button("Bind to a constant", bindInput)),
    line(
      el("label", { class: "wb-check" }, output, "An output"),
      el("span", { class: "wb-spacer" }),
      button("Delete", () => ui.call("_delete"), { title: "Delete, and wire its users to its first argument" }),
    ),
  ];
}
