// @ts-nocheck
// Building elements. A string is always text, never markup.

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

/** An element. Props are attributes, or listeners if named `on<event>`. */
export function el(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(props)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** Replace the children. Arrays are opened, and null and false are left out. */
export function fill(parent, ...children) {
  const hadFocus = parent !== document.activeElement && parent.contains(document.activeElement);
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  // Otherwise the focus would drop out of the widget, and its keys would stop working.
  if (hadFocus && !parent.contains(document.activeElement))
    parent.closest("[tabindex]")?.focus({ preventScroll: true });
  return parent;
}

/** Paths, formulas and fused kernels' names have no spaces, and would otherwise break in the middle of a word. */
export function breakable(text) {
  return text.split(/(?<=[/*×+])/).map((piece) => [piece, el("wbr")]);
}

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", "wb-icon");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export function button(label, onclick, { primary = false, class: extra = "", ...props } = {}) {
  const classes = `wb-button ${primary ? "wb-primary" : ""} ${extra}`;
  return el("button", { type: "button", class: classes, onclick, ...props }, label);
}

/** A button with only a picture. `key` is named in its tooltip. */
export function iconButton(name, label, onclick, { key, ...props } = {}) {
  const title = key ? `${label} (${key})` : label;
  return button(icon(name), onclick, { class: "wb-icon-button", title, "aria-label": label, ...props });
}

const asPair = (option) => (Array.isArray(option) ? option : [option, option]);

/** A menu of `[value, text]` pairs or plain texts. `label` is for tooltips and screen readers. */
export function select(label, options, value, onchange) {
  const pairs = options.map(asPair);
  const menu = el(
    "select",
    { "aria-label": label, title: label, onchange: () => onchange(pairs[menu.selectedIndex][0]) },
    pairs.map(([each, text]) => el("option", { value: String(each), selected: each === value }, text)),
  );
  return menu;
}

/** A row of choices, of which one is on. */
export function tabs(options, value, onchange) {
  const pairs = options.map(asPair);
  const buttons = pairs.map(([each, text]) => {
    const choose = () => {
      buttons.forEach((other, at) => {
        other.setAttribute("aria-selected", pairs[at][0] === each);
      });
      onchange(each);
    };
    return el("button", { type: "button", role: "tab", "aria-selected": each === value, onclick: choose }, text);
  });
  return el("div", { class: "wb-tabs", role: "tablist" }, buttons);
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
