// @ts-nocheck
// The pass stepper. The HTML report runs it too, on a model that answers from stored data.
import { defineWidget } from "./base.js";
import { button, download, el, fill, icon, iconButton, select, tabs } from "./dom.js";
import { graphPane, linkPanes } from "./graph.js";
import { inspection } from "./inspector.js";
import { rail, shownRows, splitName } from "./rail.js";
import { textDiff } from "./text_diff.js";
import { evidence, verdictChip } from "./verdict.js";

export default defineWidget((ui) => {
  const moves = movesOf(ui);
  const [before, after] = ["before", "after"].map((side) =>
    graphPane(ui, side, { heading: snapshotMenu(ui, side), colors: false }),
  );
  linkPanes(before, after);
  const graphs = el("div", { class: "wb-graphs" }, before.element, after.element);
  const text = textDiff(ui);
  ui.watch("mode", (mode) => {
    graphs.hidden = mode !== "graph";
    text.hidden = mode !== "text";
    before.colors.hidden = graphs.hidden;
  });
  const sides = el("div", { class: "wb-sides" }, graphs, text, inspectorOfEither(ui));
  const main = el("div", { class: "wb-main" }, headline(ui), sides, evidencePanel(ui));
  ui.root.classList.add("wb-stepper");
  ui.root.append(toolbar(ui, moves, before.colors), noticeBar(ui), el("div", { class: "wb-body" }, rail(ui), main));
  ui.keys({
    "]": () => moves.pass(1),
    "[": () => moves.pass(-1),
    n: () => moves.change(1),
    p: () => moves.change(-1),
    b: moves.firstBad,
    t: () => ui.set("mode", ui.get("mode") === "graph" ? "text" : "graph"),
    "/": after.search.focus,
  });
  requestAnimationFrame(() => ui.call("start_checking"));
});

function movesOf(ui) {
  const neighbour = (direction) => {
    const [first, last] = ui.get("_step").span;
    const steps = shownRows(ui)
      .map((row) => row.step)
      .filter((step) => step !== null);
    return direction > 0 ? steps.find((step) => step >= last) : steps.findLast((step) => step < first);
  };
  return {
    neighbour,
    pass: (direction) => neighbour(direction) !== undefined && ui.call("go_to", { index: neighbour(direction) }),
    change: (direction) => ui.call("go_to_change", { index: ui.get("_step").change + direction }),
    firstBad: () => ui.call("go_to_first_bad"),
  };
}

/** Redraw `element` when what `read` gives has changed, and not otherwise, so that no click or open menu is lost. */
function live(ui, element, traits, read, draw) {
  let last;
  const update = () => {
    const state = read();
    if (JSON.stringify(state) === last) return;
    last = JSON.stringify(state);
    fill(element, draw(state));
    element.hidden = !element.firstChild;
  };
  for (const name of traits) ui.watch(name, update);
  return element;
}

function saveReportButton(ui) {
  const save = async () => {
    const html = await ui.call("report");
    if (html) download("report.html", new Blob([html], { type: "text/html" }));
  };
  return button("Save report", save, { title: "One HTML file that steps through this trace with no kernel" });
}

function toolbar(ui, moves, colors) {
  const stepButtons = (what, icons, keys, move) => [
    iconButton(icons[0], `Previous ${what}`, () => move(-1), { key: keys[0] }),
    iconButton(icons[1], `Next ${what}`, () => move(1), { key: keys[1] }),
  ];
  const passButtons = stepButtons("pass", ["left", "right"], "[]", moves.pass);
  const changeButtons = stepButtons("change", ["up", "down"], "pn", moves.change);
  const [passText, changeText] = [el("span", { class: "wb-count" }), el("span", { class: "wb-count" })];
  const update = () => {
    const { span, change, changes } = ui.get("_step");
    const total = ui.get("_rail").filter((row) => row.step !== null).length;
    const which = span[1] - span[0] > 1 ? `Steps ${span[0] + 1}–${span[1]}` : `Step ${span[1]}`;
    passText.textContent = `${which} of ${total}`;
    changeText.textContent = changes ? `Change ${change + 1} of ${changes.toLocaleString()}` : "No changes";
    passButtons.forEach((each, at) => {
      each.setAttribute("aria-disabled", moves.neighbour(at ? 1 : -1) === undefined);
    });
    changeButtons.forEach((each) => {
      each.setAttribute("aria-disabled", !changes);
    });
  };
  for (const name of ["_step", "_rail", "hide_unchanged"]) ui.watch(name, update);
  const views = live(
    ui,
    el("span", { class: "wb-group" }),
    ["mode", "_step"],
    () => [ui.get("mode"), ui.get("_step").whole],
    ([mode, whole]) => [
      tabs(
        [
          ["graph", "Graph"],
          ["text", "Text"],
        ],
        mode,
        (value) => ui.set("mode", value),
      ),
      tabs(
        [
          [false, "Changes"],
          [true, "Whole"],
        ],
        whole,
        (value) => ui.call("show_whole", { whole: value }),
      ),
    ],
  );
  return el(
    "div",
    { class: "wb-toolbar" },
    el("span", { class: "wb-group" }, passButtons, passText),
    el("span", { class: "wb-group" }, changeButtons, changeText),
    button("First bad pass", moves.firstBad, { title: "Check the passes in order, and open the first bad one (b)" }),
    el("span", { class: "wb-group wb-views" }, colors, views, ui.get("_context").isLive && saveReportButton(ui)),
  );
}

