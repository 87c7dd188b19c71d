// The days or months of a report, in the browser's zone.

import { nowMs } from "../api/clock.js";
import { moment } from "../parts/format.js";

/** @typedef {{name: string, label: string, unit: "day" | "month", count: number}} Period */

/** @type {Period[]} */
export const REPORT_PERIODS = [
  { name: "7d", label: "Week", unit: "day", count: 7 },
  { name: "30d", label: "Month", unit: "day", count: 30 },
  { name: "365d", label: "Year", unit: "month", count: 12 },
];

/** @param {Period} period Gives when each of its days or months begins. The last is the present one. */
export function starts({ unit, count }) {
  const now = new Date(nowMs());
  const [year, month, day] = [now.getFullYear(), now.getMonth(), now.getDate()];
  return Array.from({ length: count }, (_, at) => {
    const back = count - 1 - at;
    return (
      unit === "day" ? new Date(year, month, day - back) : new Date(year, month - back)
    ).getTime();
  });
}

/**
 * The rows of each day or month. One with nothing to report has none, and must not look like a zero.
 * @template {{since: string}} Row
 * @param {Row[]} rows
 * @param {Period} period
 * @returns {import("../charts/bars.js").Column<Row[]>[]}
 */
export function byTime(rows, period) {
  const isDaily = period.unit === "day";
  /** @param {number | string} time */
  const nameOf = (time) => moment(time).slice(0, isDaily ? 10 : 7);
  const own = Map.groupBy(rows, (row) => nameOf(row.since));
  return starts(period).map((startMs) => {
    const name = nameOf(startMs);
    const tick = isDaily
      ? name.slice(5)
      : new Date(startMs).toLocaleString("en", { month: "short" });
    return { name, tick, row: own.get(name) };
  });
}
