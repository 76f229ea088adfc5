// The pass stepper. The HTML report runs it too, on a model that answers from stored data.
/** @import { Ui } from "./base.js" */
/** @import { Side } from "./stepper_state.js" */
import { defineWidget } from "./base.js";
import { button, el, icon, iconButton, select, tabs } from "./dom.js";
import { graphPane, linkPanes } from "./graph.js";
import { changeGroups, headline } from "./headline.js";
import { inspection } from "./inspector.js";
import { rail, railButton, splitName } from "./rail.js";
import { contextOf, groupIndex, live, Moves, railOf, SIDES, sideNames, stepOf } from "./stepper_state.js";
import { textDiff } from "./text_diff.js";
import { evidence } from "./verdict.js";

export default defineWidget((ui) => {
  const moves = new Moves(ui);
  const [before, after] = SIDES.map((side) => graphPane(ui, side, { heading: snapshotMenu(ui, side), colors: false }));
  linkPanes(before, after);
  after.element.append(el("p", { class: "wb-no-result" }, "This step produced no program."));
  const graphs = el("div", { class: "wb-graphs" }, before.element, after.element);
  const text = textDiff(ui);
  ui.watch("mode", (mode) => {
    graphs.hidden = before.colors.hidden = mode !== "graph";
    text.hidden = mode !== "text";
  });
  ui.watch("_step", () => ui.root.classList.toggle("wb-has-no-result", !stepOf(ui).hasResult));
  const sides = el("div", { class: "wb-sides" }, graphs, text, inspectorOfEither(ui));
  const main = el("div", { class: "wb-main" }, headline(ui, moves), changeGroups(ui, moves), sides, evidencePanel(ui));
  ui.root.classList.add("wb-stepper");
  ui.root.append(toolbar(ui, moves, before.colors), noticeBar(ui), el("div", { class: "wb-body" }, rail(ui), main));
  ui.keys({
    "]": () => moves.pass(1),
    "[": () => moves.pass(-1),
    n: () => moves.group(1),
    p: () => moves.group(-1),
    N: () => moves.withinGroup(1),
    P: () => moves.withinGroup(-1),
    b: moves.firstBad,
    t: () => ui.set("mode", ui.get("mode") === "graph" ? "text" : "graph"),
    "/": () => {
      ui.set("mode", "graph");
      (stepOf(ui).hasResult ? after : before).search.focus();
    },
  });
  requestAnimationFrame(() => ui.call("start_checking"));
});

/**
 * @param {Ui} ui
 * @param {Moves} moves
 * @param {HTMLElement} colors
 */
function toolbar(ui, moves, colors) {
  const passButtons = [
    iconButton("left", "Previous pass", () => moves.pass(-1), { key: "[" }),
    iconButton("right", "Next pass", () => moves.pass(1), { key: "]" }),
  ];
  const changeButtons = [
    iconButton("up", "Previous change", () => moves.group(-1), { key: "p" }),
    iconButton("down", "Next change", () => moves.group(1), { key: "n" }),
  ];
  const [passText, changeText] = [el("span", { class: "wb-count" }), el("span", { class: "wb-count" })];
  const update = () => {
    const step = stepOf(ui);
    const { span, groups } = step;
    const total = railOf(ui).filter((row) => row.step !== null).length;
    const which = span[1] - span[0] > 1 ? `Steps ${span[0] + 1}–${span[1]}` : `Step ${span[1]}`;
    passText.textContent = `${which} of ${total}`;
    const noun = groups.some((group) => group.changes.length > 1) ? "Group" : "Change";
    changeText.textContent = groups.length ? `${noun} ${groupIndex(step) + 1} of ${groups.length}` : "No changes";
    for (const [at, each] of passButtons.entries()) each.ariaDisabled = `${moves.neighbour(at || -1) === undefined}`;
    for (const each of changeButtons) each.ariaDisabled = `${!groups.length}`;
  };
  for (const name of ["_step", "_rail", "hide_unchanged"]) ui.watch(name, update);
  const views = live(
    ui,
    el("span", { class: "wb-group" }),
    ["mode", "_step"],
    () => ({ mode: ui.get("mode"), whole: stepOf(ui).whole }),
    ({ mode, whole }) => [
      tabs(Object.entries({ graph: "Graph", text: "Text" }), mode, (value) => ui.set("mode", value)),
      tabs(["Changes", "Whole"], whole ? "Whole" : "Changes", (value) =>
        ui.call("show_whole", { whole: value === "Whole" }),
      ),
    ],
  );
  return el(
    "div",
    { class: "wb-toolbar" },
    railButton(ui),
    el("span", { class: "wb-group" }, passButtons, passText),
    el("span", { class: "wb-group" }, changeButtons, changeText),
    button("First bad pass", moves.firstBad, { title: "Check the passes in order, and open the first bad one (b)" }),
    el("span", { class: "wb-spacer" }),
    colors,
    views,
  );
}

