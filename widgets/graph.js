// One graph: the Drawing that Python shows under a pane's name, with all the ways to move about in it.
/** @import { Ui } from "./base.js" */
import { button, el, fill, iconButton, select } from "./dom.js";
import { savePicture } from "./export.js";
import { searchBox } from "./search.js";
import { Viewport } from "./viewport.js";

/** @typedef {{search?: boolean, colors?: boolean, heading?: HTMLElement}} Options */
/**
 * @typedef {object} Picture
 * @property {number} [key] The same for as long as one drawing is only redrawn.
 * @property {string} [svg]
 * @property {[string, string][]} [legend]
 * @property {string} [colorBy]
 * @property {string[]} [colorings]
 * @property {boolean} [canFold]
 * @property {boolean} [canUnfold]
 */
/**
 * @typedef {object} Selection
 * @property {string | null} [id] The card or box.
 * @property {string | null} [row] What was clicked in it.
 * @property {string} [item] The node's own id, even if it is drawn in a group.
 * @property {string[]} [current]
 * @property {import("./inspector.js").Report | null} [inspector]
 */

const ZOOM_STEP = 1.3;
const PAN_STEP = 80;
/** @type {Record<string, [number, number]>} */
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * Options: `search` and `colors` switch those controls off, and `heading` is an element to put first in the bar.
 * @param {Ui} ui
 * @param {string} name
 * @param {Options} options
 */
export function graphPane(ui, name, options = {}) {
  return new GraphPane(ui, name, { search: true, colors: true, ...options });
}

/**
 * Make two panes pan and zoom together.
 * @param {GraphPane} first
 * @param {GraphPane} second
 */
export function linkPanes(first, second) {
  first.viewport.partner = second.viewport;
  second.viewport.partner = first.viewport;
  first.partner = second;
  second.partner = first;
}

/** @param {Element | null} part */
function idOf(part) {
  return part?.getAttribute("data-id") ?? null;
}

class GraphPane {
  /** @type {GraphPane | null} */
  partner = null;
  /** @type {Picture} */
  #picture = {};
  /** @type {Selection} */
  #selection = {};
  /** @type {string | null} */
  #anchor = null; // The id of what must stay where it is on the screen when the picture changes.

