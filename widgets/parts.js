// @ts-nocheck
// Small parts that the Builder, the VM panel and the partition view share.
import { el } from "./dom.js";
import { facts } from "./inspector.js";

export const heading = (...children) => el("div", { class: "wb-section" }, children);

export const divider = () => el("span", { class: "wb-divider" });

export const hint = (text) => el("p", { class: "wb-muted wb-hint" }, text);

/** Tensors' statistics and other values, as workbench/widgets/inputs.py describes them. */
export function valueSections(sections) {
  const name = (title) => (title ? el("div", { class: "wb-summary-name" }, title) : null);
  return sections.map((section) => el("div", { class: "wb-summary" }, name(section.title), facts(section)));
}

/** Props that make a row act as a button, for the keyboard too. */
export function clickable(onclick) {
  const onkeydown = (event) => event.key === "Enter" && event.target === event.currentTarget && onclick(event);
  return { tabindex: 0, onclick, onkeydown };
}

/** Scroll `list` alone, and only if `row` is out of sight. `scrollIntoView` would move the notebook too. */
export function scrollToRow(list, row) {
  if (!row) return;
  const top = row.getBoundingClientRect().top - list.getBoundingClientRect().top;
  if (top < 24 || top > list.clientHeight - 24) list.scrollTop += top - list.clientHeight / 3;
}

/** A text field with a menu of suggestions beside it. A datalist would hide those that differ from the text. */
export function suggestingField(props, suggestions) {
  const field = el("input", { type: "text", spellcheck: "false", ...props });
  const choose = () => {
    field.value = menu.value;
    menu.selectedIndex = -1;
    field.dispatchEvent(new Event("change"));
  };
  const options = suggestions.map((each) => el("option", {}, each));
  const menu = el("select", { "aria-label": `Choices for ${props["aria-label"]}`, onchange: choose }, options);
  menu.selectedIndex = -1;
  return el("span", { class: "wb-suggesting" }, field, menu);
}
