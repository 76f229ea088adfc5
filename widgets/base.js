// What every widget shares: calls to Python, the error bar, the busy state and the keyboard.
/** @import { Args, Model } from "./kernel.js" */
import { el, iconButton } from "./dom.js";
import { graphPane } from "./graph.js";
import { Calls, mendIfDeaf, watchKernel } from "./kernel.js";

const GONE = "The kernel has stopped, so this is a still picture. Run the cell again to use it.";
const POLL_MS = 400;

/**
 * An anywidget module. `build(ui)` fills `ui.root`.
 * @param {(ui: Ui) => void} build
 */
export function defineWidget(build) {
  let views = 0;
  return {
    /** @param {{model: Model, el: Element}} context */
    async render({ model, el: host }) {
      if (model.widget_manager) await mendIfDeaf(model);
      const ui = new Ui(model);
      views += 1;
      host.append(ui.root);
      if (ui.get("_is_previewing")) preview(ui, build);
      else build(ui);
      return () => {
        views -= 1;
        if (!views) ui.call("left_screen");
        ui.dispose();
      };
    },
  };
}

/**
 * A large program's graph, shown while Python does the slow work that `build` needs.
 * @param {Ui} ui
 * @param {(ui: Ui) => void} build
 */
function preview(ui, build) {
  const body = el("div", { class: "wb-body wb-preview" }, graphPane(ui, "preview").element);
  ui.root.append(body);
  ui.watch("_is_previewing", (isPreviewing) => {
    if (isPreviewing || !ui.root.contains(body)) return;
    body.remove();
    build(ui);
  });
  ui.call("finish_opening");
}

