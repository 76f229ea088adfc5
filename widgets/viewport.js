// Panning and zooming one picture.

/** @typedef {{x: number, y: number, width: number, height: number}} Place The middle of a top edge, and a size. */

const SMALLEST = 0.02;
const LARGEST = 4;
const READABLE = 0.78; // A picture that would have to be smaller to fit opens zoomed in.
const DRAG_THRESHOLD = 4;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  size = { width: 0, height: 0 };
  /** @type {SVGSVGElement | null} */
  svg = null;
  /**
   * Another viewport that pans and zooms with this one.
   * @type {Viewport | null}
   */
  partner = null;
  /** Whether the user has chosen this view, so that a resize must not undo it. */
  isMoved = false;

  /**
   * @param {HTMLElement} element
   * @param {(target: Element) => void} onclick
   */
  constructor(element, onclick) {
    this.element = element;
    element.addEventListener("pointerdown", (event) => this.#drag(event, onclick));
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  get width() {
    return this.element.clientWidth;
  }

  get height() {
    return this.element.clientHeight;
  }

  /**
   * `markup` is made by workbench.draw, which escapes every name.
   * @param {string} markup
   */
  load(markup) {
    this.element.innerHTML = markup;
    this.svg = this.element.querySelector("svg");
    if (!this.svg) return;
    const { width, height } = this.svg.viewBox.baseVal;
    this.size = { width, height };
    this.#apply();
  }

  /**
   * Where an element of the picture is, in the viewport's pixels.
   * @param {Element} part
   */
  place(part) {
    const frame = this.element.getBoundingClientRect();
    const { left, top, width, height } = (part.querySelector(".wb-outline") ?? part).getBoundingClientRect();
    return { x: left - frame.left + width / 2, y: top - frame.top, width, height };
  }

  /** The scale at which a new picture opens. */
  openingScale() {
    if (!this.svg || !this.width) return 1;
    const fitting = this.#fittingScale();
    return Math.min(1, fitting >= READABLE ? fitting : Math.max(READABLE, Math.min(0.9, this.width / this.size.width)));
  }

  /**
   * Show the start of the picture, or these parts of it: all of them if there is room, and otherwise the first.
   * @param {Element[]} parts
   * @param {number} scale
   */
  open(parts, scale) {
    if (!this.svg) return;
    this.isMoved = false;
    this.#centre(scale);
    this.y = Math.max(this.y, 0);
    this.#apply();
    const places = (parts.length ? parts : [...this.svg.querySelectorAll(".wb-card")].slice(0, 1)).map((part) =>
      this.place(part),
    );
    if (!places.length) return;
    /** @type {(low: (at: Place) => number, high: (at: Place) => number, room: number, otherwise: number) => number} */
    const middle = (low, high, room, otherwise) => {
      const [start, end] = [Math.min(...places.map(low)), Math.max(...places.map(high))];
      return end - start < room - 30 ? (start + end) / 2 : otherwise;
    };
    const [first] = places;
    const x = middle(
      (at) => at.x - at.width / 2,
      (at) => at.x + at.width / 2,
      this.width,
      first.x,
    );
    const y = middle(
      (at) => at.y,
      (at) => at.y + at.height,
      this.height,
      first.y + this.height * 0.3,
    );
    const slack = { x: this.width - this.size.width * scale, y: this.height - this.size.height * scale };
    if (slack.x < 0) this.x = clamp(this.x + this.width / 2 - x, slack.x, 0);
    if (slack.y < 0 && parts.length) this.y = clamp(this.y + this.height / 2 - y, slack.y - 16, 0);
    this.#apply();
  }

  fit() {
    for (const each of this.#linked()) {
      each.isMoved = true;
      each.#centre(Math.min(1.25, ...this.#linked().map((other) => other.#fittingScale())));
    }
  }

  /**
   * Move `part` to the middle, unless it is in plain sight.
   * @param {Element} part
   */
  bringIntoView(part) {
    const at = this.place(part);
    const height = Math.min(at.height, this.height / 2);
    const width = Math.min(at.width, this.width / 2);
    const isInside = at.x > width / 2 && at.x < this.width - width / 2 && at.y > 8 && at.y + height < this.height - 30;
    if (!isInside) this.shift(this.width / 2 - at.x, this.height * 0.45 - at.y - height / 2);
  }

  /** @type {(dx: number, dy: number) => void} */
  shift(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.#apply();
  }

  /** @type {(dx: number, dy: number) => void} */
  pan(dx, dy) {
    for (const each of this.#linked()) {
      each.isMoved = true;
      each.shift(dx, dy);
    }
  }

  /** @param {number} factor */
  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const ratio = clamp(this.scale * factor, SMALLEST, LARGEST) / this.scale;
    for (const each of this.#linked()) {
      each.isMoved = true;
      each.scale *= ratio;
      each.shift((x - each.x) * (1 - ratio), (y - each.y) * (1 - ratio));
    }
  }

  /** @returns {Viewport[]} */
  #linked() {
    return [this, this.partner].flatMap((each) => (each?.svg ? each : []));
  }

  #fittingScale() {
    return Math.min(this.width / this.size.width, (this.height - 16) / this.size.height);
  }

  /** @param {number} scale */
  #centre(scale) {
    this.scale = Math.max(scale, Number.EPSILON);
    this.x = (this.width - this.size.width * scale) / 2;
    this.y = (this.height - 16 - this.size.height * scale) / 2;
    this.#apply();
  }

  #apply() {
    if (this.svg)
      this.svg.style.transform = `translate(${Math.round(this.x)}px, ${Math.round(this.y)}px) scale(${this.scale})`;
  }

  /**
   * @param {PointerEvent} start
   * @param {(target: Element) => void} onclick
   */
  #drag(start, onclick) {
    if (start.button !== 0) return;
    let last = start;
    let isDragging = false;
    /** @param {PointerEvent} event */
    const move = (event) => {
      isDragging ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > DRAG_THRESHOLD;
      if (!isDragging) return;
      this.element.classList.add("wb-dragging");
      this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    const listening = new AbortController();
    /** @param {PointerEvent} event */
    const end = (event) => {
      listening.abort();
      this.element.classList.remove("wb-dragging");
      if (!isDragging && event.type === "pointerup" && start.target instanceof Element) onclick(start.target);
    };
    window.addEventListener("pointermove", move, { signal: listening.signal });
    window.addEventListener("pointerup", end, { signal: listening.signal });
    window.addEventListener("pointercancel", end, { signal: listening.signal });
  }

  /** @param {WheelEvent} event */
  #hasMore({ deltaX, deltaY }) {
    if (Math.abs(deltaX) > Math.abs(deltaY)) return true;
    return this.#linked().some(({ y, size, scale, height }) =>
      deltaY < 0 ? y < 0 : y + size.height * scale > height - 16,
    );
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    const lines = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
    if (event.ctrlKey || event.metaKey) {
      const frame = this.element.getBoundingClientRect();
      const factor = Math.exp(-clamp(event.deltaY * lines, -30, 30) / 120);
      this.zoom(factor, event.clientX - frame.left, event.clientY - frame.top);
    } else if (this.element.closest(".wb")?.contains(document.activeElement) && this.#hasMore(event)) {
      this.pan(-event.deltaX * lines, -event.deltaY * lines);
    } else {
      return; // Until the widget is clicked, and past the picture's ends, the wheel scrolls the notebook.
    }
    event.preventDefault();
  }
}

/** @type {(value: number, low: number, high: number) => number} */
function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
