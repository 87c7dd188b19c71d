// The three reports. Each has totals, a chart over time, and a table with a bar for each group.

import { columnChart, rowBar, sumOf } from "../charts/bars.js";
import { html } from "../parts/dom.js";
import {
  amount,
  energy,
  exactPercent,
  fieldName,
  number,
  quantity,
  sentence,
} from "../parts/format.js";
import { table } from "../parts/table.js";
import { folded, quiet, total, userLink } from "../parts/widgets.js";
import { address, equals } from "../view.js";
import { byTime } from "./calendar.js";

/** @typedef {Record<string, any>} Row */
/** @typedef {{groups: Row[], by: string, period: import("./calendar.js").Period}} Answer */
/**
 * @typedef {(answer: Answer) => {
 *   totals: Element[], chart: (overTime: (Row & {since: string})[]) => Element, table: () => Element,
 * }} Section
 */
/** @typedef {import("../charts/bars.js").Part<Row[]>[]} Parts */

const [MOST_GROUPS, MOST_FOLDED] = [8, 200];

/** @type {(rows: Row[], name: string) => number | null} Unknown if no row knows it. */
function sum(rows, name) {
  const known = rows.filter((row) => typeof row[name] === "number");
  return known.length > 0 ? known.reduce((all, row) => all + row[name], 0) : null;
}

/** @type {(rows: Row[], name: string, weight: string) => number | null} */
function mean(rows, name, weight) {
  const known = rows.filter((row) => row[name] !== null && row[weight] > 0);
  if (known.length === 0) return null;
  // Rounding must not move a share that is exactly 100.
  if (known.every((row) => row[name] === known[0][name])) return known[0][name];
  return known.reduce((all, row) => all + row[name] * row[weight], 0) / (sum(known, weight) ?? 1);
}

/** @type {(name: string, label: string, format: (value: number | null) => string) => import("../parts/table.js").Column<Row>} */
const figure = (name, label, format) => ({
  label,
  style: "number",
  cell: (row) => format(row[name]),
});

/** @param {Row} row What nobody held has `held` false or, by user, no user. */
const isHeld = (row) => row.held ?? row.user !== null;

/** @type {Parts} */
const USAGE = [
  {
    label: "Held",
    colour: "util-2",
    value: (rows) => held(rows, "gpu_hours") - held(rows, "idle_hours"),
  },
  {
    label: "Held but idle",
    colour: "warning",
    value: (rows) => (rows.some(isHeld) ? sum(rows.filter(isHeld), "idle_hours") : 0),
  },
  {
    label: "Not held",
    colour: "free",
    value: (rows) =>
      sum(
        rows.filter((row) => !isHeld(row)),
        "gpu_hours",
      ) ?? 0,
  },
];

/** @type {(rows: Row[], name: string) => number} */
const held = (rows, name) => sum(rows.filter(isHeld), name) ?? 0;

/** @type {Section} */
export function usage({ groups, by, period }) {
  const [all, hours] = [sum(groups, "gpu_hours"), held(groups, "gpu_hours")];
  const idle = sum(groups.filter(isHeld), "idle_hours");
  const columns = [
    figure("gpu_hours", "GPU-hours", amount),
    figure("idle_hours", "Idle", amount),
    figure("util", "Utilisation", (value) => quantity(value, "%")),
    figure("energy_kwh", "Energy", energy),
  ];
  return {
    totals: [
      total(
        "GPU-hours held",
        amount(all === null ? null : hours),
        `${quantity(all ? (100 * hours) / all : null, "%")} of all measured`,
      ),
      total(
        "Held but idle",
        amount(idle),
        `${exactPercent(hours && idle !== null ? (100 * idle) / hours : null)} of those held`,
      ),
      total("Energy", energy(sum(groups, "energy_kwh")), "of the GPUs alone"),
    ],
    chart: (overTime) =>
      columnChart(`GPU-hours each ${period.unit}`, USAGE, byTime(overTime, period), amount),
    table: () => groupTable(groups.filter(isHeld), by, USAGE, columns),
  };
}

const FAILURE_KINDS = [
  ["faults", "fault_rate", "Faults", "critical"],
  ["critical", "critical_rate", "Critical findings", "model-3"],
  ["replaced", "replaced_rate", "Cards replaced", "model-4"],
];

