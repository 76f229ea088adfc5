// The Builder's side panel. workbench/widgets/builder/node_forms.py decides what it holds.
/** @import { Ui } from "./base.js" */
/** @import { Child } from "./dom.js" */
/** @import { Section } from "./inspector.js" */
import { button, el, fill, iconButton, select } from "./dom.js";
import { heading, hint, textField, valueSections, withSuggestions } from "./parts.js";

/**
 * @typedef {{name: string, text: string, isActive: boolean, offersWeights: boolean, numberField: string | null}} Slot
 * @typedef {{name: string, text: string, choices: string[] | null, suggestions?: string[], hint: string}} Field
 * @typedef {{isOutput: boolean, name: string | null, isNamed: boolean, fieldCount: number}} NodeState
 * @typedef {object} Form
 * @property {number} number
 * @property {number} subject
 * @property {string} [title]
 * @property {string} [type]
 * @property {string} [doc]
 * @property {string} [submit]
 * @property {Slot[]} [slots]
 * @property {Field[]} [fields]
 * @property {Section[]} [sections]
 * @property {NodeState} [node]
 * @property {string[]} [fills]
 * @property {boolean} [isFunction]
 * @property {boolean} [isResult]
 *
 * @typedef {(use: string, args?: object) => unknown} Use Acts on the subject of the form as it is on the screen.
 * @typedef {Record<string, string>} Values
 */

const FIRST_STEPS = [
  "Add an input.",
  "Pick an operator from the list, and click its arguments in the graph.",
  "Click any node to edit, name or delete it.",
];

/** @param {Ui} ui */
export function builderForm(ui) {
  /** @type {Values} What the user has put into this form's fields, and not yet sent. */
  let typed = {};
  let [number, subject] = [0, 0];
  const panel = el("aside", {
    class: "wb-side wb-inspector wb-build-form",
    "aria-label": "Form",
    oninput: ({ target }) => (typed[target.name] = target.value),
    onsubmit: () => (typed = {}),
  });
  /** @type {Values} The last that was sent, which stays in a form that is refused. */
  let sent = {};
  const show = () => {
    /** @type {Form} */
    const form = ui.get("_form");
    const { error } = ui.get("_program");
    if (form.subject !== subject) typed = {};
    if (form.number !== number) sent = {};
    ({ number, subject } = form);
    /** @type {Use} */
    const use = (name, args = {}) => {
      if ("values" in args) sent = /** @type {Values} */ (args.values);
      ui.call("_use_form", { subject: form.subject, use: name, args });
    };
    const guide = [
      heading("How to build"),
      el(
        "ol",
        {},
        FIRST_STEPS.map((step) => el("li", {}, step)),
      ),
    ];
    const alert = error && el("p", { class: "wb-type-error", role: "alert" }, error);
    fill(panel, alert, form.title ? contents(form, { ...sent, ...typed }, use, () => ui.call("_cancel")) : guide);
  };
  ui.watch("_form", show);
  ui.watch("_program", show);
  return panel;
}

/** @param {Form} form @param {Values} typed @param {Use} use @param {() => unknown} close */
function contents(form, typed, use, close) {
  const { title, type, doc, slots = [], fields = [], sections = [] } = form;
  const names = el("div", {}, el("h3", {}, title), type && el("span", { class: "wb-mono wb-muted" }, type));
  const submit = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    use("submit", { values: Object.fromEntries(new FormData(event.target)) });
  };
  return [
    el("header", {}, names, iconButton("close", "Close the form", close)),
    doc && hint(doc),
    el(
      "form",
      { onsubmit: submit },
      slots.length > 0 && heading("Arguments"),
      el(
        "div",
        { class: "wb-fields" },
        slots.map((each, at) => slot(each, at, typed, use)),
      ),
      fields.length > 0 && slots.length > 0 && heading("Attributes"),
      el(
        "div",
        { class: "wb-fields" },
        fields.map((each) => field(each, typed[each.name] ?? each.text)),
      ),
      form.submit && el("div", { class: "wb-submit" }, button(form.submit, null, { primary: true, type: "submit" })),
    ),
    form.node && nodeActions(form.node, form.fills, typed, use),
    form.isFunction && button("Delete", () => use("delete"), { title: "Delete this function" }),
    el("div", { class: `wb-form-values ${form.isResult ? "wb-build-result" : ""}` }, valueSections(sections)),
  ];
}

/** @param {Slot} slot @param {number} index @param {Values} typed @param {Use} use */
function slot({ name, text, isActive, offersWeights, numberField }, index, typed, use) {
  const words = el("span", { class: "wb-ellipsis" }, text || "click a node");
  const choose = button(words, () => use("choose_slot", { index }), {
    class: `wb-slot ${text ? "" : "wb-muted"}`,
    title: "Press this, then click a node in the graph",
    "aria-label": `Argument ${name}`,
    "aria-pressed": isActive,
  });
  const weights = () => use("use_new_weights", { index });
  const offer = el("button", { type: "button", class: "wb-link", onclick: weights }, "or use new weights");
  const number =
    numberField &&
    textField(numberField, {
      class: "wb-number",
      name: numberField,
      value: typed[numberField],
      placeholder: "or type a number",
    });
  return [el("span", {}, name), choose, number, offersWeights && offer];
}

/** @param {Field} field @param {string} text */
function field({ name, choices, suggestions, hint: placeholder }, text) {
  const label = el("span", { title: name }, name);
  const option = (/** @type {string} */ value) =>
    el("option", { value, selected: value === text }, value || placeholder || "default");
  if (choices) return [label, el("select", { name, "aria-label": name }, [...new Set([...choices, text])].map(option))];
  const input = textField(name, { name, value: text, placeholder });
  return [label, suggestions ? withSuggestions(input, suggestions) : input];
}

/** @param {NodeState} node @param {string[] | undefined} fills @param {Values} typed @param {Use} use */
function nodeActions(node, fills, typed, use) {
  const onchange = () => use("set_output", { is_output: output.checked });
  /** @type {HTMLInputElement} */
  const output = el("input", { type: "checkbox", checked: node.isOutput, onchange });
  const bind = button(node.isNamed ? "Rename" : "Bind", () => use("bind", { name: name.value }));
  /** @type {HTMLInputElement} */
  const name = textField("Name to bind", {
    name: "let name",
    value: typed["let name"] ?? node.name,
    onkeydown: ({ key }) => key === "Enter" && bind.click(),
  });
  const values = select("Values to bind", fills ?? [], "", () => {});
  const bindInput = () => use("bind_input", { contents: values.value });
  const takes = Array.from({ length: node.fieldCount }, (_, index) =>
    button(`.${index}`, () => use("take_field", { index })),
  );
  const line = (/** @type {Child[]} */ ...children) => el("div", { class: "wb-action-row" }, children);
  return [
    heading("This node"),
    takes.length > 0 && line("Take field", takes),
    node.name !== null && line(el("span", { class: "wb-mono" }, "let"), name, bind),
    fills && line(values, button("Bind to a constant", bindInput)),
    line(
      el("label", { class: "wb-check" }, output, "An output"),
      el("span", { class: "wb-spacer" }),
      button("Delete", () => use("delete"), { title: "Delete, and wire its users to its first argument" }),
    ),
  ];
}
