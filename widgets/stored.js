// What runs a widget in an HTML file: a model that answers from stored data, and the page around it.
import { button, el, fill } from "./dom.js";

/** The part of anywidget's model that base.js uses. */
export class StoredModel {
  #traits;
  #events = new EventTarget();

  /**
   * @param {Record<string, any>} traits
   * @param {(action: string, args: object) => unknown} answer
   */
  constructor(traits, answer) {
    this.#traits = traits;
    this.answer = answer;
  }

  /** @param {string} name */
  get(name) {
    return this.#traits[name];
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  set(name, value) {
    this.update({ [name]: value });
  }

  /** @param {object} traits */
  update(traits) {
    Object.assign(this.#traits, traits);
    for (const name of Object.keys(traits)) this.#events.dispatchEvent(new CustomEvent(`change:${name}`));
  }

  save_changes() {}

  /**
   * @param {string} event
   * @param {(...args: any[]) => void} listener
   */
  on(event, listener) {
    this.#events.addEventListener(event, (sent) => listener(/** @type {CustomEvent} */ (sent).detail));
  }

  off() {}

  /** @param {{id: unknown, action: string, args: object}} message */
  send({ id, action, args }) {
    const detail = { reply: id, result: this.answer(action, args) };
    this.#events.dispatchEvent(new CustomEvent("msg:custom", { detail }));
  }
}

function themeButton() {
  /** @param {boolean} isLight */
  const apply = (isLight) => document.body.setAttribute("data-jp-theme-light", `${isLight}`);
  apply(!matchMedia("(prefers-color-scheme: dark)").matches);
  return button("Light / dark", () => apply(document.body.dataset.jpThemeLight !== "true"));
}

export const storedData = () => JSON.parse(document.getElementById("trace")?.textContent ?? "");

/**
 * Put the widget in place of what a reader with no JavaScript sees.
 * @param {string} name
 * @param {ReturnType<typeof import("./base.js").defineWidget>} widget
 * @param {StoredModel} model
 */
export function showPage(name, widget, model) {
  const host = /** @type {HTMLElement} */ (document.getElementById("report"));
  fill(host, el("header", {}, el("h1", {}, name), themeButton()));
  widget.render({ model, el: host });
  /** @type {HTMLElement} */ (host.querySelector(".wb")).focus();
}
