// The fleet in figures. What is unknown adds nothing to a sum or a mean.

import { counted, number, quantity } from "../parts/format.js";
import { CORDON_MARK, MARKS } from "../parts/marks.js";
import { standing } from "../parts/standing.js";
import { shareCell, table } from "../parts/table.js";
import { panel, total } from "../parts/widgets.js";
import { narrowedAddress } from "../view.js";
import { byModel } from "./colourings.js";

/** @import {Finding, GpuSummary} from "../api/records.js" */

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
 * @param {Finding[]} nodeFindings The worst of each node's own.
 */
export function totals(gpus, nodes, nodeFindings) {
  /** @type {(label: string, test: string, own: GpuSummary[], remark: string, mark?: import("../parts/marks.js").Mark) => Element} */
  const linked = (label, test, own, remark, mark) =>
    total(label, number(own.length), remark, {
      href: narrowedAddress(test),
      mark: own.length > 0 && mark,
    });
  const flags = /** @type {const} */ (["available", "cordoned", "stale"]);
  const [available, cordoned, stale] = flags.map((flag) => gpus.filter((gpu) => gpu[flag]));
  // The server calls a GPU busy if it may be, as one that is silent or gone may.
  const busy = gpus.filter((gpu) => gpu.busy && !gpu.stale && gpu.state !== "missing");
  const [critical, warning] = ["critical", "warning"].map((health) =>
    gpus.filter((gpu) => gpu.health === health),
  );
  const [power, simulated] = [
    measured(gpus, "power"),
    nodes.filter((node) => node.simulated).length,
  ];
  /** @type {(own: GpuSummary[], severity: string) => string} A node may be in trouble with healthy GPUs. */
  const trouble = (own, severity) => {
    const count = nodeFindings.filter((finding) => finding.severity === severity).length;
    return own.length === 0 && count > 0 ? `GPUs, but ${counted(count, "node")}` : breakdown(own);
  };
  const remarks = {
    all: counted(nodes.length, "node") + (simulated ? `, ${number(simulated)} simulated` : ""),
    available: `${quantity(gpus.length ? (100 * available.length) / gpus.length : null, "%")} of these GPUs`,
    busy: `${quantity(measured(gpus, "util").mean, "%")} mean utilisation`,
    stale: counted(nodes.filter((node) => node.stale).length, "silent node"),
    power: `measured on ${counted(power.count, "GPU")}`,
  };
  return [
    total("GPUs", number(gpus.length), remarks.all),
    linked("Available", "available", available, remarks.available),
    linked("In use", "busy and not stale and state != missing", busy, remarks.busy),
    linked("Cordoned", "cordoned", cordoned, breakdown(cordoned), CORDON_MARK),
    linked(
      "Critical",
      "health = critical",
      critical,
      trouble(critical, "critical"),
      MARKS.critical,
    ),
    linked("Warning", "health = warning", warning, trouble(warning, "warning"), MARKS.warning),
    linked("Stale", "stale", stale, remarks.stale, MARKS.stale),
    total("Power", quantity(power.sum, "W"), remarks.power),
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

/** @type {import("../parts/table.js").Column<[string | null, GpuSummary[]]>[]} */
const MODEL_COLUMNS = [
  { label: "Model", cell: ([model]) => model ?? "Unknown" },
  { label: "GPUs", style: "number", cell: ([, own]) => number(own.length) },
  {
    label: "Available",
    style: "number",
    cell: ([, own]) => number(own.filter((gpu) => gpu.available).length),
  },
  {
    label: "Cordoned",
    style: "number",
    cell: ([, own]) => number(own.filter((gpu) => gpu.cordoned).length),
  },
  {
    label: "Mean utilisation",
    style: "number",
    cell: ([, own]) => shareCell(measured(own, "util").mean),
  },
  {
    label: "Hottest",
    style: "number",
    cell: ([, own]) => quantity(measured(own, "temp").highest, "°C"),
  },
  { label: "Power", style: "number", cell: ([, own]) => quantity(measured(own, "power").sum, "W") },
];

/** @param {GpuSummary[]} gpus */
export const modelsPanel = (gpus) =>
  panel(
    "Models",
    null,
    table(MODEL_COLUMNS, byModel(gpus), { key: ([model]) => model ?? "", style: "figures" }),
  );
