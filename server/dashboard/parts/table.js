// Tables. The server sorts them, so a heading is a link to the view with that order.

import { changedAddress } from "../view.js";
import { html } from "./dom.js";
import { number, quantity } from "./format.js";

/** @import {Child} from "./dom.js" */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: Row) => Child | Child[]} cell
 * @property {string} [sort] The order when it is first chosen, such as `-temp`.
 * @property {"number" | "text"} [style] A text wraps, and takes the room that is left.
 */

const [FIRST_ROWS, MOST_ROWS] = [100, 2000];

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {{key: (row: Row) => string, style: string, sort?: string}} options With `sort`, which is the
 * present order, the headings change it.
 */
export function table(columns, rows, { key, style, sort }) {
  const head = html(
    "tr",
    {},
    columns.map((column) => heading(column, sort)),
  );
  const body = rows.map((row) =>
    html(
      "tr",
      { "data-key": key(row) },
      columns.map(({ cell, style }) => html("td", { class: style }, cell(row))),
    ),
  );
  const whole = html("table", { class: style }, html("thead", {}, head), html("tbody", {}, body));
  return html("div", { class: "sideways" }, whole);
}

/** @type {(column: Column<any>, present: string | undefined) => Element} */
function heading({ label, sort, style }, present) {
  if (present === undefined || !sort) return html("th", { scope: "col", class: style }, label);
  const field = sort.replace(/^-/, "");
  const order = present === field ? "ascending" : present === `-${field}` && "descending";
  const next = !order ? sort : order === "ascending" ? `-${field}` : field;
  const link = html("a", { href: changedAddress({ sort: next }) }, label);
  return html("th", { scope: "col", class: style, "aria-sort": order }, link);
}

/** @type {(columns: Column<any>[], view: import("../view.js").View) => string | undefined} */
export const chosenSort = (columns, view) =>
  columns.some(({ sort }) => sort && sort.replace(/^-/, "") === view.sort?.replace(/^-/, ""))
    ? view.sort
    : undefined;

/** @param {import("../view.js").View} view How many rows to ask for. */
export const rowLimit = ({ rows }) =>
  Math.min(MOST_ROWS, Math.max(FIRST_ROWS, Math.floor(Number(rows)) || 0));

/** @param {number} shown Stands under a table that a limit has cut. */
export function moreRows(shown) {
  const href = changedAddress({ rows: String(Math.min(MOST_ROWS, shown * 3)) });
  const next = shown < MOST_ROWS ? html("a", { href }, "Show more") : "A filter narrows the list.";
  return html("p", { class: "remark" }, `These are the first ${number(shown)}. `, next);
}

/** @param {number | null | undefined} percent As a bar and a number. What is unknown has no bar. */
export const shareCell = (percent) => [
  typeof percent === "number" &&
    html("progress", { max: 100, value: percent, "aria-hidden": "true" }),
  html("span", { class: "share" }, quantity(percent, "%")),
];
