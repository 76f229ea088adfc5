// @ts-nocheck
// What every widget shares: calls to Python, the error bar, the busy state and the keyboard.
import { el, iconButton } from "./dom.js";
import { graphPane } from "./graph.js";

/** An anywidget module. `build(ui)` fills `ui.root`. */
export function defineWidget(build) {
  return {
    render({ model, el: host }) {
      const ui = new Interface(model);
      host.append(ui.root);
      if (ui.get("_is_previewing")) preview(ui, build);
      else build(ui);
      return () => ui.dispose();
    },
  };
}

/** A large program's graph, shown while Python does the slow work that `build` needs. */
function preview(ui, build) {
  const body = el("div", { class: "wb-body wb-preview" }, graphPane(ui, "preview").element);
  ui.root.append(body);
  ui.watch("_is_previewing", (isPreviewing) => {
    if (isPreviewing) return;
    body.remove();
    build(ui);
  });
  ui.call("finish_opening");
}

class Interface {
  #model;
  #cleanups = [];
  #pending = new Map();
  #keys = {};
  #busyText = el("span");

  constructor(model) {
    this.#model = model;
    const message = el("pre");
    const dismiss = iconButton("close", "Dismiss", () => this.set("error", ""));
    const errorBar = el("div", { class: "wb-error", role: "alert" }, el("strong", {}, "Error"), message, dismiss);
    const busyBar = el(
      "div",
      { class: "wb-busy", role: "status" },
      el("span", { class: "wb-spinner" }),
      this.#busyText,
    );
    // Without the data attribute, JupyterLab would take our keys for its own shortcuts.
    const props = { class: "wb", tabindex: 0, "data-lm-suppress-shortcuts": "true" };
    this.root = el("div", { ...props, onkeydown: (event) => this.#press(event) }, errorBar, busyBar);
    this.watch("error", (text) => {
      message.textContent = text;
      errorBar.hidden = !text;
    });
    this.watch("busy", () => this.#showBusy());
    this.watch("height", (pixels) => this.root.style.setProperty("--wb-height", `${pixels}px`));
    this.#listen("msg:custom", ({ reply, result }) => {
      this.#pending.get(reply)?.(result ?? undefined);
      this.#pending.delete(reply);
      this.#showBusy();
    });
  }

  get(name) {
    return this.#model.get(name);
  }

  set(name, value) {
    this.#model.set(name, value);
    this.#model.save_changes();
  }

  /** Call `listener` with the trait's value, now and whenever it changes. */
  watch(name, listener) {
    this.#listen(`change:${name}`, () => listener(this.get(name)));
    listener(this.get(name));
  }

  /** Run a Python method that is marked `@action`. After an error, which is shown, the result is undefined. */
  call(action, args = {}) {
    const id = Math.random().toString(36).slice(2);
    return new Promise((resolve) => {
      this.#pending.set(id, resolve);
      this.#showBusy();
      this.#model.send({ id, action, args });
    });
  }

  /** Add shortcuts, by the name of the key. They are off while the user types in a field. */
  keys(handlers) {
    Object.assign(this.#keys, handlers);
  }

  onDispose(cleanup) {
    this.#cleanups.push(cleanup);
  }

  dispose() {
    for (const cleanup of this.#cleanups) cleanup();
  }

  #listen(event, listener) {
    this.#model.on(event, listener);
    this.onDispose(() => this.#model.off(event, listener));
  }

  #showBusy() {
    this.root.setAttribute("aria-busy", this.#pending.size > 0 || Boolean(this.get("busy")));
    this.#busyText.textContent = this.get("busy") || "Working…";
  }

  #press(event) {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    if (!Object.hasOwn(this.#keys, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    this.#keys[event.key](event);
  }
}
