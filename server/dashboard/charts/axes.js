// The labels beside and under a chart.

import { html } from "../parts/dom.js";
import { quiet } from "../parts/widgets.js";

/** @type {(style: string, labels: string[]) => Element} */
export const axis = (style, labels) =>
  html("div", { class: style, "aria-hidden": "true" }, labels.map(quiet));

/** @param {number} share From 0 to 1. Gives a length in a drawing that has no scale of its own. */
export const percent = (share) => `${(100 * share).toFixed(3)}%`;

/** @param {number} value Gives a round number that is no smaller, and whose half is round too. */
export function roundedUp(value) {
  if (value <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}
