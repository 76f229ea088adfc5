// The Builder's text pane. Python is told what is typed, so that it outlasts this view and counts for Run and Save.
/** @import { Ui } from "./base.js" */
import { button, copyText, el, tabs } from "./dom.js";
import { unlessAhead } from "./parts.js";

const PAUSE_MS = 400;

/** @param {Ui} ui */
export function textPane(ui) {
  let language = "Relay";
  /** @type {number | null} The revision whose text is being edited, if any is. */
  let base = null;
  let shownRevision = 0;
  /** Set while there is typing that Python has not been sent. */
  let timer = 0;

  const echo = unlessAhead(() => {
    const [typed, { text, revision }] = [ui.get("_typed"), ui.get("_program")];
    if (!timer) {
      [base, shownRevision] = [typed.base ?? null, revision];
      if (relay.value !== (typed.text ?? text)) relay.value = typed.text ?? text;
    }
    showState();
  });
  const showState = () => {
    apply.disabled = revert.disabled = base === null;
    behind.hidden = base === null || base === ui.get("_program").revision;
    ui.root.classList.toggle("wb-text-edited", base !== null);
  };
  const showPython = async () => {
    if (language === "Python") python.value = (await ui.call("python")) ?? "";
  };
  const send = () => {
    if (!timer) return;
    clearTimeout(timer);
    timer = 0;
    echo.track(ui.call("_type_text", { text: relay.value, base }));
  };
  const applyText = () => {
    send();
    if (base !== null) echo.track(ui.call("apply_text", { text: relay.value }));
    base = null;
  };
  const discard = () => {
    send();
    echo.track(ui.call("_type_text", { text: null }));
  };
  const copyShown = () => {
    const area = language === "Relay" ? relay : python;
    const isCopied = copyText(area.value);
    if (!isCopied) area.select();
    copy.textContent = isCopied ? "Copied" : "Press Ctrl+C";
  };

  /** @type {HTMLTextAreaElement} */
  const relay = el("textarea", {
    "aria-label": "Relay text",
    spellcheck: "false",
    wrap: "off",
    oninput: () => {
      base ??= shownRevision;
      clearTimeout(timer);
      timer = setTimeout(send, PAUSE_MS);
      showState();
    },
    onblur: send,
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && applyText(),
  });
  const python = el("textarea", { "aria-label": "Python source", wrap: "off", readonly: true, hidden: true });
  const apply = button("Apply", applyText, { primary: true, title: "Make this text the program (Ctrl+Enter)" });
  const revert = button("Revert", discard, { title: "Drop the edits to this text" });
  const resetCopy = () => (copy.textContent = "Copy");
  /** @type {HTMLButtonElement} */
  const copy = button("Copy", copyShown, { onblur: resetCopy });
  const behind = el(
    "div",
    { class: "wb-notice" },
    "The graph has changed since you began to type. Apply would undo that.",
  );
  const languages = tabs(["Relay", "Python"], language, (chosen) => {
    language = chosen;
    relay.hidden = apply.hidden = revert.hidden = language !== "Relay";
    python.hidden = language === "Relay";
    showPython();
  });
  ui.watch("_typed", echo.show);
  ui.watch("_program", echo.show);
  ui.watch("_program", showPython);
  ui.onDispose(send);
  const bar = el("div", { class: "wb-toolbar" }, languages, el("span", { class: "wb-spacer" }), copy, revert, apply);
  return el("div", { class: "wb-column wb-text-pane" }, bar, behind, relay, python);
}