export class Ui {
  #model;
  #calls = new Calls((message) => this.#send(message));
  /** @type {(() => void)[]} */
  #cleanups = [];
  /** @type {Record<string, (event: KeyboardEvent) => unknown>} */
  #keys = {};
  /** @type {(() => void)[] | null} Updates from Python that wait for the end of a click. */
  #held = null;
  /** What is on the screen, which may be behind what Python holds. Each call says so. */
  #seen = { error: "", drawings: {} };
  #busyText = el("span");
  #isGone = false;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
    const message = el("pre");
    const dismiss = iconButton("close", "Dismiss", () => this.set("error", ""));
    const errorBar = el("div", { class: "wb-error", role: "alert" }, el("strong", {}, "Error"), message, dismiss);
    const spinner = el("span", { class: "wb-spinner" });
    const busyBar = el("div", { class: "wb-busy", role: "status" }, spinner, this.#busyText);
    // Without the data attribute, JupyterLab would take our keys for its own shortcuts.
    const props = { class: "wb", tabindex: 0, "data-lm-suppress-shortcuts": "true" };
    this.root = el("div", { ...props, onkeydown: (event) => this.#press(event) }, errorBar, busyBar);
    this.root.addEventListener("pointerdown", (event) => this.#holdDuring(event), { capture: true });
    this.watch("error", (error) => {
      this.#seen = { ...this.#seen, error };
      message.textContent = error;
      errorBar.hidden = !error;
    });
    this.watch("_drawing_numbers", (drawings) => (this.#seen = { ...this.#seen, drawings }));
    this.watch("busy", () => this.#showBusy());
    this.watch("height", (pixels) => this.root.style.setProperty("--wb-height", `${pixels}px`));
    this.#listen("msg:custom", ({ reply, result }) => {
      this.#calls.answer(reply, result);
      this.#showBusy();
    });
    const reconnect = () => {
      this.#calls.giveUp();
      this.#showBusy();
    };
    this.onDispose(watchKernel(model, () => this.#freeze(), reconnect));
    this.#pollWhenAsked();
  }

  /** @param {string} name */
  get(name) {
    return this.#model.get(name);
  }

  /** @param {string} name @param {unknown} value */
  set(name, value) {
    this.#model.set(name, value);
    if (!this.#isGone) this.#model.save_changes();
  }

  /**
   * Call `listener` with the trait's value, now and whenever it changes.
   * @param {string} name
   * @param {(value: any) => unknown} listener
   */
  watch(name, listener) {
    this.#listen(`change:${name}`, () => listener(this.get(name)));
    listener(this.get(name));
  }

  /**
   * Run a Python method that is marked `@action`. After an error, which is shown, the result is undefined.
   *
   * A relative move, such as "next", gives its `args` as a function. That is read once all earlier calls have been
   * answered, so that two quick clicks make two moves. If it gives undefined, nothing is called.
   * @param {string} action
   * @param {Args | (() => Args | undefined)} args
   * @returns {Promise<any>}
   */
  call(action, args = {}) {
    const answer = this.#calls.add({ action, args, seen: this.#seen });
    this.#showBusy();
    return answer;
  }

  /**
   * Add shortcuts, by the name of the key. They are off while the user types in a field.
   * @param {Record<string, (event: KeyboardEvent) => unknown>} handlers
   */
  keys(handlers) {
    Object.assign(this.#keys, handlers);
  }

  /** @param {() => void} cleanup */
  onDispose(cleanup) {
    this.#cleanups.push(cleanup);
  }

  dispose() {
    for (const cleanup of this.#cleanups) cleanup();
  }

  /** @param {object} message */
  #send(message) {
    try {
      if (!this.#isGone) this.#model.send(message);
    } catch (error) {
      if (!this.#model.widget_manager) throw error;
      this.#freeze(); // Jupyter throws once the comm is closed.
    }
  }

  /** @param {string} event @param {(message: any) => void} listener */
  #listen(event, listener) {
    const hear = (/** @type {unknown} */ message) =>
      this.#held ? this.#held.push(() => listener(message)) : listener(message);
    this.#model.on(event, hear);
    this.onDispose(() => this.#model.off?.(event, hear));
  }

  /**
   * A control that is replaced or moved between the press and the release gets no click, so nothing changes till then.
   * @param {PointerEvent} press
   */
  #holdDuring({ button, target }) {
    // The release does not reach the page from an open menu.
    if (button !== 0 || this.#held || target instanceof HTMLSelectElement) return;
    /** @type {(() => void)[]} */
    const held = [];
    const listening = new AbortController();
    const release = () => {
      listening.abort();
      setTimeout(() => {
        if (this.#held === held) this.#held = null;
        for (const news of held.splice(0)) news();
      });
    };
    this.#held = held;
    for (const name of ["pointerup", "pointercancel"]) {
      addEventListener(name, release, { capture: true, signal: listening.signal });
    }
    addEventListener("blur", release, { signal: listening.signal });
  }

  /** Where updates from a thread do not arrive, Python keeps them until it is asked. */
  #pollWhenAsked() {
    let timer = 0;
    this.watch("_needs_polling", (isNeeded) => {
      clearInterval(timer);
      if (isNeeded) timer = setInterval(() => this.#calls.count || this.#send({ action: "catch_up" }), POLL_MS);
    });
    this.onDispose(() => clearInterval(timer));
  }

  /** Leave what is in sight to be read, copied, panned and zoomed, and switch off the rest. */
  #freeze() {
    if (this.#isGone) return;
    this.#isGone = true;
    this.#showBusy();
    this.root.classList.add("wb-gone");
    this.root.prepend(el("div", { class: "wb-notice", role: "status" }, GONE));
    for (const area of this.root.querySelectorAll("textarea")) area.readOnly = true;
    for (const control of this.root.querySelectorAll("button, input, select")) {
      if (!control.matches(".wb-saves *, .wb-controls :nth-child(-n + 3)")) control.setAttribute("disabled", "");
    }
  }

  #showBusy() {
    const isBusy = !this.#isGone && (this.#calls.count > 0 || Boolean(this.get("busy")));
    this.root.setAttribute("aria-busy", String(isBusy));
    this.#busyText.textContent = this.get("busy") || "Working…";
  }

  /** @param {KeyboardEvent & {target: Element}} event */
  #press(event) {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    if (!Object.hasOwn(this.#keys, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    this.#keys[event.key](event);
  }
}
