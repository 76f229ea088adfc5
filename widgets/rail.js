// @ts-nocheck
// The list of passes, with each one's verdict, size and time, and the controls that edit the pipeline.
import { el, fill, iconButton, select } from "./dom.js";
import { verdictOf } from "./verdict.js";

/** The rows that are not hidden. A bad step and the steps in sight always show. */
export function shownRows(ui) {
  const [first, last] = ui.get("_step").span;
  const matters = (row) => !row.isNoop || verdictOf(row.verdict).isBad || row.step === first || row.step === last - 1;
  return ui.get("_rail").filter((row) => !ui.get("hide_unchanged") || matters(row));
}

/** An outside optimiser's steps are named `tool.step`. */
export function splitName(name) {
  const [, tool, rest] = name.match(/^(onnx\w+)\.(.+)$/) ?? [name, "", name];
  return { tool, rest };
}

export function rail(ui) {
  const list = el("div", { class: "wb-passes", role: "list", "aria-label": "Passes" });
  const tally = el("span", { class: "wb-tally" });
  const adder = el("div");
  const hide = el("input", { type: "checkbox", onchange: () => ui.set("hide_unchanged", hide.checked) });
  const hidden = el("span");
  const made = new Map(); // Rows by their contents: one that is replaced between press and release would lose its click.
  let scrolledTo;

  function draw() {
    const [all, rows, { span }] = [ui.get("_rail"), shownRows(ui), ui.get("_step")];
    const entries = rows.map((row) => row.entry).filter((entry) => entry !== null);
    const wanted = rows.flatMap((row, position) => {
      const at = entries.indexOf(row.entry);
      const parts = [
        row,
        row.step !== null && row.step >= span[0] && row.step < span[1],
        entries[at - 1],
        entries[at + 1],
      ];
      const key = JSON.stringify(parts);
      const { tool } = splitName(row.name);
      const isNewTool = tool !== splitName(rows[position - 1]?.name ?? "").tool;
      const heading = isNewTool ? [[`${position} ${tool}`, el("div", { class: "wb-tool" }, tool || "workbench")]] : [];
      return [...heading, [key, made.get(key) ?? passRow(ui, ...parts)]];
    });
    made.clear();
    wanted.forEach(([key, element]) => {
      made.set(key, element);
    });
    const elements = [...made.values()];
    if (list.children.length !== elements.length) fill(list, elements);
    else
      for (const [at, element] of elements.entries())
        if (list.children[at] !== element) replace(list.children[at], element);
    hide.checked = ui.get("hide_unchanged");
    hidden.textContent = `Hide unchanged (${all.filter((row) => row.isNoop).length})`;
    tally.textContent = tallyText(
      all.filter((row) => row.step !== null),
      ui.get("_step").onDemand,
    );
    const current = list.querySelector("[aria-current=true]");
    if (current && scrolledTo !== String(span) && list.clientHeight) {
      const top = current.offsetTop - list.offsetTop;
      list.scrollTop = Math.min(Math.max(list.scrollTop, top + 2 * current.offsetHeight - list.clientHeight), top);
      scrolledTo = String(span);
    }
  }

  function replace(old, element) {
    if (old.contains(document.activeElement)) ui.root.focus({ preventScroll: true });
    old.replaceWith(element);
  }

  function add(name) {
    const current = ui.get("_rail").find((row) => row.step === ui.get("_step").span[1] - 1);
    ui.call("add_pass", { new: name, index: current?.entry == null ? null : current.entry + 1 });
    adder.firstChild.selectedIndex = 0;
  }

  for (const name of ["_rail", "_step", "hide_unchanged"]) ui.watch(name, draw);
  ui.watch("_context", ({ offered }) => {
    const choices = [["", "Add a pass after this one…"], ...offered];
    fill(adder, offered.length > 0 && select("Add a pass", choices, "", (name) => name && add(name)));
  });
  requestAnimationFrame(draw);
  const header = el("header", {}, el("b", {}, "Passes"), tally);
  return el("nav", { class: "wb-rail" }, header, list, el("footer", {}, el("label", {}, hide, hidden), adder));
}

function tallyText(steps, onDemand) {
  const count = (test) => steps.filter(test).length;
  const waiting = count((row) => !row.verdict);
  const bad = count((row) => verdictOf(row.verdict).isBad);
  const unchecked = count((row) => row.verdict === "unchecked");
  if (waiting && onDemand) return `${steps.length - waiting} of ${steps.length} checked`;
  if (waiting) return `checking ${steps.length - waiting + 1} of ${steps.length}…`;
  return [bad && `${bad} bad`, unchecked && `${unchecked} unchecked`].filter(Boolean).join(", ") || "none bad";
}

function passRow(ui, row, isCurrent, above, below) {
  const hasRun = row.step !== null;
  const verdict = hasRun ? verdictOf(row.verdict) : { sign: "–", tone: "muted", word: row.isOn ? "not run" : "off" };
  const isIdle = row.isNoop && !verdict.isBad;
  const choose = (event) => {
    const [first] = ui.get("_step").span;
    if (!event.shiftKey) ui.call("go_to", { index: row.step });
    else ui.call("compare", { first: Math.min(first, row.step), last: Math.max(first, row.step) + 1 });
  };
  const details = el(
    "small",
    {},
    el("span", { class: `wb-ink-${isIdle ? "muted" : verdict.tone}` }, isIdle ? "no change" : verdict.word),
    el("span", {}, row.size),
    el("span", {}, row.time),
  );
  const title = hasRun ? `${row.name}\nShift-click to compare across several passes` : row.name;
  const main = el(
    "button",
    { type: "button", class: "wb-pass-name", title, disabled: !hasRun, onclick: choose },
    el("i", { class: `wb-sign wb-ink-${isIdle ? "muted" : verdict.tone}`, "aria-hidden": true }, verdict.sign),
    el("span", {}, el("b", {}, splitName(row.name).rest), details),
  );
  const move = (icon, to) =>
    iconButton(icon, `Move ${row.name} ${icon}`, () => ui.call("move_pass", { index: row.entry, to }), {
      disabled: to === undefined,
    });
  const onchange = async (event) => {
    await ui.call("switch_pass", { index: row.entry, on: event.target.checked });
    event.target.checked = row.isOn; // This row is still here only if that was refused.
  };
  const edits = row.entry !== null && [
    el("span", { class: "wb-movers" }, move("up", above), move("down", below)),
    el("input", {
      type: "checkbox",
      checked: row.isOn,
      "aria-label": `Run ${row.name}`,
      title: "Run this pass",
      onchange,
    }),
  ];
  const classes = `wb-pass ${isIdle || !hasRun ? "wb-idle" : ""} ${row.isOn ? "" : "wb-off"}`;
  return el(
    "div",
    { class: classes, role: "listitem", "aria-current": isCurrent, "data-verdict": row.verdict },
    main,
    edits,
  );
}
