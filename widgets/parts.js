// Small parts that the Builder, the VM panel and the partition view share.
/** @import { Child, Listener, Props } from "./dom.js" */
/** @import { Section } from "./inspector.js" */
import { el } from "./dom.js";
import { facts } from "./inspector.js";

export const heading = (/** @type {Child[]} */ ...children) => el("div", { class: "wb-section" }, children);

export const divider = () => el("span", { class: "wb-divider" });

export const hint = (/** @type {Child} */ text) => el("p", { class: "wb-muted wb-hint" }, text);

export const spinner = () => el("span", { class: "wb-spinner wb-spinning" });

/**
 * Tensors' statistics and other values, as workbench/widgets/inputs.py describes them.
 * @param {Section[]} sections
 */
export function valueSections(sections) {
  return sections.map((section) =>
    el(
      "div",
      { class: "wb-summary" },
      section.title ? el("div", { class: "wb-summary-name" }, section.title) : null,
      facts(section),
    ),
  );
}

/**
 * Props that make a row act as a button, for the keyboard too.
 * @param {Listener} onclick
 */
export function clickable(onclick) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => event.key === "Enter" && event.target === event.currentTarget && onclick(event);
  return { tabindex: 0, onclick, onkeydown };
}

/**
 * Scroll `list` alone, and only if `row` is out of sight. `scrollIntoView` would move the notebook too.
 * @param {Element} list
 * @param {Element | null | undefined} row
 */
export function scrollToRow(list, row) {
  if (!row) return;
  const top = row.getBoundingClientRect().top - list.getBoundingClientRect().top;
  if (top < 24 || top > list.clientHeight - 24) list.scrollTop += top - list.clientHeight / 3;
}

/** @param {string} label @param {Props} props */
export function textField(label, props = {}) {
  return el("input", { type: "text", spellcheck: "false", autocomplete: "off", "aria-label": label, ...props });
}

/**
 * A text field with a menu of suggestions beside it. A datalist would hide those that differ from the text.
 * @param {HTMLInputElement} field
 * @param {string[]} suggestions
 */
export function withSuggestions(field, suggestions) {
  const choose = () => {
    field.value = menu.value;
    menu.selectedIndex = -1;
    for (const name of ["input", "change"]) field.dispatchEvent(new Event(name, { bubbles: true }));
  };
  const options = suggestions.map((each) => el("option", {}, each));
  // Tab goes from field to field. The keyboard types a suggestion sooner than it finds one.
  const props = { "aria-label": `Choices for ${field.ariaLabel}`, tabindex: -1, onchange: choose };
  const menu = el("select", props, options);
  menu.selectedIndex = -1;
  return el("span", { class: "wb-suggesting" }, field, menu);
}

/**
 * Keeps Python's news from undoing what the user has done since: `show` is called only when no change is on its way.
 * @param {() => void} show
 */
export function unlessAhead(show) {
  let ahead = 0;
  return {
    show: () => ahead === 0 && show(),
    /** @param {Promise<unknown>} change */
    async track(change) {
      ahead += 1;
      await change;
      ahead -= 1;
      this.show();
    },
  };
}
