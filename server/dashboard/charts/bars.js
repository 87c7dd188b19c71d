// Stacked bars: a column for each day or month, or a bar in a table's cell.

import { html, svg } from "../parts/dom.js";
import { UNKNOWN } from "../parts/format.js";
import { swatch } from "../parts/marks.js";
import { table } from "../parts/table.js";
import { legend } from "../parts/widgets.js";
import { axis, percent, roundedUp } from "./axes.js";

/**
 * @template Row
 * @typedef {{label: string, colour: string, value: (row: Row) => number | null}} Part
 */
/**
 * @template Row
 * @typedef {{name: string, tick: string, row: Row | undefined}} Column Without a row, nothing is known.
 */

const MOST_TICKS = 7;

/** @type {<Row>(parts: Part<Row>[], row: Row) => number} */
export const sumOf = (parts, row) => parts.reduce((sum, part) => sum + (part.value(row) ?? 0), 0);

/** @type {<Row>(parts: Part<Row>[], row: Row, full: number) => {fill: string, from: number, length: number}[]} */
function segments(parts, row, full) {
  let end = 0;
  return parts.flatMap(({ colour, value }) => {
    const length = (value(row) ?? 0) / full;
    end += length;
    return length > 0 ? { fill: `var(--${colour})`, from: end - length, length } : [];
  });
}

/**
 * @template Row
 * @param {string} label
 * @param {Part<Row>[]} parts
 * @param {Column<Row>[]} columns
 * @param {(value: number | null) => string} format
 */
export function columnChart(label, parts, columns, format) {
  const highest = Math.max(...columns.map(({ row }) => (row ? sumOf(parts, row) : 0)));
  const [top, width] = [roundedUp(Math.max(highest, 2)), 1 / columns.length];
  /** @type {(column: Column<Row>, at: number) => Element} */
  const drawn = ({ name, row }, at) => {
    const values = row
      ? parts.map((part) => `${part.label}: ${format(part.value(row))}`)
      : ["No data"];
    const place = { x: percent((at + 0.14) * width), width: percent(0.72 * width) };
    const bars = (row ? segments(parts, row, top) : []).map(({ fill, from, length }) =>
      svg("rect", { ...place, y: percent(1 - from - length), height: percent(length), fill }),
    );
    const whole = { x: percent(at * width), width: percent(width), height: "100%" };
    return svg(
      "g",
      { class: row ? "column" : "column gap" },
      svg("title", {}, [name, ...values].join("\n")),
      svg("rect", whole),
      bars,
    );
  };
  const every = Math.ceil(columns.length / MOST_TICKS);
  const ticks = columns.map(({ tick }, at) =>
    (columns.length - 1 - at) % every === 0 ? tick : "",
  );
  const grid = ["0%", "50%", "100%"].map((y) =>
    svg("line", { class: "grid", x2: "100%", y1: y, y2: y }),
  );
  const hasGap = columns.some(({ row }) => !row);
  const kinds = [...parts, ...(hasGap ? [{ label: "No data", colour: "no-data" }] : [])];
  /** @type {import("../parts/table.js").Column<Column<Row>>[]} */
  const figures = parts.map(({ label, value }) => ({
    label,
    style: "number",
    cell: ({ row }) => (row ? format(value(row)) : UNKNOWN),
  }));
  const numbers = table([{ label: "", cell: ({ name }) => name }, ...figures], columns, {
    key: ({ name }) => name,
    style: "figures",
  });
  return html(
    "div",
    { class: "bars" },
    html(
      "figure",
      {},
      html(
        "figcaption",
        {},
        label,
        legend(kinds.map(({ colour, label }) => [swatch(colour), label])),
      ),
      axis("values", [top, top / 2, 0].map(format)),
      svg(
        "svg",
        { role: "img", "aria-label": `${label}. The table below has its figures.` },
        grid,
        columns.map(drawn),
      ),
      axis("ticks", ticks),
    ),
    html("details", {}, html("summary", {}, "As a table"), numbers),
  );
}

/** @type {<Row>(parts: Part<Row>[], row: Row, full: number) => Element} Figures go beside it. */
export const rowBar = (parts, row, full) =>
  svg(
    "svg",
    { class: "row-bar", "aria-hidden": "true" },
    segments(parts, row, full || 1).map(({ fill, from, length }) =>
      svg("rect", { x: percent(from), width: percent(length), height: "100%", fill }),
    ),
  );
