// The accuracy view in an HTML file, on what workbench/draw/accuracy.py stored.
import view from "./accuracy_view.js";
import { StoredModel, showPage, storedData } from "./stored.js";

const { name, traits, details, evidence, cards } = storedData();

/** @param {number} rank */
const choice = (rank) =>
  rank in cards
    ? { _detail: details[rank] ?? { rank, text: evidence[rank] }, _selections: { graph: { id: cards[rank] } } }
    : {};

const settings = { error: "", busy: "", height: 600, _activity: "", _is_live: false, _detail: {}, _selections: {} };
const model = new StoredModel({ ...settings, ...traits, ...choice(0) }, (action, /** @type {any} */ args) => {
  if (action === "choose") model.update(choice(args.rank));
  if (action === "select_in_pane" && args.id) model.update(choice(cards.indexOf(args.id.split(".")[0])));
});
showPage(name, view, model);
