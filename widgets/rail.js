// The list of passes, with each one's verdict, size and time, and the controls that edit the pipeline.
/** @import { Ui } from "./base.js" */
/** @import { RailRow } from "./stepper_state.js" */
import { button, download, el, fill, iconButton, menu } from "./dom.js";
import { contextOf, isCollapsed, live, railOf, stepOf } from "./stepper_state.js";
import { verdictOf } from "./verdict.js";

/**
 * An outside optimiser's steps are named `tool.step`.
 * @param {string} name
 */
export function splitName(name) {
  const [, tool, rest] = name.match(/^(\w+)\.([^→]+)$/) ?? [name, "", name];
  return { tool, rest };
}

/**
 * Stands in for the rail in a narrow widget, and opens it over the graphs.
 * @param {Ui} ui
 */
export function railButton(ui) {
  const element = button("", () => showRail(ui, !ui.root.classList.contains("wb-rail-open")), {
    class: "wb-rail-button",
  });
  ui.watch("_rail", () => fill(element, `Passes: ${tallyText(ui)}`));
  return element;
}

/** @type {(ui: Ui, isOpen: boolean) => void} */
function showRail(ui, isOpen) {
  ui.root.classList.toggle("wb-rail-open", isOpen);
  ui.root.querySelector(".wb-rail-button")?.setAttribute("aria-expanded", `${isOpen}`);
}

/** @param {Ui} ui */
export function rail(ui) {
  const list = el("div", { class: "wb-passes", role: "list", "aria-label": "Passes" });
  const tally = el("span", { class: "wb-tally" });
  const hide = el("input", { type: "checkbox" });
  const hidden = el("span");
  /** @type {Set<number | null>} */
  const unfolded = new Set();
  /** @type {Map<string, HTMLElement>} Rows by their contents, so that a verdict's arrival replaces only its own. */
  let made = new Map();
  let scrolledTo = "";

  function draw() {
    const earlier = made;
    made = new Map();
    /** @type {(parts: unknown[], make: () => HTMLElement) => void} */
    const add = (parts, make) => made.set(JSON.stringify(parts), earlier.get(JSON.stringify(parts)) ?? make());
    const [all, { span }] = [railOf(ui), stepOf(ui)];
    const runs = runsOf(all, (row) => isCollapsed(ui, row) && !unfolded.has(row.step));
    const entries = all.flatMap((row) => row.entry ?? []);
    let lastTool = "";
    for (const run of runs) {
      const row = Array.isArray(run) ? run[0] : run;
      const { tool } = splitName(row.name);
      if (tool !== lastTool) add([tool, made.size], () => el("div", { class: "wb-tool" }, tool || "workbench"));
      lastTool = tool;
      const isCurrent = row.step !== null && row.step >= span[0] && row.step < span[1];
      const isLast = row.entry === entries.at(-1);
      if (Array.isArray(run)) add([run.map((each) => [each.step, each.name])], () => foldedRows(run, unfold));
      else add([row, isCurrent, isLast], () => passRow(ui, row, isCurrent, isLast));
    }
    const elements = [...made.values()];
    if (list.children.length !== elements.length) fill(list, elements);
    else for (const [at, each] of elements.entries()) replace(list.children[at], each);
    hide.checked = ui.get("hide_unchanged");
    hidden.textContent = `Hide unchanged (${all.filter((row) => row.isNoop).length})`;
    tally.textContent = tallyText(ui);
    scrollToCurrent();
  }

  function scrollToCurrent() {
    const current = list.querySelector("[aria-current=true]");
    if (!(current instanceof HTMLElement) || scrolledTo === String(stepOf(ui).span) || !list.clientHeight) return;
    const top = current.offsetTop - list.offsetTop;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + 2 * current.offsetHeight - list.clientHeight), top);
    scrolledTo = String(stepOf(ui).span);
  }

  /** @param {RailRow[]} rows */
  function unfold(rows) {
    for (const row of rows) unfolded.add(row.step);
    draw();
  }

  /** @type {(old: Element, element: Element) => void} */
  function replace(old, element) {
    if (old === element) return;
    if (old.contains(document.activeElement)) ui.root.focus({ preventScroll: true });
    old.replaceWith(element);
  }

  hide.addEventListener("change", () => {
    unfolded.clear();
    ui.set("hide_unchanged", hide.checked);
  });
  for (const name of ["_rail", "_step", "hide_unchanged"]) ui.watch(name, draw);
  const resizing = new ResizeObserver(scrollToCurrent);
  resizing.observe(list);
  ui.onDispose(() => resizing.disconnect());
  const header = el("header", {}, el("b", {}, "Passes"), tally);
  const footer = el(
    "footer",
    {},
    el("label", {}, hide, hidden),
    adder(ui),
    contextOf(ui).isLive && saveReportButton(ui),
  );
  return el("nav", { class: "wb-rail" }, header, list, footer);
}

/** @param {Ui} ui */
function saveReportButton(ui) {
  const save = async () => {
    const html = await ui.call("report");
    if (html) download("report.html", new Blob([html], { type: "text/html" }));
  };
  return button("Save report", save, { title: "One HTML file that steps through this trace with no kernel" });
}

/**
 * The rows, with each run of one tool's folded rows as an array.
 * @param {RailRow[]} rows
 * @param {(row: RailRow) => boolean} isFolded
 */
