// @ts-nocheck
// The Workbench's bar. The widget of the open tab stands beneath it, in the same box.
import { defineWidget } from "./base.js";
import { download, el, fill, select, tabs } from "./dom.js";
import { uploadButton } from "./upload.js";

const FORMATS = [".relay", ".onnx", ".wbir"];

export default defineWidget((ui) => {
  const menus = ui.get("menus");
  const current = el("span", { class: "wb-bench-current" });
  const show = () => {
    const [tab, { name, pipeline, pipelines = [] }] = [ui.get("tab"), ui.get("state")];
    fill(
      current,
      tabs(menus.tabs, tab, (chosen) => ui.call("choose_tab", { name: chosen })),
      tab === "Passes" &&
        select("Passes to run", pipelines, pipeline, (chosen) => ui.call("choose_pipeline", { name: chosen })),
      el("span", { class: "wb-muted wb-ellipsis", title: name }, name),
    );
  };
  ui.watch("tab", show);
  ui.watch("state", show);
  const save = async (suffix) => {
    const file = await ui.call("download", { suffix });
    if (file) download(file.name, new Blob([Uint8Array.from(atob(file.data), (each) => each.charCodeAt(0))]));
  };
  const title = "A program, a model with its weights, a saved trace, or two programs to compare";
  const actions = [
    menu("Examples", menus.examples, (chosen) => ui.call("open_example", { title: chosen })),
    uploadButton(ui, "Upload…", "open_upload", { title }),
    menu("Download", FORMATS, save),
  ];
  ui.root.classList.add("wb-bench-bar");
  ui.root.prepend(el("div", { class: "wb-toolbar" }, current, actions));
});

/** A menu of commands, which goes back to its label after each. */
function menu(label, choices, onchoose) {
  const element = select(label, [label, ...choices], label, (choice) => {
    element.selectedIndex = 0;
    onchoose(choice);
  });
  element.firstChild.hidden = true;
  return element;
}
