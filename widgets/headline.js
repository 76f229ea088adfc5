// What stands over a step's two programs: its name, verdict and sizes, and its groups of identical changes.
/** @import { Ui } from "./base.js" */
/** @import { ChangeGroup, Moves } from "./stepper_state.js" */
/** @import { Verdict } from "./verdict.js" */
import { button, el, iconButton } from "./dom.js";
import { contextOf, groupIndex, live, stepOf } from "./stepper_state.js";
import { verdictChip, verdictOf } from "./verdict.js";

/**
 * @param {Ui} ui
 * @param {Moves} moves
 */
export function headline(ui, moves) {
  const read = () => {
    const { name, verdict, facts, rules, isNoop, hasResult, onDemand, backends } = stepOf(ui);
    const { isLive, canReduce, canSwap, canOpenAccuracy } = contextOf(ui);
    // Time it runs both sides on the VM, which would say nothing of two backends.
    const canTime = !isNoop && hasResult && verdict?.kind !== "invalid" && !backends.length;
    return { name, verdict, facts, rules: onDemand ? [] : rules, canTime, isLive, canReduce, canSwap, canOpenAccuracy };
  };
  return live(ui, el("header", { class: "wb-headline" }), ["_step", "_context"], read, (step) => {
    const { verdict, rules } = step;
    const actions = step.isLive && [
      step.canSwap && button("Swap", () => ui.call("swap"), { title: "Compare the two programs the other way round" }),
      rules.length > 0 && button("Step through rewrites", () => ui.call("open_rewrites")),
      step.canOpenAccuracy &&
        button("Accuracy", () => ui.call("open_accuracy"), {
          primary: true,
          title: "Find the nodes that lose accuracy",
        }),
      step.canTime && button("Time it", () => ui.call("measure"), { title: "Time both programs on the VM" }),
      verdict?.isBad &&
        step.canReduce &&
        button("Reduce", () => ui.call("reduce"), { primary: true, title: "Shrink to the smallest case that fails" }),
    ];
    const name = el("h3", { title: step.name }, step.name);
    return [
      el("div", {}, name, verdictChip(verdict?.kind), el("span", { class: "wb-group wb-actions" }, actions)),
      el(
        "p",
        { class: "wb-reason" },
        verdict?.reason,
        verdict?.notes.map((note) => el("span", { class: "wb-muted" }, ` Note: ${note}`)),
      ),
      el(
        "p",
        { class: "wb-step-facts", title: step.facts.join("\n") },
        verdict && regionTally(verdict, moves),
        rules.map(([rule, count]) =>
          el("span", { class: "wb-rule" }, "rule ", el("code", {}, rule), count > 1 && ` ×${count}`),
        ),
        step.facts.map((fact) => el("span", {}, fact)),
      ),
    ];
  });
}

/**
 * "41 of 42 regions proved". A click goes to a region that is not.
 * @param {Verdict} verdict
 * @param {Moves} moves
 */
function regionTally({ regions, provedRegions, reason }, moves) {
  if (!regions) return null;
  const text = `${provedRegions.toLocaleString()} of ${regions.toLocaleString()} region${regions > 1 ? "s" : ""} proved`;
  if (provedRegions === regions) return !reason.includes(text) && el("span", { class: "wb-ink-green" }, text);
  const title = "Go to a region that is not proved";
  return el("button", { type: "button", class: "wb-proved-regions wb-link", title, onclick: moves.worstGroup }, text);
}

/**
 * A chip for each group, and under them why the one in sight has its verdict.
 * @param {Ui} ui
 * @param {Moves} moves
 */
export function changeGroups(ui, moves) {
  const list = el("div", { class: "wb-change-groups", role: "list", "aria-label": "Changes" });
  const read = () => ({ groups: stepOf(ui).groups, change: stepOf(ui).change });
  live(ui, list, ["_step"], read, ({ groups, change }) => groups.map((group) => chip(ui, moves, group, change)));
  let scrolledTo = "";
  ui.watch("_step", () => {
    const current = list.querySelector("[aria-current=true]");
    const place = `${stepOf(ui).span} ${groupIndex(stepOf(ui))}`;
    if (!(current instanceof HTMLElement) || place === scrolledTo) return;
    const lowest = current.offsetTop + current.offsetHeight + 4 - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), current.offsetTop - 4);
    scrolledTo = place;
  });
  const readReason = () => {
    const step = stepOf(ui);
    const { kind, reason } = step.groups[groupIndex(step)] ?? {};
    return reason && !step.verdict?.reason.includes(reason) ? { kind, reason } : null;
  };
  const why = live(ui, el("p", { class: "wb-why" }), ["_step"], readReason, (group) => {
    const { tone, word } = verdictOf(group?.kind);
    return group && [el("b", { class: `wb-ink-${tone}` }, `This change: ${word}`), ` · ${group.reason}`];
  });
  return [list, why];
}

/**
 * @param {Ui} ui
 * @param {Moves} moves
 * @param {ChangeGroup} group
 * @param {number} change
 */
function chip(ui, moves, { title, kind, reason, changes }, change) {
  const { sign, tone, word } = verdictOf(kind);
  const position = changes.indexOf(change);
  const main = el(
    "button",
    {
      type: "button",
      class: "wb-change-name",
      title: [title, kind && `${word}: ${reason}`].filter(Boolean).join("\n"),
      onclick: () => ui.call("go_to_change", { index: changes[0] }),
    },
    `${changes.length > 1 ? `${changes.length.toLocaleString()} × ` : ""}${title}`,
  );
  const walker = position >= 0 &&
    changes.length > 1 && [
      iconButton("left", "Previous of these", () => moves.withinGroup(-1), { key: "P" }),
      el("span", { class: "wb-position" }, `${position + 1} of ${changes.length}`),
      iconButton("right", "Next of these", () => moves.withinGroup(1), { key: "N" }),
    ];
  return el(
    "div",
    { class: "wb-change-group", role: "listitem", "aria-current": position >= 0, "data-verdict": kind },
    kind && el("b", { class: `wb-ink-${tone}` }, `${sign} ${word}`),
    main,
    walker,
  );
}
