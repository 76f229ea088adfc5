// Building elements. A string is always text, never markup.

/**
 * @typedef {Node | string | number | boolean | null | undefined} Leaf
 * @typedef {Leaf | unknown[]} Child Arrays are opened to any depth, and null and false are left out.
 * @typedef {(event: any) => unknown} Listener
 * @typedef {{[name: string]: Listener | string | number | boolean | null | undefined}} Props
 */

const ICONS = {
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  fold: "M4.5 2.5 8 6l3.5-3.5M4.5 13.5 8 10l3.5 3.5",
  unfold: "M4.5 6 8 2.5 11.5 6M4.5 10 8 13.5l3.5-3.5",
  up: "M4 10l4-4 4 4",
  down: "M4 6l4 4 4-4",
  left: "M10 4 6 8l4 4",
  right: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  expand: "M9.5 2.5h4v4M13.5 2.5 9 7M6.5 13.5h-4v-4M2.5 13.5 7 9",
};

/**
 * An element. Props are attributes, or listeners if named `on<event>`.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props} props
 * @param {Child[]} children
 */
export function el(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, String(value));
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, ...children);
}

/**
 * Replace the children. The focus and the caret pass to the control that takes the place of the one that had them.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = focused !== parent && parent.contains(focused);
  const leaves = /** @type {any[]} */ (children).flat(Infinity);
  parent.replaceChildren(...leaves.filter((child) => child != null && child !== false));
  if (focused && hadFocus && !parent.contains(document.activeElement)) passFocus(focused, parent);
  return parent;
}

/** @param {Element} from @param {Element} parent */
function passFocus(from, parent) {
  const name = (/** @type {Element} */ control) => control.getAttribute("aria-label") ?? control.textContent;
  const twins = [...parent.querySelectorAll(`${from.localName}:not(:disabled)`)];
  // With no such control, the focus would drop out of the widget, and its keys would stop working.
  const heir = twins.find((each) => name(each) === name(from)) ?? parent.closest("[tabindex]");
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
  if (heir instanceof HTMLInputElement && from instanceof HTMLInputElement && from.selectionStart !== null) {
    heir.setSelectionRange(from.selectionStart, from.selectionEnd);
  }
}

/**
 * Paths, formulas and fused kernels' names have no spaces, and would otherwise break in the middle of a word.
 * @param {string} text
 */
export function breakable(text) {
  return text.split(/(?<=[/*×+])/).map((piece) => [piece, el("wbr")]);
}

/** @typedef {keyof typeof ICONS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const make = (/** @type {string} */ tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", "wb-icon");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

/** @param {Child} label @param {Listener | null} onclick @param {Props} props With `primary`, it stands out. */
export function button(label, onclick, { primary = false, class: extra = "", ...props } = {}) {
  const classes = `wb-button ${primary ? "wb-primary" : ""} ${extra}`;
  return el("button", { type: "button", class: classes, onclick, ...props }, label);
}

/**
 * A button with only a picture.
 * @param {IconName} name
 * @param {string} label
 * @param {Listener} onclick
 * @param {Props} props A `key` among them is named in its tooltip.
 */
export function iconButton(name, label, onclick, { key, ...props } = {}) {
  const title = key ? `${label} (${key})` : label;
  return button(icon(name), onclick, { class: "wb-icon-button", title, "aria-label": label, ...props });
}

/**
 * @template Value
 * @typedef {readonly (Value | readonly [Value, string])[]} Options Pairs of a value and its text, or plain texts.
 */

/** @template Value @param {Options<Value>} options @returns {[Value, string][]} */
const asPairs = (options) => options.map((each) => /** @type {any} */ (Array.isArray(each) ? each : [each, each]));

/**
 * A menu. `label` is for tooltips and screen readers.
 * @template Value
 * @param {string} label
 * @param {Options<Value>} options
 * @param {Value} value
 * @param {(value: Value) => unknown} onchange
 * @returns {HTMLSelectElement}
 */
export function select(label, options, value, onchange) {
  const pairs = asPairs(options);
  return el(
    "select",
    { "aria-label": label, title: label, onchange: ({ target }) => onchange(pairs[target.selectedIndex][0]) },
    pairs.map(([each, text]) => el("option", { value: String(each), selected: each === value }, text)),
  );
}

/**
 * A menu of commands, which goes back to its label after each.
 * @template Value
 * @param {string} label
 * @param {Options<Value>} options
 * @param {(value: Value) => unknown} onchoose
 */
export function menu(label, options, onchoose) {
  const pairs = asPairs(options);
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    const [value] = pairs[target.selectedIndex - 1];
    target.selectedIndex = 0;
    onchoose(value);
  };
  return el(
    "select",
    { class: "wb-menu", "aria-label": label, title: label, onchange },
    el("option", { hidden: true, selected: true }, label),
    pairs.map(([value, text]) => el("option", { value: String(value) }, text)),
  );
}

/**
 * A row of choices, of which one is on.
 * @template Value
 * @param {Options<Value>} options
 * @param {Value} value
 * @param {(value: Value) => unknown} onchange
 */
export function tabs(options, value, onchange) {
  const buttons = asPairs(options).map(([each, text], index) => {
    const choose = () => {
      for (const [at, other] of buttons.entries()) other.setAttribute("aria-selected", String(at === index));
      onchange(each);
    };
    return el("button", { type: "button", role: "tab", "aria-selected": each === value, onclick: choose }, text);
  });
  return el("div", { class: "wb-tabs", role: "tablist" }, buttons);
}

/**
 * Returns whether the browser allowed it. `navigator.clipboard` is missing from pages served over plain HTTP.
 * @param {string} text
 */
export function copyText(text) {
  /** @param {ClipboardEvent} event */
  const put = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", put);
  return isCopied;
}

/** @param {string} name @param {Blob} blob */
export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