function runsOf(rows, isFolded) {
  /** @type {(RailRow | RailRow[])[]} */
  const runs = [];
  for (const row of rows) {
    const last = runs.at(-1);
    if (!isFolded(row)) runs.push(row);
    else if (Array.isArray(last) && splitName(last[0].name).tool === splitName(row.name).tool) last.push(row);
    else runs.push([row]);
  }
  return runs;
}

/** @type {(rows: RailRow[], unfold: (rows: RailRow[]) => void) => HTMLElement} */
function foldedRows(rows, unfold) {
  const title = rows.map((row) => splitName(row.name).rest).join("\n");
  const words = `${rows.length} step${rows.length > 1 ? "s" : ""} with no change`;
  const onclick = () => unfold(rows);
  const sign = el("i", { "aria-hidden": true }, "⋯");
  return el("button", { type: "button", class: "wb-folded-passes", title, onclick }, sign, el("span", {}, words));
}

/** @param {Ui} ui */
function adder(ui) {
  /** @param {string} name */
  const add = (name) =>
    ui.call("add_pass", () => {
      const entry = railOf(ui).find((row) => row.step === stepOf(ui).span[1] - 1)?.entry ?? null;
      return { new: name, index: entry === null ? null : entry + 1 };
    });
  const read = () => contextOf(ui).offered;
  return live(ui, el("div"), ["_context"], read, (names) => names.length > 0 && menu("Add a pass", names, add));
}

/** @param {Ui} ui */
function tallyText(ui) {
  const kinds = railOf(ui).flatMap((row) => (row.step === null ? [] : [row.verdict]));
  const checked = kinds.filter(Boolean).length;
  const bad = kinds.filter((kind) => verdictOf(kind).isBad).length;
  const unchecked = kinds.filter((kind) => kind === "unchecked").length;
  if (checked < kinds.length)
    return stepOf(ui).onDemand
      ? `${checked} of ${kinds.length} checked`
      : `checking ${checked + 1} of ${kinds.length}…`;
  return [bad && `${bad} bad`, unchecked && `${unchecked} unchecked`].filter(Boolean).join(", ") || "none bad";
}

/**
 * @param {Ui} ui
 * @param {RailRow} row
 * @param {boolean} isCurrent
 * @param {boolean} isLast
 */
function passRow(ui, row, isCurrent, isLast) {
  const { step } = row;
  const unrun = { sign: "–", tone: "muted", word: row.isOn ? "not run" : "off", isBad: false };
  const verdict = step === null ? unrun : verdictOf(row.verdict);
  const isIdle = row.isNoop && !verdict.isBad;
  /** @param {MouseEvent} event */
  const choose = (event) => {
    if (step === null) return;
    const [first] = stepOf(ui).span;
    if (event.shiftKey) ui.call("compare", { first: Math.min(first, step), last: Math.max(first, step) + 1 });
    else ui.call("go_to", { index: step });
    showRail(ui, false);
  };
  const details = el(
    "small",
    {},
    el("span", { class: `wb-ink-${isIdle ? "muted" : verdict.tone}` }, isIdle ? "no change" : verdict.word),
    el("span", {}, row.size),
    el("span", {}, row.time),
  );
  const title =
    step === null ? row.name : `Step ${step + 1}: ${row.name}\nShift-click to compare across several passes`;
  const main = el(
    "button",
    { type: "button", class: "wb-pass-name", title, disabled: step === null, onclick: choose },
    el("i", { class: `wb-sign wb-ink-${isIdle ? "muted" : verdict.tone}`, "aria-hidden": true }, verdict.sign),
    el("span", {}, el("b", {}, splitName(row.name).rest), details),
  );
  /** @type {(icon: "up" | "down", disabled: boolean) => HTMLElement} */
  const move = (icon, disabled) =>
    iconButton(icon, `Move ${row.name} ${icon}`, () => ui.call("move_pass", () => moveOf(ui, row, icon)), { disabled });
  const tick = el("input", {
    type: "checkbox",
    checked: row.isOn,
    "aria-label": `Run ${row.name}`,
    title: "Run this pass",
  });
  tick.addEventListener("change", async () => {
    const on = tick.checked;
    await ui.call("switch_pass", () => ({ index: entryOf(ui, row), on }));
    tick.checked = row.isOn; // This row is still here only if that was refused.
  });
  const edits = row.entry !== null && [
    el("span", { class: "wb-movers" }, move("up", row.entry === 0), move("down", isLast)),
    tick,
  ];
  const classes = `wb-pass ${isIdle || step === null ? "wb-idle" : ""} ${row.isOn ? "" : "wb-off"}`;
  return el(
    "div",
    { class: classes, role: "listitem", "aria-current": isCurrent, "data-verdict": row.verdict },
    main,
    edits,
  );
}

/**
 * Where a row's pass is in the pipeline by now: an earlier click may have moved it.
 * @param {Ui} ui
 * @param {RailRow} row
 */
function entryOf(ui, row) {
  return railOf(ui).find((each) => each.key === row.key)?.entry ?? row.entry ?? 0;
}

/**
 * The arguments that move a pass past its next neighbour in sight, or else to the end.
 * @param {Ui} ui
 * @param {RailRow} row
 * @param {"up" | "down"} way
 */
function moveOf(ui, row, way) {
  const index = entryOf(ui, row);
  const rows = railOf(ui).filter(({ entry }) => entry !== null && (way === "up" ? entry < index : entry > index));
  if (way === "up") rows.reverse();
  const neighbour = rows.find((each) => !isCollapsed(ui, each)) ?? rows.at(-1);
  return neighbour && { index, to: neighbour.entry };
}
