// The VM panel's form of inputs. Its fields are made once, so that nothing is rebuilt under the cursor.
/** @import { Ui } from "./base.js" */
import { button, el, fill } from "./dom.js";
import { heading, hint, textField, unlessAhead, withSuggestions } from "./parts.js";
import { uploadButton } from "./upload.js";

/**
 * @typedef {{name: string, type: string, choice: string, options: string[]}} Row
 * @typedef {{rows: Row[], more: number, sizes: Record<string, number>}} Form
 */

/**
 * @param {Ui} ui
 * @param {(isEdited: boolean) => void} onEdited Told whether the form holds anything that Python has yet to take.
 */
export function inputForm(ui, onEdited) {
  const form = () => /** @type {Form} */ (ui.get("_inputs"));
  const { rows, more, sizes } = form();
  if (!rows.length) return el("div", {}, heading("Inputs"), hint("This program has no inputs."));

  /** @type {Set<HTMLInputElement>} Typed into, and not sent yet. */
  const typed = new Set();
  /** @type {(() => void)[]} */
  const updates = [];
  const echo = unlessAhead(() => {
    for (const update of updates) update();
    onEdited(typed.size > 0);
  });

  /** @param {HTMLInputElement} field @param {() => unknown} read @param {() => Promise<unknown>} send */
  const connect = (field, read, send) => {
    const commit = () => typed.delete(field) && echo.track(send());
    field.addEventListener("input", () => {
      typed.add(field);
      onEdited(true);
    });
    field.addEventListener("change", commit);
    field.addEventListener("blur", commit);
    field.addEventListener("keydown", ({ key }) => {
      if (key !== "Enter") return;
      commit();
      ui.call("_start", { command: "run" });
    });
    updates.push(() => {
      if (!typed.has(field) && field.value !== String(read())) field.value = String(read());
    });
    return field;
  };

  const inputs = rows.map(({ name, type }, index) => {
    const field = textField(`Input ${name}`);
    const send = () => ui.call("_choose_input", { index, choice: field.value });
    const whole = withSuggestions(
      connect(field, () => form().rows[index].choice, send),
      [],
    );
    const menu = /** @type {HTMLSelectElement} */ (whole.lastChild);
    updates.push(() => {
      const { options } = form().rows[index];
      if (String([...menu.options].map((each) => each.text)) === String(options)) return;
      fill(
        menu,
        options.map((each) => el("option", {}, each)),
      );
      menu.selectedIndex = -1;
    });
    return el("div", { class: "wb-input" }, el("b", {}, name), " ", el("span", { class: "wb-muted" }, type), whole);
  });
  const sizeFields = Object.keys(sizes).map((name) => {
    const field = el("input", { type: "number", min: 0, "aria-label": `Size ${name}` });
    const send = () => ui.call("_resize", { name, size: field.valueAsNumber });
    return el(
      "label",
      { class: "wb-check" },
      name,
      connect(field, () => form().sizes[name], send),
    );
  });
  ui.watch("_inputs", echo.show);

  const upload = uploadButton(ui, "Upload…", "_open_upload", { title: "A .npy, .npz or .pb file" });
  return el(
    "div",
    { class: "wb-inputs" },
    heading("Inputs"),
    inputs,
    more > 0 && hint(`and ${more.toLocaleString()} more. Upload a .npz file to set them.`),
    el("div", { class: "wb-sizes" }, sizeFields),
    hint("Choose from the menu, or type a value such as 5 or [1, 2]. Press Enter to run."),
    el(
      "div",
      { class: "wb-sizes" },
      button("New random values", () => ui.call("_reseed")),
      upload,
    ),
  );
}
