// The Workbench's bar. The widget of the open tab stands beneath it, in the same box.
import { defineWidget } from "./base.js";
import { el, fill, menu, select, tabs } from "./dom.js";
import { unlessAhead } from "./parts.js";
import { downloadFrom, uploadButton } from "./upload.js";

export default defineWidget((ui) => {
  const menus = ui.get("menus");
  const current = el("span", { class: "wb-bench-current" });
  // Drawn again after each choice, so that one that was refused goes back.
  const echo = unlessAhead(() => {
    const [tab, { name, pipeline, pipelines = [] }] = [ui.get("tab"), ui.get("state")];
    const choose = (/** @type {string} */ action) => (/** @type {string} */ chosen) =>
      echo.track(ui.call(action, { name: chosen }));
    fill(
      current,
      tabs(menus.tabs, tab, choose("choose_tab")),
      tab === "Passes" && select("Passes to run", pipelines, pipeline, choose("choose_pipeline")),
      el("span", { class: "wb-bench-name wb-muted wb-ellipsis", title: name }, name),
    );
  });
  ui.watch("tab", echo.show);
  ui.watch("state", echo.show);
  const title = "A program, a model with its weights, a saved trace, or two programs to compare";
  const actions = [
    menu("Examples", menus.examples, (chosen) => ui.call("open_example", { title: chosen })),
    uploadButton(ui, "Upload…", "open_upload", { title }),
    menu("Download", menus.formats, (suffix) => downloadFrom(ui, "download", { suffix })),
  ];
  ui.root.classList.add("wb-bench-bar");
  ui.root.prepend(el("div", { class: "wb-toolbar" }, current, actions));
});
