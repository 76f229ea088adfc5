import { defineWidget } from "./base.js";
import { el } from "./dom.js";
import { graphPane } from "./graph.js";
import { inspector } from "./inspector.js";

export default defineWidget((ui) => {
  const pane = graphPane(ui, "graph");
  ui.root.append(el("div", { class: "wb-body" }, pane.element, inspector(ui, "graph")));
  ui.keys({ "/": pane.search.focus });
});
