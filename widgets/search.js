// A search field with a list of hits.
import { el, fill } from "./dom.js";

/** @typedef {{id: string, title: string, detail: string}} Hit */

/**
 * `find` lists the first hits and counts them all, and `choose` goes to one.
 * @param {(text: string) => Promise<{hits: Hit[], count: number} | undefined>} find
 * @param {(hit: Hit) => void} choose
 */
export function searchBox(find, choose) {
  /** @type {Hit[]} */
  let hits = [];
  let active = 0;
  let answered = ""; // The text that `hits` belong to.
  let timer = 0;
  const list = el("div", { class: "wb-hits", role: "listbox", hidden: true });
  /** @type {HTMLInputElement} */
  const input = el("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search nodes",
    title: "Search by operator, layer, shape, or the name of a node, value or weight (/)",
    spellcheck: "false",
    oninput: () => {
      clearTimeout(timer);
      timer = setTimeout(ask, 120);
    },
    onfocus: () => input.value && ask(),
    onblur: () => (list.hidden = true),
    onkeydown: press,
  });

  async function ask() {
    clearTimeout(timer);
    const text = input.value;
    const found = text.trim() ? await find(text) : null;
    if (text !== input.value) return;
    [hits, active, answered] = [found?.hits ?? [], 0, text];
    const rows = hits.map((hit) => {
      /** @param {PointerEvent} event */
      const onpointerdown = (event) => {
        event.preventDefault();
        go(hit);
      };
      const words = [el("b", {}, hit.title), el("span", { class: "wb-muted" }, hit.detail)];
      return el("div", { role: "option", title: hit.detail, onpointerdown }, words);
    });
    const rest = (found?.count ?? 0) - hits.length;
    const footer = hits.length
      ? rest > 0 && `${rest.toLocaleString()} more; add a word to narrow it`
      : "No node matches";
    fill(list, rows, footer && el("p", { class: "wb-muted" }, footer));
    list.hidden = !found || document.activeElement !== input;
    highlight();
  }

  function highlight() {
    list.querySelectorAll("div").forEach((row, at) => {
      row.setAttribute("aria-selected", `${at === active}`);
      if (at === active) list.scrollTop = Math.max(0, row.offsetTop - list.clientHeight / 2);
    });
  }

  /** @param {Hit} hit */
  function go(hit) {
    list.hidden = true;
    choose(hit);
  }

  /** @param {KeyboardEvent} event */
  async function press(event) {
    if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      active = (active + hits.length + (event.key === "ArrowDown" ? 1 : -1)) % (hits.length || 1);
      highlight();
    } else if (event.key === "Enter") {
      event.preventDefault();
      if (answered !== input.value) await ask();
      if (hits[active]) go(hits[active]);
    } else if (event.key === "Escape") {
      event.stopPropagation();
      /** @type {HTMLElement} */ (input.closest("[tabindex]")).focus({ preventScroll: true });
    }
  }

  return { element: el("div", { class: "wb-search" }, input, list), focus: () => input.select() };
}
