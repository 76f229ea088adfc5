// @ts-nocheck
// The two programs as text, line against line. A cell is [number, text, id, change].
import { el, fill } from "./dom.js";

const CONTEXT = 3;
const TOKENS =
  /(?<name>%\w+)|(?<keyword>\b(?:def|fn|let|if|else|match|type)\b)|(?<callee>@?[A-Za-z_][\w.]*(?=\())|(?<aside>⟨.*?⟩|\b\w+=(?!>))/g;

export function textDiff(ui) {
  const element = el("div", { class: "wb-text", tabindex: 0, "aria-label": "Text diff" });
  const heading = el("div", { class: "wb-line-pair wb-text-heading" }, el("div", {}, "Before"), el("div", {}, "After"));
  let drawn = {};

  function update() {
    const [{ rows }, { whole, change }, selections] = [ui.get("_text"), ui.get("_step"), ui.get("_selections")];
    const isNew = rows !== drawn.rows || whole !== drawn.whole;
    if (isNew) fill(element, heading, folded(rows ?? [], whole));
    const [before, after] = [
      selections.before?.row ?? selections.before?.id,
      selections.after?.row ?? selections.after?.id,
    ];
    for (const cell of element.querySelectorAll("[data-side]")) {
      const selected = cell.dataset.side === "before" ? before : after;
      cell.classList.toggle("wb-selected", Boolean(selected) && cell.dataset.node === selected);
      cell.classList.toggle("wb-current", cell.dataset.change === String(change));
    }
    if (isNew || change !== drawn.change) {
      const first = element.querySelector(".wb-selected") ?? element.querySelector(".wb-current");
      element.scrollTop = first ? first.offsetTop - element.clientHeight / 3 : 0;
    }
    drawn = { rows, whole, change };
  }

  function folded(rows, whole) {
    const differs = (row) => Array.isArray(row) && !row[2];
    const showAll = whole || !rows.some(differs);
    const parts = [];
    rows.forEach((row, at) => {
      if (!Array.isArray(row))
        parts.push(el("div", { class: "wb-skipped" }, `${row.toLocaleString()} lines not shown`));
      else if (showAll || rows.slice(Math.max(at - CONTEXT, 0), at + CONTEXT + 1).some(differs)) parts.push(line(row));
      else if (Array.isArray(parts.at(-1))) parts.at(-1).push(row);
      else parts.push([row]);
    });
    return parts.map((part) => (Array.isArray(part) ? unfolder(part) : part));
  }

  function unfolder(rows) {
    if (rows.length < 3) return rows.map(line);
    const onclick = (event) => event.currentTarget.replaceWith(...rows.map(line));
    return el(
      "button",
      { type: "button", class: "wb-skipped", onclick },
      `${rows.length.toLocaleString()} unchanged lines`,
    );
  }

  function line([before, after, isSame]) {
    return el(
      "div",
      { class: "wb-line-pair" },
      cell("before", before, after, isSame),
      cell("after", after, before, isSame),
    );
  }

  function cell(side, own, other, isSame) {
    if (!own) return el("div", { class: "wb-absent" });
    const [number, text, id, change] = own;
    const [sign, kind] = isSame ? ["", ""] : side === "before" ? ["−", "wb-removed"] : ["+", "wb-added"];
    const onclick = () => id && !String(getSelection()) && ui.call("select_in_pane", { pane: side, id });
    return el(
      "div",
      { class: kind, "data-side": side, "data-node": id, "data-change": change, onclick },
      el("span", { class: "wb-number" }, number),
      el("span", { class: "wb-gutter" }, sign),
      el("code", {}, isSame || !other ? coloured(text) : emphasised(text, other[1])),
    );
  }

  for (const name of ["_text", "_step", "_selections"]) ui.watch(name, update);
  return element;
}

/** `text` with the words between what it shares with `other` at either end marked, if they share enough. */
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

function coloured(text) {
  const parts = [];
  let done = 0;
  for (const found of text.matchAll(TOKENS)) {
    const kind = Object.keys(found.groups).find((name) => found.groups[name]);
    parts.push(text.slice(done, found.index), el("span", { class: `wb-token-${kind}` }, found[0]));
    done = found.index + found[0].length;
  }
  return [parts, text.slice(done)];
}
