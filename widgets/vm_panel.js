// @ts-nocheck
// The VM panel: controls above the graph, the bytecode or the profile, and the machine's state.
import { defineWidget } from "./base.js";
import { button, el, fill, tabs } from "./dom.js";
import { graphPane } from "./graph.js";
import { divider } from "./parts.js";
import { listing, profileTable } from "./vm_code.js";
import { statePanel } from "./vm_state.js";

const MOVES = [
  { command: "step", label: "Step", key: "s", title: "Run one instruction" },
  { command: "step_over", label: "Over", key: "n", title: "Run one instruction, and all that it calls" },
  { command: "step_out", label: "Out", key: "o", title: "Run until this function returns" },
  { command: "resume", label: "Continue", key: "c", title: "Run to the next breakpoint" },
];

export default defineWidget((ui) => {
  const body = el("div", { class: "wb-body" }, graphPane(ui, "graph").element, codeColumn(ui), statePanel(ui));
  ui.root.append(toolbar(ui), body);
});

function toolbar(ui) {
  const start = (command) => () => ui.call("_start", { command });
  const starts = [
    button("Run", start("run"), { primary: true }),
    button("Profile", start("profile"), { title: "Run, and time each kernel" }),
    button("Debug", start("debug"), { title: "Run to the first breakpoint. With none, pause at the start" }),
  ];
  const moves = MOVES.map(({ command, label, key, title }) =>
    button(label, start(command), { title: `${title} (${key})` }),
  );
  ui.keys(Object.fromEntries(MOVES.map(({ key }, at) => [key, () => moves[at].click()])));
  const stop = button("Stop", () => ui.call("stop"));
  const setOptimised = async () => {
    await ui.call("_set_optimised", { is_optimised: optimised.checked });
    optimised.checked = ui.get("_status").isOptimised;
  };
  const optimised = el("input", { type: "checkbox", onchange: setOptimised });
  const status = el("span", { class: "wb-vm-status wb-ellipsis", role: "status" });
  ui.watch("_status", ({ text, isRunning, canStep, isOptimised, stack }) => {
    // A button that is disabled while it has the focus would take the keyboard with it.
    if (document.activeElement?.matches(".wb-button") && ui.root.contains(document.activeElement)) {
      ui.root.focus({ preventScroll: true });
    }
    for (const each of [...starts, optimised]) each.disabled = isRunning;
    for (const each of moves) each.disabled = !canStep;
    stop.disabled = !isRunning && !stack;
    stop.title = isRunning ? "Stop, or under the debugger pause" : "End this run";
    optimised.checked = isOptimised;
    fill(status, isRunning && el("span", { class: "wb-spinner" }), text);
  });
  const option = el("label", { class: "wb-check", title: "Run the passes before compiling" }, optimised, "Optimise");
  return el("div", { class: "wb-toolbar" }, starts, divider(), moves, divider(), stop, status, option);
}

function codeColumn(ui) {
  const views = { Bytecode: listing(ui), Profile: profileTable(ui) };
  const bar = el("div", { class: "wb-pane-bar" });
  const show = (name) => {
    for (const [each, view] of Object.entries(views)) view.hidden = each !== name;
    const advice = name === "Bytecode" ? "Breakpoint: click a number" : "Click a heading to sort";
    fill(bar, tabs(Object.keys(views), name, show), el("span", { class: "wb-muted wb-ellipsis" }, advice));
  };
  ui.watch("_profile", ({ rows }) => show(rows ? "Profile" : "Bytecode"));
  let wasPaused = false;
  ui.watch("_status", ({ stack }) => {
    if (stack && !wasPaused) show("Bytecode");
    wasPaused = Boolean(stack);
  });
  return el("div", { class: "wb-column wb-vm-code" }, bar, Object.values(views));
}
