// Pieces that several pages share.

import { address, changeView, gpuAddress } from "../view.js";
import { html } from "./dom.js";
import { shortPci } from "./format.js";

/** @import {Child} from "./dom.js" */

/** @type {(title: string, aside: Child | Child[], ...body: (Child | Child[])[]) => HTMLElement} */
export const panel = (title, aside, ...body) =>
  html("section", { class: "panel" }, html("header", {}, html("h2", {}, title), aside), ...body);

/** @param {string} text */
export const empty = (text) => html("p", { class: "empty" }, text);

/** @param {string} text */
export const quiet = (text) => html("span", { class: "quiet" }, text);

/** @param {string} text */
export const tag = (text) => html("span", { class: "tag" }, text);

/** What a finding or an event without a node is about. */
export const SERVER = "the server";

/** @param {string} node */
export const nodeLink = (node) => html("a", { href: address({ node }) }, node);

/** @param {import("../api/records.js").Place} place Of a finding or an event. */
export function placeLink(place) {
  if (place.node === "") return SERVER;
  if (place.pci === null) return nodeLink(place.node);
  // An address without a card is a switch's.
  const href = place.card === null ? address({ node: place.node }) : gpuAddress(place);
  return html("a", { href }, `${place.node}/${shortPci(place.pci)}`);
}

/**
 * @param {string[]} headings
 * @param {{key: string, cells: (Child | Child[])[]}[]} rows
 * @param {string} style
 */
export function table(headings, rows, style) {
  const head = html(
    "tr",
    {},
    headings.map((text) => html("th", { scope: "col" }, text)),
  );
  const body = rows.map(({ key, cells }) =>
    html(
      "tr",
      { "data-key": key },
      cells.map((cell) => html("td", {}, cell)),
    ),
  );
  const whole = html("table", { class: style }, html("thead", {}, head), html("tbody", {}, body));
  return html("div", { class: "sideways" }, whole);
}

/**
 * Radio buttons for one setting of the view.
 * @template {{name: string, label: string}} Option
 * @param {keyof import("../view.js").View} setting
 * @param {string} label
 * @param {Option[]} options
 * @param {string} usual The name of the option that holds unless the view names another.
 */
export function chooser(setting, label, options, usual) {
  const inputs = options.map(({ name }) =>
    html("input", { type: "radio", name: setting, value: name }),
  );
  const labels = options.map((option, at) => html("label", {}, inputs[at], option.label));
  const element = html(
    "div",
    { class: "chooser", role: "radiogroup", "aria-label": label },
    labels,
  );
  element.addEventListener("change", () =>
    changeView({ [setting]: inputs.find((input) => input.checked)?.value }),
  );
  return {
    element,
    /** @param {import("../view.js").View} view */
    adopt(view) {
      const names = options.map(({ name }) => name);
      const at = names.indexOf(names.find((name) => name === view[setting]) ?? usual);
      inputs[at].checked = true;
      return options[at];
    },
  };
}