  /**
   * @param {Ui} ui
   * @param {string} name
   * @param {Options} options
   */
  constructor(ui, name, options) {
    /** @type {(action: string, args?: object) => Promise<any>} */
    this.ask = (action, args) => ui.call(action, { pane: name, ...args });
    const canvas = el("div", {
      class: "wb-canvas",
      tabindex: 0,
      role: "application",
      "aria-label": "Graph. Arrow keys move between nodes, and Enter folds or unfolds.",
    });
    canvas.addEventListener("keydown", (event) => this.#press(event));
    canvas.addEventListener("dblclick", ({ target }) => {
      if (target instanceof Element && !target.closest(".wb-toggle, .wb-gap"))
        this.#toggle(target.closest("[data-id]"));
    });
    this.viewport = new Viewport(canvas, (target) => this.#click(target));
    this.search = searchBox(
      (text) => this.ask("search_pane", { text }),
      (hit) => {
        canvas.focus({ preventScroll: true });
        this.ask("select_in_pane", { id: hit.id });
      },
    );
    this.colors = el("span", { class: "wb-colors" });
    this.legend = el("div", { class: "wb-legend" });
    this.unfold = iconButton("unfold", "Unfold one level", () => this.ask("unfold_pane"));
    this.fold = iconButton("fold", "Fold one level", () => this.ask("fold_pane"));
    /** @param {string} format */
    const save = (format) =>
      button(format.toUpperCase(), () => this.viewport.svg && savePicture(this.viewport.svg, format), {
        class: "wb-quiet",
        title: `Save as ${format.toUpperCase()}`,
      });
    const bar = el(
      "div",
      { class: "wb-pane-bar" },
      options.heading,
      options.search && this.search.element,
      options.colors && this.colors,
      el("span", { class: "wb-spacer" }),
      el("span", { class: "wb-saves" }, save("svg"), save("png")),
    );
    const controls = el(
      "div",
      { class: "wb-controls" },
      iconButton("plus", "Zoom in", () => this.viewport.zoom(ZOOM_STEP), { key: "+" }),
      iconButton("minus", "Zoom out", () => this.viewport.zoom(1 / ZOOM_STEP), { key: "-" }),
      iconButton("fit", "Fit", () => this.viewport.fit(), { key: "0" }),
      this.unfold,
      this.fold,
    );
    const stage = el("div", { class: "wb-stage" }, canvas, controls, this.legend);
    this.element = el("div", { class: "wb-pane", "data-pane": name }, bar, stage);

    let widths = { widget: 0, canvas: 0 };
    const resizing = new ResizeObserver(() => {
      const now = { widget: ui.root.clientWidth, canvas: canvas.clientWidth };
      if (!now.canvas) return;
      // The middle stays the middle as the window changes, but nothing moves as a side panel opens.
      if (widths.widget && now.widget !== widths.widget) this.viewport.shift((now.canvas - widths.canvas) / 2, 0);
      widths = now;
      if (this.viewport.isMoved) this.#showSelected();
      else this.open();
    });
    resizing.observe(canvas);
    ui.onDispose(() => resizing.disconnect());
    // One message may change both traits, and the new selection belongs to the new picture.
    const update = () => this.#update(ui.get("_pictures")[name] ?? {}, ui.get("_selections")[name] ?? {});
    ui.watch("_pictures", update);
    ui.watch("_selections", update);
  }

  /** Show the selection or else the start, at the same scale as a linked pane. */
  open() {
    const panes = this.partner ? [this, this.partner] : [this];
    const scale = Math.min(...panes.map((pane) => pane.viewport.openingScale()));
    for (const pane of panes) pane.viewport.open(pane.#inFocus(), scale);
  }

  /**
   * @param {string} selector
   * @returns {SVGElement[]}
   */
  #all(selector) {
    return [.../** @type {NodeListOf<SVGElement>} */ (this.viewport.element.querySelectorAll(selector))];
  }

  #inFocus() {
    const { id, current = [] } = this.#selection;
    return (id ? [id] : current).flatMap((each) => this.#find(each) ?? []);
  }

  /**
   * @param {string | null} [id]
   * @returns {SVGElement | null}
   */
  #find(id) {
    return id ? this.viewport.element.querySelector(`[data-id="${id}"]`) : null;
  }

  /**
   * @param {Picture} picture
   * @param {Selection} selection
   */
  #update(picture, selection) {
    const isNewDrawing = picture.key !== this.#picture.key;
    const isNewPicture = isNewDrawing || picture.svg !== this.#picture.svg;
    const isToggled = this.#anchor !== null;
    const isNewSelection = selection.id !== this.#selection.id;
    const isNewCurrent = String(selection.current) !== String(this.#selection.current);
    this.#selection = selection;
    if (isNewPicture) this.#load(picture, isNewDrawing);
    this.#picture = picture;
    this.#showControls(picture);
    this.#highlight(selection.id, selection.row);
    for (const part of this.#all("[data-id]")) {
      part.classList.toggle("wb-current", Boolean(selection.current?.includes(part.dataset.id ?? "")));
    }
    if (isNewDrawing) this.open();
    else if (isNewCurrent && !isToggled) this.viewport.open(this.#inFocus(), this.viewport.scale);
    else if (isNewSelection && !isToggled) this.#showSelected();
  }

  /**
   * @param {Picture} picture
   * @param {boolean} isNewDrawing
   */
  #load(picture, isNewDrawing) {
    const { viewport } = this;
    /** @param {Element} part */
    const distance = (part) => Math.abs(viewport.place(part).y - viewport.height / 3);
    const parts = isNewDrawing ? [] : this.#all("[data-id]");
    const anchors = parts
      .map((part) => ({
        id: part.dataset.id,
        at: viewport.place(part),
        far: part.dataset.id === this.#anchor ? -1 : distance(part),
      }))
      .sort((a, b) => a.far - b.far);
    viewport.load(picture.svg ?? "");
    const kept = anchors.find(({ id }) => this.#find(id));
    const keptPart = this.#find(kept?.id);
    if (kept && keptPart) {
      const now = viewport.place(keptPart);
      viewport.shift(kept.at.x - now.x, kept.at.y - now.y);
      viewport.isMoved ||= this.#anchor !== null;
    }
    this.#anchor = null;
  }

  /** @param {Picture} picture */
  #showControls({ legend = [], colorings = [], colorBy, canFold, canUnfold }) {
    /** @param {string} tone */
    const swatch = (tone) => tone && el("i", { class: `wb-swatch wb-tone-${tone}` });
    fill(
      this.legend,
      legend.map(([tone, words]) => el("span", {}, swatch(tone), words)),
    );
    /** @type {[string, string][]} */
    const choices = colorings.map((each) => [each, `Colour: ${each}`]);
    fill(
      this.colors,
      choices.length > 1 && select("Colour by", choices, colorBy, (by) => this.ask("color_pane", { by })),
    );
    this.fold.disabled = !canFold;
    this.unfold.disabled = !canUnfold;
  }

  /**
   * @param {string | null} [id]
   * @param {string | null} [row]
   */
  #highlight(id, row) {
    const canvas = this.viewport.element;
    for (const part of canvas.querySelectorAll(".wb-selected")) part.classList.remove("wb-selected");
    if (!id) return;
    const chosen = ["id", "from", "to", "target"]
      .map((name) => `[data-${name}="${id}"]`)
      .concat(`[data-target="${row}"]`)
      .join();
    for (const part of canvas.querySelectorAll(chosen)) part.classList.add("wb-selected");
  }