/** @type {Section} */
export function failures({ groups, by, period }) {
  /** @type {Parts[]} */
  const [counts, rates] = [0, 1].map((at) =>
    FAILURE_KINDS.map((kind) => ({
      label: kind[2],
      colour: kind[3],
      value: (rows) => sum(rows, kind[at]),
    })),
  );
  const days = sum(groups, "gpu_days");
  const totals = FAILURE_KINDS.map(([name, , label]) => {
    const count = sum(groups, name);
    return total(
      label,
      amount(count),
      `${amount(days ? (1000 * (count ?? 0)) / days : null)} per 1,000 GPU-days`,
    );
  });
  /** @type {import("../parts/table.js").Column<Row>[]} */
  const columns = [
    figure("faults", "Faults", amount),
    figure("critical", "Critical", amount),
    figure("replaced", "Replaced", amount),
    {
      label: "Cards that failed",
      style: "number",
      cell: (row) => `${number(row.failed)} of ${number(row.count)}`,
    },
  ];
  /** @param {Row} row A day on which no GPU was watched has no faults, but that is no evidence. */
  const isWatched = (row) => row.gpu_days > 0 || sumOf(counts, [row]) > 0;
  return {
    totals,
    chart: (overTime) =>
      columnChart(
        `Failures each ${period.unit}`,
        counts,
        byTime(overTime.filter(isWatched), period),
        amount,
      ),
    table: () => groupTable(groups, by, rates, columns, "Per 1,000 GPU-days"),
  };
}

/** @type {Parts} */
const UNFIT = [
  ["missing", "critical"],
  ["unhealthy", "warning"],
  ["cordoned", "cordoned"],
  ["unknown", "edge"],
].map(([name, colour]) => ({
  label: sentence(name),
  colour,
  value: (rows) => mean(rows, name, "gpu_hours"),
}));

/** @type {Section} */
export function availability({ groups, by, period }) {
  const columns = [
    figure("fit", "Fit", exactPercent),
    figure("repairs", "Repairs", amount),
    figure("mean_repair_hours", "Hours to repair", amount),
    figure("unrepaired", "Unrepaired", amount),
  ];
  const repairHours = mean(groups, "mean_repair_hours", "repairs");
  const repairs = `${amount(sum(groups, "repairs"))} done, ${amount(sum(groups, "unrepaired"))} open`;
  return {
    totals: [
      total("Fit to work", exactPercent(mean(groups, "fit", "gpu_hours")), "of the GPUs' time"),
      total("Hours to repair", amount(repairHours), repairs),
    ],
    chart: (overTime) =>
      columnChart(
        `Time not fit to work, each ${period.unit}`,
        UNFIT,
        byTime(overTime, period),
        exactPercent,
      ),
    table: () => groupTable(groups, by, UNFIT, columns, "Time not fit"),
  };
}

/**
 * The groups with the longest bars come first.
 * @param {Row[]} groups
 * @param {string} by
 * @param {Parts} parts
 * @param {import("../parts/table.js").Column<Row>[]} figures
 */
function groupTable(groups, by, parts, figures, barLabel = "") {
  const sorted = groups.toSorted((a, b) => sumOf(parts, [b]) - sumOf(parts, [a]));
  const longest = sumOf(parts, sorted.slice(0, 1));
  /** @type {(row: Row) => string | null} The server spells a label's key as it is stored. */
  const nameOf = (row) =>
    Object.entries(row).find(([name]) => name.toLowerCase() === by.toLowerCase())?.[1] ?? null;
  /** @param {string | null} name */
  const link = (name) => {
    if (name === null) return quiet(`No ${fieldName(by)}`);
    if (by === "user") return userLink(name);
    const where = equals(by, name);
    const view =
      by === "account" ? { page: "jobs", where } : by === "node" ? { node: name } : { where };
    return html("a", { href: address(view) }, name);
  };
  /** @type {import("../parts/table.js").Column<Row>[]} */
  const columns = [
    { label: sentence(fieldName(by)), cell: (row) => link(nameOf(row)) },
    { label: barLabel, style: "text", cell: (row) => rowBar(parts, [row], longest) },
    ...figures,
  ];
  /** @param {Row[]} rows */
  const drawn = (rows) =>
    table(columns, rows, { key: (row) => nameOf(row) ?? "", style: "groups" });
  const others = sorted.slice(MOST_GROUPS);
  const shown = others.slice(0, MOST_FOLDED);
  const summary =
    shown.length < others.length
      ? `The next ${number(shown.length)} of ${number(others.length)} more`
      : `${number(others.length)} more`;
  return html(
    "div",
    {},
    drawn(sorted.slice(0, MOST_GROUPS)),
    others.length > 0 && folded(summary, drawn(shown)),
  );
}
