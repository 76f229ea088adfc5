// The VM panel: controls above the graph, the bytecode or the profile, and the machine's state.
/** @import { Ui } from "./base.js" */
import { defineWidget } from "./base.js";
import { button, el, fill, tabs } from "./dom.js";
import { graphPane } from "./graph.js";
import { divider, spinner, unlessAhead } from "./parts.js";
import { listing, profileTable } from "./vm_code.js";
import { statePanel } from "./vm_state.js";

const MOVES = [
  { command: "step", label: "Step", key: "s", title: "Run one instruction" },
  {
    command: "step_over",
    label: "Over",
    key: "n",
    title: "Step over: run one instruction, and any call that it makes",
  },
  { command: "step_out", label: "Out", key: "o", title: "Step out: run until this function returns" },
  { command: "resume", label: "Continue", key: "c", title: "Run to the next breakpoint" },
];

export default defineWidget((ui) => {
  const body = el("div", { class: "wb-body" }, graphPane(ui, "graph").element, codeColumn(ui), statePanel(ui));
  ui.root.classList.add("wb-vm");
  ui.root.append(toolbar(ui), body);
  if (!ui.get("_listing").length) requestAnimationFrame(() => ui.call("_follow_inputs"));
});

/** @param {Ui} ui */
function toolbar(ui) {
  const start = (/** @type {string} */ command) => () => ui.call("_start", { command });
  const starts = [
    button("Run", start("run"), { primary: true }),
    button("Profile", start("profile"), { title: "Run several times, and time each kernel" }),
    button("Debug", start("debug"), { title: "Run to the first breakpoint. With none, pause at the start" }),
  ];
  const moves = MOVES.map(({ command, label, key, title }) =>
    button(label, start(command), { title: `${title} (${key})` }),
  );
  ui.keys(Object.fromEntries(MOVES.map(({ key, command }) => [key, start(command)])));
  const stop = button("Stop", () => ui.call("stop"));
  const echo = unlessAhead(() => (optimised.checked = ui.get("_status").isOptimised));
  const setOptimised = () => echo.track(ui.call("_set_optimised", { is_optimised: optimised.checked }));
  /** @type {HTMLInputElement} */
  const optimised = el("input", { type: "checkbox", onchange: setOptimised });
  const status = el("span", { class: "wb-vm-status", role: "status" });
  ui.watch("_status", ({ text, isBusy, isRunning, canStep, stack }) => {
    // A button that is disabled while it has the focus would take the keyboard with it.
    if (document.activeElement?.matches(".wb-button") && ui.root.contains(document.activeElement)) {
      ui.root.focus({ preventScroll: true });
    }
    for (const each of starts) each.disabled = isRunning;
    for (const each of moves) each.disabled = !canStep;
    stop.disabled = !isRunning && !stack;
    stop.title = isRunning ? "Stop the run. Under the debugger, pause it" : "End this run";
    echo.show();
    fill(status, isBusy && spinner(), text);
  });
  const option = el("label", { class: "wb-check", title: "Run the passes before compiling" }, optimised, "Optimise");
  return el("div", { class: "wb-toolbar" }, starts, divider(), moves, divider(), stop, status, option);
}

/** @param {Ui} ui */
function codeColumn(ui) {
  const views = { Bytecode: listing(ui), Profile: profileTable(ui) };
  const bar = el("div", { class: "wb-pane-bar" });
  const column = el("div", { class: "wb-column wb-vm-code" }, bar, Object.values(views));
  const show = (/** @type {string} */ name) => {
    for (const [each, view] of Object.entries(views)) view.hidden = each !== name;
    column.dataset.view = name;
    fill(bar, tabs(Object.keys(views), name, show));
  };
  ui.watch("_profile", ({ rows }) => show(rows ? "Profile" : "Bytecode"));
  let wasPaused = false;
  ui.watch("_status", ({ stack }) => {
    if (stack && !wasPaused) show("Bytecode");
    wasPaused = Boolean(stack);
  });
  return column;
}