  #showSelected() {
    const part = this.#find(this.#selection.id);
    if (part && this.viewport.width) this.viewport.bringIntoView(part);
  }

  /** @param {string | null} id */
  #select(id) {
    this.viewport.isMoved = true; // The picture must not jump from under the pointer as the inspector opens.
    if (this.#find(id) || !id) this.#highlight(id);
    this.ask("select_in_pane", { id });
  }

  /** @param {Element} target */
  #click(target) {
    const part = target.closest("[data-id]");
    if (target.closest(".wb-toggle, .wb-gap")) this.#toggle(part);
    else this.#select(target.closest("[data-target]")?.getAttribute("data-target") ?? idOf(part));
  }

  /** @param {Element | null} part */
  async #toggle(part) {
    if (!part?.querySelector(".wb-toggle") || this.#anchor) return; // A second click would act on the old picture.
    this.#anchor = idOf(part);
    await this.ask("toggle_in_pane", { id: idOf(part) });
    this.#anchor = null;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { viewport } = this;
    const selected = viewport.element.querySelector("[data-id].wb-selected");
    const direction = DIRECTIONS[event.key];
    const act = {
      "+": () => viewport.zoom(ZOOM_STEP),
      "=": () => viewport.zoom(ZOOM_STEP),
      "-": () => viewport.zoom(1 / ZOOM_STEP),
      0: () => viewport.fit(),
      "/": () => this.search.focus(),
      Enter: () => this.#toggle(selected),
      Escape: () => this.#select(null),
    }[event.key];
    if (direction && event.shiftKey) viewport.pan(-direction[0] * PAN_STEP, -direction[1] * PAN_STEP);
    else if (direction) this.#walk(selected, direction);
    else if (act) act();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  /**
   * Up and down follow a wire where there is one. Otherwise, go to the nearest card in that direction.
   * @param {Element | null} from
   * @param {[number, number]} direction
   */
  #walk(from, [dx, dy]) {
    const { viewport } = this;
    const here = from ? viewport.place(from) : { x: viewport.width / 2, y: 0 };
    const [near, far] = dy > 0 ? ["from", "to"] : ["to", "from"];
    const wired =
      from && dy
        ? this.#all(`[data-${near}="${idOf(from)}"]`).flatMap((wire) => this.#find(wire.dataset[far]) ?? [])
        : [];
    const ranked = (wired.length ? wired : this.#all(".wb-card"))
      .map((card) => {
        const at = viewport.place(card);
        const [across, down] = [at.x - here.x, at.y - here.y];
        const ahead = across * dx + down * dy;
        return { card, ahead, cost: Math.abs(ahead) + (dx ? 4 * Math.abs(down) : Math.abs(across) / 2) };
      })
      .filter(({ ahead }) => !from || ahead > 1)
      .sort((a, b) => a.cost - b.cost);
    if (ranked.length) this.#select(idOf(ranked[0].card));
  }
}
