// The fleet in figures. What is unknown adds nothing to a sum or a mean.

import { html } from "../parts/dom.js";
import { counted, number, quantity } from "../parts/format.js";
import { icon, MARKS } from "../parts/marks.js";
import { standing } from "../parts/standing.js";
import { panel, quiet, table } from "../parts/widgets.js";
import { address } from "../view.js";
import { byModel } from "./colourings.js";

/** @import {GpuSummary} from "../api/records.js" */

/**
 * @param {GpuSummary[]} gpus
 * @param {"util" | "temp" | "power"} metric
 */
function measured(gpus, metric) {
  const values = gpus.map((gpu) => gpu[metric]).filter((value) => value !== null);
  if (values.length === 0) return { count: 0 };
  const sum = values.reduce((a, b) => a + b);
  const highest = values.reduce((a, b) => Math.max(a, b));
  return { count: values.length, sum, mean: sum / values.length, highest };
}

/**
 * Each count is a link that narrows the view to what it counts.
 * @param {GpuSummary[]} gpus
 * @param {{stale: boolean, simulated: boolean}[]} nodes
 * @param {import("../view.js").View} view
 */
export function totals(gpus, nodes, view) {
  /** @param {(gpu: GpuSummary) => boolean} holds */
  const count = (holds) => gpus.filter(holds).length;
  /** @type {(label: string, test: string, count: number, remark: string, mark?: Element) => Element} */
  const linked = (label, test, count, remark, mark) => {
    const where = [test, undefined].includes(view.where) ? test : `(${view.where}) and ${test}`;
    const href = address({ ...view, where });
    return html(
      "a",
      { class: "panel", href },
      figure(label, number(count), remark, count > 0 && mark),
    );
  };
  const [available, power] = [count((gpu) => gpu.available), measured(gpus, "power")];
  const [critical, warning] = ["critical", "warning"].map((health) =>
    gpus.filter((gpu) => gpu.health === health),
  );
  const simulated = nodes.filter((node) => node.simulated).length;
  const remarks = {
    all: counted(nodes.length, "node") + (simulated ? `, ${number(simulated)} simulated` : ""),
    available: `${quantity(gpus.length ? (100 * available) / gpus.length : null, "%")} of these GPUs`,
    busy: `${quantity(measured(gpus, "util").mean, "%")} mean utilisation`,
    critical: breakdown(critical),
    warning: breakdown(warning),
    stale: counted(nodes.filter((node) => node.stale).length, "silent node"),
    power: `measured on ${counted(power.count, "GPU")}`,
  };
  return [
    html("div", { class: "panel" }, figure("GPUs", number(gpus.length), remarks.all)),
    linked("Available", "available", available, remarks.available),
    linked(
      "In use",
      "busy",
      count((gpu) => gpu.busy),
      remarks.busy,
    ),
    linked(
      "Critical",
      "health = critical",
      critical.length,
      remarks.critical,
      icon(MARKS.critical),
    ),
    linked("Warning", "health = warning", warning.length, remarks.warning, icon(MARKS.warning)),
    linked(
      "Stale",
      "stale",
      count((gpu) => gpu.stale),
      remarks.stale,
      icon(MARKS.stale),
    ),
    html("div", { class: "panel" }, figure("Power", quantity(power.sum, "W"), remarks.power)),
  ];
}

/** @param {GpuSummary[]} gpus Names those that the map shows as something else. */
function breakdown(gpus) {
  const kinds = Map.groupBy(gpus, standing);
  const others = [...kinds].filter(([kind]) => kind === "missing" || kind === "stale");
  const counts = others.map(([kind, own]) => `${number(own.length)} ${kind}`).join(" and ");
  const nodes = new Set(gpus.map((gpu) => gpu.node));
  return counts ? `including ${counts}` : `on ${counted(nodes.size, "node")}`;
}

/** @type {(label: string, value: string, remark: string, mark?: Element | false) => Element[]} */
const figure = (label, value, remark, mark) => [
  html("span", {}, label),
  html("b", {}, value, mark),
  quiet(remark),
];

/** @param {GpuSummary[]} gpus */
export function modelsPanel(gpus) {
  const rows = byModel(gpus).map(([model, own]) => {
    const { mean } = measured(own, "util");
    const cells = [
      model ?? "Unknown",
      number(own.length),
      number(own.filter((gpu) => gpu.available).length),
      [
        mean !== undefined && html("progress", { max: 100, value: mean, "aria-hidden": "true" }),
        html("span", { class: "share" }, quantity(mean, "%")),
      ],
      quantity(measured(own, "temp").highest, "°C"),
      quantity(measured(own, "power").sum, "W"),
    ];
    return { key: model ?? "", cells };
  });
  const headings = ["Model", "GPUs", "Available", "Mean utilisation", "Hottest", "Power"];
  return panel("Models", null, table(headings, rows, "figures"));
}
