// @ts-nocheck
// The HTML report: the stepper on a model that answers from what workbench/draw/report.py stored.
import { button, el, fill } from "./dom.js";
import stepper from "./stepper.js";
import { verdictOf } from "./verdict.js";

const SIDES = ["before", "after"];
const NEEDS_KERNEL = "A report holds only these views. Open the trace in a notebook to fold and unfold.";

/** The part of anywidget's model that base.js uses. */
class StoredModel {
  #traits;
  #events = new EventTarget();

  constructor(traits, answer) {
    this.#traits = traits;
    this.answer = answer;
  }

  get(name) {
    return this.#traits[name];
  }

  set(name, value) {
    this.update({ [name]: value });
  }

  update(traits) {
    Object.assign(this.#traits, traits);
    for (const name of Object.keys(traits)) this.#events.dispatchEvent(new CustomEvent(`change:${name}`));
  }

  save_changes() {}

  on(event, listener) {
    this.#events.addEventListener(event, ({ detail }) => listener(detail));
  }

  send({ id, action, args }) {
    const detail = { reply: id, result: this.answer(action, args) };
    this.#events.dispatchEvent(new CustomEvent("msg:custom", { detail }));
  }
}

/** Where the reader is. Its public methods are the stepper's actions. */
class Reader {
  whole = false;
  side = "before";
  selected = {};
  notice = "";

  constructor(trace) {
    this.trace = trace;
    this.go_to({ index: trace.start });
  }

  get step() {
    return this.trace.steps[this.index];
  }

  get pictures() {
    return (
      (this.whole ? this.step.whole : null) ??
      this.step.pages[this.step.stops[this.change]?.page] ??
      this.step.whole ??
      {}
    );
  }

  traits() {
    const current = this.step.stops[this.change]?.current;
    const selection = (side) => {
      const id = this.selected[side];
      return [side, { id, inspector: this.step.nodes[side][id]?.inspector, current: current?.[side] ?? [] }];
    };
    return {
      _pictures: this.pictures,
      _selections: Object.fromEntries(SIDES.map(selection)),
      _step: { ...this.step.state, change: this.change, side: this.side, whole: this.whole },
      _text: this.step.text,
      _context: { level: "", notice: this.notice || this.trace.notes.join(" "), offered: [], isLive: false },
    };
  }

  go_to({ index }) {
    // One step's after is the next one's before, with the same ids, so a selection carries over.
    const [from, to] = index > this.index ? ["after", "before"] : ["before", "after"];
    const followed = Math.abs(index - this.index) === 1 && /^[ng]\d/.test(this.selected[from]) && this.selected[from];
    this.index = index;
    this.change = this.step.state.change;
    this.select_in_pane({ pane: to, id: this.step.nodes[to][followed] ? followed : null });
  }

  go_to_first_bad() {
    const bad = this.trace.rail.find((row) => verdictOf(row.verdict).isBad);
    this.selected = {};
    if (bad) this.go_to({ index: bad.step });
    else this.notice = "No pass is bad.";
  }

  go_to_change({ index }) {
    const stored = Object.keys(this.step.stops).map(Number);
    if (!stored.length) return;
    this.change = stored.at((stored.indexOf(this.change) + Math.sign(index - this.change)) % stored.length);
    this.selected = {};
    if (stored.length < this.step.state.changes)
      this.notice = `This report draws ${stored.length} of these changes; the text has more.`;
  }

  go_to_culprit({ index }) {
    this.change = this.step.state.change;
    this.select_in_pane({ pane: "before", id: this.step.culprits[index] });
  }

  show_whole({ whole }) {
    this.whole = whole;
  }

  select_in_pane({ pane, id }) {
    const own = id?.split(".")[0];
    const other = SIDES.find((side) => side !== pane);
    const node = this.step.nodes[pane][own];
    const draws = (pictures) => pictures?.[pane]?.svg.includes(`data-id="${own}"`);
    if (node && !draws(this.pictures)) {
      const stop = Object.entries(this.step.stops).find(([, { page }]) => draws(this.step.pages[page]));
      this.whole = !stop;
      if (stop) this.change = Number(stop[0]);
    }
    this.side = pane;
    this.selected = { [pane]: own, [other]: node?.twin.find((twin) => this.step.nodes[other][twin]) };
  }

  search_pane({ pane, text }) {
    const words = text.toLowerCase().split(/\s+/);
    const hits = Object.entries(this.step.nodes[pane])
      .map(([id, { inspector }]) => {
        const detail = inspector.sections[0].rows.slice(0, 2).map((row) => row.value);
        return { id, title: inspector.title, detail: detail.reverse().join("  ") };
      })
      .filter((hit) => words.every((word) => `${hit.title} ${hit.detail}`.toLowerCase().includes(word)));
    return { hits: hits.slice(0, 50), count: hits.length };
  }

  compare({ last }) {
    this.go_to({ index: last - 1 });
  }

  start_checking() {}
}

function themeButton() {
  const apply = (isLight) => (document.body.dataset.jpThemeLight = isLight);
  apply(!matchMedia("(prefers-color-scheme: dark)").matches);
  return button("Light / dark", () => apply(document.body.dataset.jpThemeLight !== "true"));
}

const trace = JSON.parse(document.getElementById("trace").textContent);
// A repeat has only its state.
for (const [at, step] of trace.steps.entries()) trace.steps[at] = { ...trace.steps[at - 1], ...step };
const reader = new Reader(trace);
const settings = { error: "", busy: "", height: 600, mode: "graph", hide_unchanged: trace.rail.length > 12 };
const model = new StoredModel({ ...settings, _rail: trace.rail, ...reader.traits() }, (action, args) => {
  reader.notice = action in reader ? "" : NEEDS_KERNEL;
  const result = reader[action]?.(args);
  model.update(reader.traits());
  return result;
});
const host = fill(document.getElementById("report"), el("header", {}, el("h1", {}, trace.name), themeButton()));
stepper.render({ model, el: host });
host.querySelector(".wb").focus();