function noticeBar(ui) {
  return live(
    ui,
    el("div", { class: "wb-notice", role: "status" }),
    ["_context"],
    () => ui.get("_context"),
    (context) => [
      context.level ? [button([icon("left"), "Back"], () => ui.call("go_back")), el("b", {}, context.level)] : null,
      context.notice ? el("span", { class: "wb-spacer" }, context.notice) : null,
      context.isReduced &&
        button("Save case", () => ui.call("save_case"), { primary: true, title: "The model, its inputs and repro.py" }),
    ],
  );
}

function headline(ui) {
  const read = () => {
    const { name, verdict, facts, rules, isNoop, onDemand } = ui.get("_step");
    const { isLive, canReduce } = ui.get("_context");
    return { name, verdict, facts, rules, isNoop, isLive, canReduce, isRewrite: onDemand };
  };
  return live(ui, el("header", { class: "wb-headline" }), ["_step", "_context"], read, (step) => {
    const { verdict } = step;
    const rules = step.isRewrite ? [] : step.rules;
    const actions = step.isLive && [
      rules.length > 0 && button("Step through rewrites", () => ui.call("open_rewrites")),
      !step.isNoop && button("Time it", () => ui.call("measure"), { title: "Run before and after on the VM" }),
      verdict?.isBad &&
        step.canReduce &&
        button("Reduce", () => ui.call("reduce"), { primary: true, title: "Shrink to the smallest case that fails" }),
    ];
    const rule = ([name, count]) =>
      el("span", { class: "wb-rule" }, "rule ", el("code", {}, name), count > 1 && ` ×${count}`);
    return [
      el("div", {}, el("h3", {}, step.name), verdictChip(verdict?.kind), el("span", { class: "wb-spacer" }), actions),
      el(
        "p",
        { class: "wb-reason" },
        verdict?.reason,
        verdict?.notes.map((note) => el("span", { class: "wb-muted" }, ` Note: ${note}`)),
      ),
      el(
        "p",
        { class: "wb-step-facts" },
        rules.map(rule),
        step.facts.map((fact) => el("span", {}, fact)),
      ),
    ];
  });
}

/** The heading of a graph, which also chooses its snapshot, so that any two can be compared. */
function snapshotMenu(ui, side) {
  const read = () => [
    ui.get("_step").span,
    ui
      .get("_rail")
      .filter((row) => row.step !== null)
      .map((row) => row.name),
  ];
  return live(ui, el("span", { class: "wb-snapshot" }), ["_step", "_rail"], read, ([[first, last], names]) => {
    const title = el("b", {}, side === "before" ? "Before" : "After");
    if (!ui.get("_context").isLive) return title;
    const snapshots = [[0, "the input"], ...names.map((name, at) => [at + 1, `${at + 1} · ${splitName(name).rest}`])];
    const menu =
      side === "before"
        ? select("Compare from", snapshots.slice(0, -1), first, (at) =>
            ui.call("compare", { first: at, last: Math.max(last, at + 1) }),
          )
        : select("Compare to", snapshots.slice(1), last, (at) =>
            ui.call("compare", { first: Math.min(first, at - 1), last: at }),
          );
    return [title, menu];
  });
}

function inspectorOfEither(ui) {
  const panel = el("aside", { class: "wb-side wb-inspector", "aria-label": "Inspector" });
  const read = () => [ui.get("_step").side, ui.get("_selections")[ui.get("_step").side]?.inspector];
  return live(ui, panel, ["_step", "_selections"], read, ([pane, report]) => {
    const choose = (id) => ui.call("select_in_pane", { pane, id });
    return report && inspection({ ...report, kind: `${report.kind}, ${pane} the pass` }, choose);
  });
}

function evidencePanel(ui) {
  const panel = el("div", { class: "wb-evidence", "aria-label": "Evidence" });
  return live(
    ui,
    panel,
    ["_step"],
    () => ui.get("_step").verdict,
    (verdict) => (verdict?.isBad ? evidence(verdict, (index) => ui.call("go_to_culprit", { index })) : null),
  );
}
