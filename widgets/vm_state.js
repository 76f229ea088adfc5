// The VM panel's side: frames and registers while a run is paused, and otherwise its inputs and result.
/** @import { Ui } from "./base.js" */
/** @import { Section } from "./inspector.js" */
import { el, fill } from "./dom.js";
import { clickable, heading, hint, valueSections } from "./parts.js";
import { inputForm } from "./vm_inputs.js";

/**
 * @typedef {{index: number, name: string, type: string, text: string}} Register
 * @typedef {object} Stack
 * @property {number} address
 * @property {number} depth
 * @property {{function: string, address: number}[]} frames
 * @property {number} frame
 * @property {Register[]} registers
 * @property {number} register
 * @property {Section[] | null} value
 */

/** @param {Ui} ui */
export function statePanel(ui) {
  let isEdited = false;
  const [paused, values] = [el("div"), el("div")];
  const outOfDate = el("span", { class: "wb-chip wb-out-of-date" }, "out of date");
  const outcome = el("div", { class: "wb-vm-result", "aria-label": "Result" }, heading("Result ", outOfDate), values);
  const markStale = () => {
    const isStale = isEdited || ui.get("_status").isResultStale;
    values.classList.toggle("wb-stale", isStale);
    outOfDate.hidden = !isStale;
  };
  const inputs = inputForm(ui, (value) => {
    isEdited = value;
    markStale();
  });
  const form = el("div", { class: "wb-vm-form" }, inputs);
  ui.watch("_status", ({ stack, result }) => {
    [form.hidden, paused.hidden] = [Boolean(stack), !stack];
    outcome.hidden = !result;
    fill(paused, stack && [registers(ui, stack), frames(ui, stack)]);
    fill(values, result && valueSections(result));
    markStale();
  });
  return el("aside", { class: "wb-side wb-vm-state" }, paused, form, outcome);
}

/** @param {Ui} ui @param {Stack} stack */
function registers(ui, { frame, registers: held, register, value }) {
  /** @param {Register} register */
  const row = ({ index, name, type, text }) => {
    const choose = () => ui.call("_inspect", { frame, register: index === register ? -1 : index });
    return el(
      "tr",
      { "aria-selected": index === register, "data-register": name, title: type, ...clickable(choose) },
      el("td", { class: "wb-muted" }, `r${index}`),
      el("td", {}, name),
      el("td", { class: "wb-register-value" }, el("div", {}, text)),
    );
  };
  return [
    heading(`Registers of frame ${frame}`),
    held.length
      ? el("table", { class: "wb-table wb-rows wb-mono" }, held.map(row))
      : hint("No register holds a value."),
    value && el("div", { class: "wb-register-detail" }, valueSections(value)),
  ];
}

/** @param {Ui} ui @param {Stack} stack */
function frames(ui, { frames: shown, frame: chosen, depth }) {
  /** @param {Stack["frames"][0]} shown @param {number} frame */
  const row = ({ function: name, address }, frame) =>
    el(
      "tr",
      { "aria-selected": frame === chosen, "data-frame": frame, ...clickable(() => ui.call("_inspect", { frame })) },
      el("td", { class: "wb-muted" }, frame),
      el("td", {}, name),
      el("td", { class: "wb-figure wb-muted" }, `at ${address}`),
    );
  return [
    heading("Frames, innermost first"),
    el("table", { class: "wb-table wb-rows wb-mono" }, shown.map(row)),
    depth > shown.length && hint(`and ${(depth - shown.length).toLocaleString()} more`),
  ];
}
