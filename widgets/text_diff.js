// The two programs as text, line against line. workbench/draw/steps/text_view.py makes the rows.
/** @import { Ui } from "./base.js" */
/** @import { Child } from "./dom.js" */
/** @import { Side } from "./stepper_state.js" */
import { el, fill } from "./dom.js";
import { SIDES, sideNames, stepOf } from "./stepper_state.js";

/** @typedef {[number: number, text: string, id: string | null, change: number | null]} Cell */
/** @typedef {[before: Cell | null, after: Cell | null, isSame: boolean]} Pair */

const CONTEXT = 3;
const TOKENS =
  /(?<comment>\/\/.*)|(?<name>%\w+)|(?<keyword>\b(?:def|fn|let|if|else|match|type)\b)|(?<callee>@?[A-Za-z_][\w.]*(?=\())|(?<aside>⟨.*?⟩|\b\w+=(?!>))/g;

/** @param {Ui} ui */
export function textDiff(ui) {
  const element = el("div", { class: "wb-text", tabindex: 0, "aria-label": "Text diff" });
  const heading = el("div", { class: "wb-line-pair wb-text-heading" });
  /** @type {Map<HTMLElement, Pair[]>} The buttons that stand for unchanged lines. */
  const folds = new Map();
  /** @type {{rows?: unknown, whole?: boolean, place?: string}} */
  let drawn = {};

  function update() {
    const [{ rows }, { whole, change, side }, selections] = [ui.get("_text"), stepOf(ui), ui.get("_selections")];
    const isNew = rows !== drawn.rows || whole !== drawn.whole;
    if (isNew) {
      folds.clear();
      fill(
        heading,
        sideNames(ui).map((name) => el("div", {}, name)),
      );
      fill(element, heading, folded(rows ?? [], whole));
    }
    const selected = SIDES.map((each) => selections[each]?.item);
    for (const [fold, pairs] of folds) {
      if (pairs.some((pair) => selected.some((id, at) => id && /** @type {Cell?} */ (pair[at])?.[2] === id)))
        unfold(fold);
    }
    for (const cell of element.querySelectorAll("div")) {
      const { side, node } = cell.dataset;
      if (!side) continue;
      cell.classList.toggle("wb-selected", Boolean(node) && node === selections[side]?.item);
      cell.classList.toggle("wb-current", cell.dataset.change === String(change));
    }
    const place = `${selected} ${change} ${element.clientWidth} ${element.clientHeight}`;
    if (isNew || place !== drawn.place) scrollTo([`.wb-selected[data-side=${side}]`, ".wb-selected", ".wb-current"]);
    drawn = { rows, whole, place };
  }

  /** @param {string[]} selectors The first that finds a line counts. A line in plain sight stays where it is. */
  function scrollTo(selectors) {
    const line = selectors.map((each) => element.querySelector(each)).find(Boolean);
    if (!(line instanceof HTMLElement)) {
      element.scrollTop = 0;
      return;
    }
    const top = line.offsetTop - element.scrollTop;
    if (top < heading.offsetHeight || top + line.offsetHeight > element.clientHeight)
      element.scrollTop = line.offsetTop - element.clientHeight / 3;
  }

  /**
   * @param {(Pair | number)[]} rows
   * @param {boolean} whole
   */
  function folded(rows, whole) {
    /** @param {Pair | number} row */
    const differs = (row) => Array.isArray(row) && !row[2];
    const showAll = whole || !rows.some(differs);
    /** @type {(HTMLElement | Pair[])[]} */
    const parts = [];
    rows.forEach((row, at) => {
      const last = parts.at(-1);
      if (!Array.isArray(row))
        parts.push(el("div", { class: "wb-skipped" }, `${row.toLocaleString()} lines not shown`));
      else if (showAll || rows.slice(Math.max(at - CONTEXT, 0), at + CONTEXT + 1).some(differs)) parts.push(line(row));
      else if (Array.isArray(last)) last.push(row);
      else parts.push([row]);
    });
    return parts.map((part) => (Array.isArray(part) ? foldOf(part) : part));
  }

  /** @param {Pair[]} pairs */
  function foldOf(pairs) {
    if (pairs.length < 3) return pairs.map(line);
    const fold = el(
      "button",
      { type: "button", class: "wb-skipped" },
      `${pairs.length.toLocaleString()} unchanged lines`,
    );
    fold.addEventListener("click", () => unfold(fold));
    folds.set(fold, pairs);
    return fold;
  }

  /** @param {HTMLElement} fold */
  function unfold(fold) {
    fold.replaceWith(...(folds.get(fold) ?? []).map(line));
    folds.delete(fold);
  }

  /** @param {Pair} pair */
  function line([before, after, isSame]) {
    return el(
      "div",
      { class: "wb-line-pair" },
      cell("before", before, after, isSame),
      cell("after", after, before, isSame),
    );
  }

  /**
   * @param {Side} side
   * @param {Cell | null} own
   * @param {Cell | null} other
   * @param {boolean} isSame
   */
  function cell(side, own, other, isSame) {
    if (!own) return el("div", { class: "wb-absent" });
    const [number, text, id, change] = own;
    const [sign, kind] = isSame ? ["", ""] : side === "before" ? ["−", "wb-removed"] : ["+", "wb-added"];
    const onclick = () => id && !String(getSelection()) && ui.call("select_in_pane", { pane: side, id });
    return el(
      "div",
      { class: kind, "data-side": side, "data-node": id, "data-change": change, onclick },
      el("span", { class: "wb-line-number" }, number),
      el("span", { class: "wb-gutter" }, sign),
      el("code", {}, isSame || !other ? coloured(text) : emphasised(text, other[1])),
    );
  }

  for (const name of ["_text", "_step", "_selections"]) ui.watch(name, update);
  const resizing = new ResizeObserver(update); // While it is hidden, it cannot scroll.
  resizing.observe(element);
  ui.onDispose(() => resizing.disconnect());
  return element;
}

/**
 * `text` with the words between what it shares with `other` at either end marked, if they share enough.
 * @param {string} text
 * @param {string} other
 */
function emphasised(text, other) {
  const [own, others] = [text, other].map((each) => each.match(/[\w%.@]+|./g) ?? []);
  let [start, end] = [0, 0];
  const most = Math.min(own.length, others.length);
  while (start < most && own[start] === others[start]) start++;
  while (start + end < most && own.at(-1 - end) === others.at(-1 - end)) end++;
  const [head, middle, tail] = [own.slice(0, start), own.slice(start, own.length - end), own.slice(own.length - end)];
  return head.join("").trim()
    ? [coloured(head.join("")), el("mark", {}, coloured(middle.join(""))), coloured(tail.join(""))]
    : coloured(text);
}

/** @param {string} text */
function coloured(text) {
  /** @type {Child[]} */
  const parts = [];
  let done = 0;
  for (const found of text.matchAll(TOKENS)) {
    const kind = Object.entries(found.groups ?? {}).find(([, words]) => words)?.[0];
    parts.push(text.slice(done, found.index), el("span", { class: `wb-token-${kind}` }, found[0]));
    done = found.index + found[0].length;
  }
  return [parts, text.slice(done)];
}
