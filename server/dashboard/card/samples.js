// A card's charts, with one cursor through all of them that the pointer and the keyboard both move.

import { fill, html, setText } from "../parts/dom.js";
import { DAY, duration, HOUR, MINUTE, moment, SECOND } from "../parts/format.js";
import { chooser, panel, quiet } from "../parts/widgets.js";
import { chart } from "./chart.js";

/** @import {Gpu, Sample} from "../api/records.js" */

const PERIODS = [
  { name: "1h", label: "Hour", lengthMs: HOUR, stepMs: 10 * SECOND },
  { name: "1d", label: "Day", lengthMs: DAY, stepMs: 5 * MINUTE },
  { name: "7d", label: "Week", lengthMs: 7 * DAY, stepMs: HOUR },
  { name: "30d", label: "Month", lengthMs: 30 * DAY, stepMs: 3 * HOUR },
  { name: "365d", label: "Year", lengthMs: 365 * DAY, stepMs: DAY },
];

/** @type {{name: string, label: string, unit: string, ceiling?: (gpu?: Gpu) => number | null | undefined}[]} */
const METRICS = [
  { name: "util", label: "Utilisation", unit: "%", ceiling: () => 100 },
  { name: "memory_used", label: "Memory in use", unit: "B", ceiling: (gpu) => gpu?.memory },
  { name: "temp", label: "Temperature", unit: "°C", ceiling: () => 100 },
  { name: "memory_temp", label: "Memory temperature", unit: "°C", ceiling: () => 100 },
  { name: "power", label: "Power", unit: "W", ceiling: (gpu) => gpu?.power_limit },
  { name: "sm_clock", label: "Clock", unit: "MHz" },
];

export function samplesPanel() {
  const periods = chooser("period", "Period", PERIODS, "1d");
  const label = "Charts. The left and right arrow keys move through the samples.";
  const charts = html("div", {
    class: "charts padded",
    tabindex: 0,
    role: "group",
    "aria-label": label,
  });
  const reading = quiet("");
  let period = PERIODS[0];
  /** @type {{samples: Sample[], gpu?: Gpu, stepMs: number, span: import("./chart.js").Span} | undefined} */
  let shown;
  /** @type {number | undefined} */
  let cursorMs;

  const times = () => shown?.samples.map((sample) => sample.time.getTime()) ?? [];

  /** @param {number | undefined} timeMs */
  function draw(timeMs) {
    if (!shown) return;
    cursorMs = timeMs;
    const { samples, gpu, stepMs, span } = shown;
    const drawn = METRICS.map(({ name, label, unit, ceiling }) => {
      const points = samples.flatMap(({ time, [name]: value }) =>
        typeof value === "number" ? { timeMs: time.getTime(), value } : [],
      );
      return chart({ label, unit, points, ceiling: ceiling?.(gpu) }, span, cursorMs);
    });
    fill(charts, drawn);
    setText(reading, timeMs === undefined ? `Means of ${duration(stepMs)}` : moment(timeMs));
  }

  charts.addEventListener("pointermove", ({ target, clientX }) => {
    const plot = target instanceof Element && target.closest("svg")?.getBoundingClientRect();
    if (!plot || !shown) return draw(undefined);
    const { sinceMs, untilMs } = shown.span;
    const wanted = sinceMs + ((clientX - plot.left) / plot.width) * (untilMs - sinceMs);
    draw(times().sort((a, b) => Math.abs(a - wanted) - Math.abs(b - wanted))[0]);
  });
  charts.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const all = times();
    const at = cursorMs === undefined ? all.length - 1 : all.indexOf(cursorMs) + step;
    draw(all[at] ?? cursorMs);
  });
  for (const type of ["blur", "pointerleave"]) charts.addEventListener(type, () => draw(undefined));

  return {
    element: panel("Samples", [reading, periods.element], charts),
    /** @param {import("../view.js").View} view */
    adopt(view) {
      period = periods.adopt(view);
    },
    /**
     * @param {ReturnType<typeof import("../api/calls.js").about>} ask
     * @param {Gpu} [gpu]
     */
    async load(ask, gpu) {
      const [{ lengthMs, stepMs }, untilMs] = [period, Date.now()];
      // Long periods are dear to read, and change little.
      const ageMs = shown?.stepMs === stepMs ? untilMs - shown.span.untilMs : Infinity;
      if (ageMs < Math.min(stepMs, MINUTE)) return;
      const sinceMs = untilMs - lengthMs;
      const metrics = METRICS.map(({ name }) => name);
      const samples = await ask.samples(sinceMs, stepMs, metrics);
      samples.sort((a, b) => a.time.getTime() - b.time.getTime());
      shown = { samples, gpu, stepMs, span: { sinceMs, untilMs, gapMs: gapMs(samples, stepMs) } };
      draw(cursorMs);
    },
  };
}

/**
 * The longest time between samples that is no gap. A node may tick less often than once a step.
 * @param {Sample[]} samples
 * @param {number} stepMs
 */
function gapMs(samples, stepMs) {
  const spaces = samples
    .slice(1)
    .map(({ time }, at) => time.getTime() - samples[at].time.getTime());
  const usual = spaces.sort((a, b) => a - b)[Math.floor((spaces.length - 1) / 2)] ?? 0;
  return 2.5 * Math.max(stepMs, Math.min(usual, 10 * MINUTE));
}
