// @ts-nocheck
// The VM panel's side: frames and registers while a run is paused, and otherwise its inputs and result.
import { button, el, fill } from "./dom.js";
import { clickable, heading, hint, suggestingField, valueSections } from "./parts.js";
import { uploadButton } from "./upload.js";

const MOST_INPUTS = 50; // A program with more takes its weights as inputs.

export function statePanel(ui) {
  const [inputs, state] = [el("div", { class: "wb-inputs" }), el("div")];
  ui.watch("_inputs", (form) => fill(inputs, inputFields(ui, form)));
  ui.watch("_status", ({ stack, result }) => {
    inputs.hidden = Boolean(stack);
    const outcome = result && el("div", { "aria-label": "Result" }, heading("Result"), valueSections(result));
    fill(state, stack ? [registers(ui, stack), frames(ui, stack)] : outcome);
  });
  return el("aside", { class: "wb-side wb-vm-state" }, state, inputs);
}

function inputFields(ui, { rows = [], sizes = {} }) {
  if (!rows.length) return [heading("Inputs"), hint("This program takes none.")];
  const input = ({ name, type, choice, options }, index) => {
    const onchange = (event) => ui.call("_choose_input", { index, choice: event.target.value });
    const field = suggestingField({ value: choice, "aria-label": `Input ${name}`, onchange }, options);
    return el("div", { class: "wb-input" }, el("b", {}, name), " ", el("span", { class: "wb-muted" }, type), field);
  };
  const size = ([name, value]) => {
    const onchange = (event) => ui.call("_resize", { name, size: event.target.valueAsNumber });
    return el("label", { class: "wb-check" }, name, el("input", { type: "number", min: 0, value, onchange }));
  };
  const upload = uploadButton(ui, "Upload…", "_open_upload", { accept: ".npy,.npz", title: "A .npy or .npz file" });
  return [
    heading("Inputs"),
    rows.slice(0, MOST_INPUTS).map(input),
    rows.length > MOST_INPUTS &&
      hint(`and ${(rows.length - MOST_INPUTS).toLocaleString()} more, which an upload can give`),
    hint("Choose from the menu, or type a value such as 5 or [1, 2]."),
    el("div", { class: "wb-sizes" }, Object.entries(sizes).map(size)),
    el(
      "div",
      { class: "wb-sizes" },
      button("New random values", () => ui.call("_reseed")),
      upload,
    ),
  ];
}

function registers(ui, { frame, registers: held, register, value }) {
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
    held.length ? el("table", { class: "wb-table wb-rows wb-mono" }, held.map(row)) : hint("None holds a value."),
    value && el("div", { class: "wb-register-detail" }, valueSections(value)),
  ];
}

function frames(ui, { frames: shown, frame: chosen, depth }) {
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
