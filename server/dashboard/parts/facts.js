// A row's fields under the names that filters use. A field that the server gains shows up by itself.

import { html } from "./dom.js";
import { counted, moment, quantity, UNKNOWN } from "./format.js";
import { folded, panel } from "./widgets.js";

/** @import {Column} from "../api/records.js" */

/** A time inside a record has no column to give its type. */
const TIME = /^\d{4}-\d\d-\d\dT[\d:.]{12}Z$/;

/**
 * @param {Column[]} fields
 * @param {Record<string, unknown>} row
 * @param {string[]} main The others are folded away.
 */
export function factsPanel(fields, row, main) {
  const columns = fields.filter(({ name }) => name in row);
  /** @param {Column} column */
  const fact = ({ name, type, unit }) => [
    html("dt", {}, name),
    html("dd", {}, shown(row[name], type === "bytes" ? "B" : (unit ?? ""))),
  ];
  const first = main.flatMap((name) => columns.filter((column) => column.name === name));
  const others = columns.filter((column) => !first.includes(column));
  const rest = folded(counted(others.length, "more field"), html("dl", {}, others.flatMap(fact)));
  return panel("Facts", null, html("dl", {}, first.flatMap(fact)), rest);
}

/** @type {(value: unknown, unit: string) => string} */
function shown(value, unit) {
  if (value === null) return UNKNOWN;
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number" && unit) return quantity(value, unit);
  if (typeof value === "string" && TIME.test(value)) return moment(value);
  if (typeof value !== "object") return String(value);
  if (Array.isArray(value)) {
    const separator = value.some((item) => typeof item === "object") ? "\n" : ", ";
    return value.map((item) => shown(item, unit)).join(separator) || "none";
  }
  const known = Object.entries(value).filter(([, item]) => item !== null);
  const pairs = known.map(([name, item]) => `${name}=${shown(item, name === "memory" ? "B" : "")}`);
  return pairs.join(", ") || "none";
}
