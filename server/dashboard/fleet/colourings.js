// The ways to colour the map. Each sorts GPUs into a few kinds, which the legend names.

import { CORDON_MARK, level, MARKS, SHAPES } from "../parts/marks.js";
import { standing, standingName } from "../parts/standing.js";

/** @import {GpuSummary} from "../api/records.js" */
/** @import {Mark} from "../parts/marks.js" */
/** @typedef {{label: string, mark: Mark, urgent?: boolean, holds: (gpu: GpuSummary) => boolean}} Kind */
/**
 * @typedef {object} Colouring
 * @property {string} name
 * @property {string} label
 * @property {(gpus: GpuSummary[]) => Kind[]} kinds A GPU is of the first that holds it.
 */

/** @type {Colouring[]} */
export const COLOURINGS = [
  { name: "health", label: "Health", kinds: standings },
  { name: "util", label: "Utilisation", kinds: () => bands("util", "%", [5, 30, 60, 90]) },
  { name: "temp", label: "Temperature", kinds: () => bands("temp", " °C", [40, 55, 70, 85]) },
  { name: "model", label: "Model", kinds: models },
];

const BAND_HEIGHTS = [0, 2.5, 5, 7.5, 10];

/** @returns {Kind[]} */
function standings() {
  const names = /** @type {(keyof typeof MARKS)[]} */ (Object.keys(MARKS));
  /** @type {Kind[]} */
  const kinds = names.map((name) => ({
    label: standingName(name),
    mark: MARKS[name],
    urgent: ["warning", "critical", "missing"].includes(name),
    holds: (gpu) => standing(gpu) === name && !(name === "ok" && gpu.cordoned),
  }));
  return [
    ...kinds,
    { label: "Healthy, cordoned", mark: CORDON_MARK, holds: (gpu) => gpu.cordoned },
  ];
}

/**
 * @param {"util" | "temp"} metric
 * @param {string} unit
 * @param {number[]} bounds
 * @returns {Kind[]}
 */
function bands(metric, unit, bounds) {
  /** @type {(below: number, at: number) => Kind} */
  const band = (below, at) => ({
    label: range(bounds[at - 1], below) + unit,
    mark: level(BAND_HEIGHTS[at], `${metric}-${Math.max(at, 1)}`),
    holds: (gpu) => (gpu[metric] ?? Infinity) < below,
  });
  return [
    ...[...bounds, Infinity].map(band),
    { label: "Stale", mark: MARKS.stale, holds: (gpu) => gpu.stale },
    { label: "Unknown", mark: MARKS.unknown, holds: () => true },
  ];
}

/** @type {(from: number | undefined, below: number) => string} */
function range(from, below) {
  if (from === undefined) return `Under ${below}`;
  return below === Infinity ? `From ${from}` : `${from}–${below - 1}`;
}

/** @param {GpuSummary[]} gpus The commonest model comes first. */
export function byModel(gpus) {
  return [...Map.groupBy(gpus, (gpu) => gpu.model)].sort(([, a], [, b]) => b.length - a.length);
}

/** @type {(gpus: GpuSummary[]) => Kind[]} */
function models(gpus) {
  const names = byModel(gpus).flatMap(([model]) => model ?? []);
  /** @type {(name: string, at: number) => Kind} */
  const kind = (name, at) => ({
    label: name,
    mark: [[SHAPES[at], `model-${at}`]],
    holds: (gpu) => gpu.model === name,
  });
  const last = SHAPES.length - 1;
  return [
    ...names.slice(0, last).map(kind),
    { label: "Others", mark: [[SHAPES[last], "quiet"]], holds: (gpu) => gpu.model !== null },
    { label: "Unknown", mark: MARKS.unknown, holds: () => true },
  ];
}
