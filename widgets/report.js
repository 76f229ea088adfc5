// The HTML report: the stepper on a model that answers from what workbench/draw/steps/report.py stored.
/** @import { Picture } from "./graph.js" */
/** @import { Report } from "./inspector.js" */
/** @import { RailRow, Side, StepState } from "./stepper_state.js" */
import stepper from "./stepper.js";
import { SIDES } from "./stepper_state.js";
import { StoredModel, showPage, storedData } from "./stored.js";
import { verdictOf } from "./verdict.js";

/** @typedef {Partial<Record<Side, Picture>>} Pictures */
/**
 * @typedef {object} StoredStep
 * @property {StepState} state
 * @property {Pictures[]} pages
 * @property {Pictures | null} whole
 * @property {object} text
 * @property {Record<number, {page: number, current: Record<Side, string[]>}>} stops The changes that are drawn.
 * @property {Record<Side, Record<string, {inspector: Report, item: string, twin: string[]}>>} nodes Those drawn.
 * @property {(string | null)[]} culprits
 * @property {Record<Side, number>} index Which of the trace's `indexes` lists the nodes of a side.
 * @property {Record<Side, string[]>} holders For each node, the card that holds it in the whole picture.
 */
/**
 * @typedef {object} StoredTrace
 * @property {string} name
 * @property {string[]} notes
 * @property {number} start
 * @property {RailRow[]} rail
 * @property {StoredStep[]} steps
 * @property {[id: string, title: string, detail: string, words: string][][]} indexes
 */

const MOST_HITS = 50;
const NEEDS_KERNEL = "A report cannot fold or unfold. Open the trace in a notebook for that.";

/** Where the reader is. Its public methods are the stepper's actions. */
class Reader {
  index = 0;
  change = 0;
  whole = false;
  /** @type {Side} */
  side = "before";
  /** @type {Partial<Record<Side, string>>} */
  selected = {};
  notice = "";

  /** @param {StoredTrace} trace */
  constructor(trace) {
    this.trace = trace;
    this.go_to({ index: trace.start });
  }

  get step() {
    return this.trace.steps[this.index];
  }

  get pictures() {
    const { whole, pages, stops } = this.step;
    return (this.whole ? whole : null) ?? pages[stops[this.change]?.page] ?? whole ?? {};
  }

  traits() {
    return {
      _pictures: this.pictures,
      _selections: Object.fromEntries(SIDES.map((side) => [side, this.#selection(side)])),
      _step: { ...this.step.state, change: this.change, side: this.side, whole: this.whole },
      _text: this.step.text,
      _context: { level: "", notice: this.notice || this.trace.notes.join(" "), offered: [], isLive: false },
    };
  }

  /** @param {{index: number}} args */
  go_to({ index }) {
    // One step's after is the next one's before, with the same ids, so a selection carries over.
    const [from, to] = index > this.index ? SIDES.toReversed() : SIDES;
    const id = Math.abs(index - this.index) === 1 ? this.selected[from] : undefined;
    this.index = index;
    this.change = this.step.state.change;
    this.select_in_pane({ pane: to, id: id && /^[ng]\d/.test(id) && this.step.nodes[to][id] ? id : null });
  }

  go_to_first_bad() {
    const bad = this.trace.rail.findIndex((row) => verdictOf(row.verdict).isBad);
    const unchecked = this.trace.rail.filter((row) => row.verdict === "unchecked").length;
    this.selected = {};
    if (bad >= 0) this.go_to({ index: bad });
    else this.notice = `No pass is bad${unchecked ? `, but ${unchecked} could not be checked` : ""}.`;
  }

  /** @param {{index: number}} args */
  go_to_change({ index }) {
    this.change = index;
    this.selected = {};
    if (this.step.state.groups.length && !this.step.stops[index])
      this.notice = "This report has no graph of this change. See it under Text.";
  }

  /** @param {{index: number}} args */
  go_to_culprit({ index }) {
    this.change = this.step.state.change;
    this.select_in_pane({ pane: "before", id: this.step.culprits[index] });
  }

  /** @param {{whole: boolean}} args */
  show_whole({ whole }) {
    this.whole = whole;
  }

  /** @param {{pane: Side, id: string | null}} args */
  select_in_pane({ pane, id }) {
    const { nodes, stops, pages } = this.step;
    const own = id?.split(".")[0];
    const other = pane === "before" ? "after" : "before";
    const drawn = own && (nodes[pane][own] ? own : this.#cardOf(pane, own));
    /** @param {Pictures} pictures */
    const draws = (pictures) => pictures[pane]?.svg?.includes(`data-id="${drawn}"`);
    if (own && !draws(this.pictures)) {
      const stop = Object.entries(stops).find(([, { page }]) => draws(pages[page]));
      this.whole = !stop;
      if (stop) this.change = Number(stop[0]);
    }
    if (own && !nodes[pane][drawn ?? ""]?.twin.length && drawn !== own)
      this.notice = "This report draws that node only as a part of the selected card.";
    this.side = pane;
    this.selected = { [pane]: own, [other]: nodes[pane][drawn ?? ""]?.twin.find((twin) => nodes[other][twin]) };
  }

  /** @param {{pane: Side, text: string}} args */
  search_pane({ pane, text }) {
    const words = text.toLowerCase().split(/\s+/);
    const found = this.#nodesOf(pane).filter(([, , , known]) => words.every((word) => known.includes(word)));
    return {
      hits: found.slice(0, MOST_HITS).map(([id, title, detail]) => ({ id, title, detail })),
      count: found.length,
    };
  }

  /** @param {{last: number}} args */
  compare({ last }) {
    this.go_to({ index: last - 1 });
  }

  start_checking() {}

  /** @param {Side} side */
  #nodesOf(side) {
    return this.trace.indexes[this.step.index[side]];
  }

  /**
   * For a node with no card of its own: the group that it leads, or else what holds it in the whole picture.
   * @param {Side} side
   * @param {string} id
   */
  #cardOf(side, id) {
    const led = Object.entries(this.step.nodes[side]).find(([key, { item }]) => item === id && /^g\d/.test(key));
    return led?.[0] ?? this.step.holders[side][Number(id.slice(1))];
  }

  /** @param {Side} side */
  #selection(side) {
    const id = this.selected[side];
    const current = this.step.stops[this.change]?.current[side] ?? [];
    if (!id) return { current };
    if (this.step.nodes[side][id]) return { id, current, ...this.step.nodes[side][id] };
    const card = this.#cardOf(side, id);
    if (this.step.nodes[side][card]?.item === id && /^g\d/.test(card))
      return { id: card, current, ...this.step.nodes[side][card] };
    const [, title, detail] = this.#nodesOf(side)[Number(id.slice(1))];
    return { id: card, item: id, current, inspector: { title, kind: "node", doc: detail, sections: [] } };
  }
}

/** @type {StoredTrace} */
const trace = storedData();
// A repeat has only its state.
for (const [at, step] of trace.steps.entries()) trace.steps[at] = { ...trace.steps[at - 1], ...step };
const reader = new Reader(trace);
const settings = { error: "", busy: "", height: 600, mode: "graph", hide_unchanged: trace.rail.length > 12 };
const model = new StoredModel({ ...settings, _rail: trace.rail, ...reader.traits() }, (action, args) => {
  reader.notice = action in reader ? "" : NEEDS_KERNEL;
  const result = Reflect.get(reader, action)?.call(reader, args);
  model.update(reader.traits());
  return result;
});
showPage(trace.name, stepper, model);