/** @param {Ui} ui */
function noticeBar(ui) {
  return live(
    ui,
    el("div", { class: "wb-notice wb-step-notice", role: "status" }),
    ["_context"],
    () => contextOf(ui),
    (context) => [
      context.level ? [button([icon("left"), "Back"], () => ui.call("go_back")), el("b", {}, context.level)] : null,
      context.notice ? el("span", { class: "wb-spacer" }, context.notice) : null,
      context.isReduced &&
        button("Save case", () => ui.call("save_case"), { primary: true, title: "The model, its inputs and repro.py" }),
    ],
  );
}

/**
 * The heading of a graph, which also chooses its snapshot, so that any two can be compared.
 * @param {Ui} ui
 * @param {Side} side
 */
function snapshotMenu(ui, side) {
  const read = () => ({
    span: stepOf(ui).span,
    heading: sideNames(ui)[SIDES.indexOf(side)],
    names: railOf(ui).flatMap((row) => (row.step === null ? [] : row.name)),
  });
  return live(ui, el("span", { class: "wb-snapshot" }), ["_step", "_rail"], read, ({ span, heading, names }) => {
    const [first, last] = span;
    const title = el("b", {}, heading);
    if (!contextOf(ui).isLive || names.length < 2) return title;
    /** @type {[number, string][]} */
    const snapshots = ["", ...names].map((name, at) => [at, at ? `${at} · ${splitName(name).rest}` : "the input"]);
    const menu =
      side === "before"
        ? select("Compare from", snapshots.slice(0, -1), first, (at) =>
            ui.call("compare", () => ({ first: at, last: Math.max(stepOf(ui).span[1], at + 1) })),
          )
        : select("Compare to", snapshots.slice(1), last, (at) =>
            ui.call("compare", () => ({ first: Math.min(stepOf(ui).span[0], at - 1), last: at })),
          );
    return [title, menu];
  });
}

/** @param {Ui} ui */
function inspectorOfEither(ui) {
  const panel = el("aside", { class: "wb-side wb-inspector", "aria-label": "Inspector" });
  const read = () => ({ pane: stepOf(ui).side, report: ui.get("_selections")[stepOf(ui).side]?.inspector });
  return live(ui, panel, ["_step", "_selections"], read, ({ pane, report }) => {
    if (!report) return null;
    const kind = stepOf(ui).backends.length ? report.kind : `${report.kind}, ${pane} the pass`;
    return inspection({ ...report, kind }, (id) => ui.call("select_in_pane", { pane, id }));
  });
}

/** @param {Ui} ui */
function evidencePanel(ui) {
  const panel = el("div", { class: "wb-evidence", "aria-label": "Evidence" });
  return live(
    ui,
    panel,
    ["_step"],
    () => stepOf(ui).verdict,
    (verdict) =>
      verdict?.isBad ? evidence(verdict, sideNames(ui), (index) => ui.call("go_to_culprit", { index })) : null,
  );
}
