// What Python tells the stepper, and the moves that follow from it. workbench/draw/steps/stepping.py makes it.
/** @import { Ui } from "./base.js" */
/** @import { Verdict } from "./verdict.js" */
import { fill } from "./dom.js";
import { verdictOf } from "./verdict.js";

/** @typedef {"before" | "after"} Side */
/**
 * @typedef {object} RailRow A step, a pass, or usually both.
 * @property {string} name
 * @property {number | null} step
 * @property {number | null} entry Its place in the pipeline.
 * @property {number} [key] Stays with a pass when it moves.
 * @property {boolean} isOn
 * @property {boolean} [isNoop]
 * @property {string | null} [verdict]
 * @property {string} [size]
 * @property {string} [time]
 */
/** @typedef {{title: string, kind: string | null, reason: string, changes: number[]}} ChangeGroup */
/**
 * @typedef {object} StepState
 * @property {string} name
 * @property {[number, number]} span The two snapshots.
 * @property {string[]} facts
 * @property {[string, number][]} rules
 * @property {Verdict | null} verdict
 * @property {number} change
 * @property {ChangeGroup[]} groups
 * @property {boolean} isNoop
 * @property {boolean} hasResult
 * @property {string[]} backends The reference and the suspect, if the step compares two backends.
 * @property {Side} side
 * @property {boolean} whole
 * @property {boolean} onDemand
 */
/**
 * @typedef {object} Context
 * @property {string} level What was opened from the trace, if anything.
 * @property {string} notice
 * @property {string[]} offered
 * @property {boolean} isLive
 * @property {boolean} [isReduced]
 * @property {boolean} [canReduce]
 * @property {boolean} [canSwap]
 * @property {boolean} [canOpenAccuracy]
 */

/** @type {Side[]} */
export const SIDES = ["before", "after"];

/** @type {(ui: Ui) => StepState} */
export const stepOf = (ui) => ui.get("_step");
/** @type {(ui: Ui) => RailRow[]} */
export const railOf = (ui) => ui.get("_rail");
/** @type {(ui: Ui) => Context} */
export const contextOf = (ui) => ui.get("_context");

/**
 * What the two sides are called.
 * @param {Ui} ui
 */
export function sideNames(ui) {
  const { backends } = stepOf(ui);
  return backends.length ? backends : ["Before", "After"];
}

/**
 * Whether a row is folded away. A bad step and the steps in sight never are.
 * @param {Ui} ui
 * @param {RailRow} row
 */
export function isCollapsed(ui, row) {
  const [first, last] = stepOf(ui).span;
  const isInSight = row.step === first || row.step === last - 1;
  return Boolean(ui.get("hide_unchanged") && row.isNoop && !verdictOf(row.verdict).isBad && !isInSight);
}

/**
 * The group that holds the change in sight, or -1.
 * @param {StepState} step
 */
export function groupIndex({ groups, change }) {
  return groups.findIndex((group) => group.changes.includes(change));
}

/** @param {number | undefined} index With none there is nowhere to go, and nothing is called. */
function withIndex(index) {
  return index === undefined ? undefined : { index };
}

/** Each move takes 1 or -1, and starts from wherever the moves before it have led. */
export class Moves {
  #ui;

  /** @param {Ui} ui */
  constructor(ui) {
    this.#ui = ui;
  }

  /** @param {number} direction */
  neighbour(direction) {
    const [first, last] = stepOf(this.#ui).span;
    const steps = railOf(this.#ui).flatMap((row) => (row.step === null || isCollapsed(this.#ui, row) ? [] : row.step));
    return direction > 0 ? steps.find((step) => step >= last) : steps.findLast((step) => step < first);
  }

  /** @param {number} direction */
  pass = (direction) => this.#ui.call("go_to", () => withIndex(this.neighbour(direction)));

  /** @param {number} direction */
  group = (direction) =>
    this.#goToChange((step) => step.groups.at((groupIndex(step) + direction) % step.groups.length)?.changes[0]);

  /** @param {number} direction */
  withinGroup = (direction) =>
    this.#goToChange((step) => {
      const changes = step.groups[groupIndex(step)]?.changes ?? [];
      return changes.at((changes.indexOf(step.change) + direction) % changes.length);
    });

  worstGroup = () => this.#goToChange((step) => step.groups[0]?.changes[0]);

  firstBad = () => this.#ui.call("go_to_first_bad");

  /** @param {(step: StepState) => number | undefined} choose */
  #goToChange(choose) {
    return this.#ui.call("go_to_change", () => withIndex(choose(stepOf(this.#ui))));
  }
}

/**
 * Redraw `element` when what `read` gives has changed, and not otherwise, so that no open menu is lost.
 * @template State
 * @param {Ui} ui
 * @param {HTMLElement} element
 * @param {string[]} traits
 * @param {() => State} read
 * @param {(state: State) => import("./dom.js").Child} draw
 */
export function live(ui, element, traits, read, draw) {
  let last = "";
  const update = () => {
    const state = read();
    if (JSON.stringify([state]) === last) return;
    last = JSON.stringify([state]);
    fill(element, draw(state));
    element.hidden = !element.firstChild;
  };
  for (const name of traits) ui.watch(name, update);
  return element;
}
