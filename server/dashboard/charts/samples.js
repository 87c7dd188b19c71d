// The charts of a card or a job, with one cursor through all of them that the pointer and the keyboard both move.

import { fill, html, setText } from "../parts/dom.js";
import { duration, MINUTE, moment } from "../parts/format.js";
import { legend, panel, quiet } from "../parts/widgets.js";
import { lineChart } from "./lines.js";

/** @import {Gpu, Sample} from "../api/records.js" */
/** @import {Mark} from "../parts/marks.js" */
/** @import {Note} from "./notes.js" */
/**
 * @typedef {object} Plot
 * @property {number} sinceMs
 * @property {number} untilMs
 * @property {number} stepMs
 * @property {{samples: Sample[], isLagging?: boolean}[]} lines
 * @property {Note[]} notes
 * @property {Gpu} [gpu] Its limits are the tops of the charts.
 * @property {boolean} [hasEnded] Then its last samples tell nothing of the present.
 * @property {string} [remark]
 */

/** @type {{name: string, label: string, unit: string, ceiling?: (gpu?: Gpu) => number | null | undefined}[]} */
const CHARTS = [
  { name: "util", label: "Utilisation", unit: "%", ceiling: () => 100 },
  { name: "memory_used", label: "Memory in use", unit: "B", ceiling: (gpu) => gpu?.memory },
  { name: "temp", label: "Temperature", unit: "°C", ceiling: () => 100 },
  { name: "memory_temp", label: "Memory temperature", unit: "°C", ceiling: () => 100 },
  { name: "power", label: "Power", unit: "W", ceiling: (gpu) => gpu?.power_limit },
  { name: "sm_clock", label: "Clock", unit: "MHz" },
];

export const METRICS = CHARTS.map(({ name }) => name);

/** @type {[Mark, string]} */
const LAGGING = [[["M0 4h10v2H0z", "warning"]], "The GPU that lagged"];

/** @param {Element[]} controls */
export function samplesPanel(...controls) {
  const label = "Charts. The left and right arrow keys move through the samples.";
  const charts = html("div", {
    class: "charts padded",
    tabindex: 0,
    role: "group",
    "aria-label": label,
  });
  const [key, about] = [html("div"), quiet("")];
  const reading = html("p", { "aria-live": "polite" });
  /** @type {Plot & {gapMs: number, stops: number[]} | undefined} */
  let shown;
  /** @type {number | undefined} */
  let cursorMs;

  /** @param {number | undefined} timeMs */
  function draw(timeMs) {
    if (!shown) return;
    cursorMs = timeMs;
    const plot = shown;
    const drawn = CHARTS.map(({ name, label, unit, ceiling }) => {
      const lines = plot.lines.map(({ samples, isLagging }) => ({
        isLagging,
        points: samples.flatMap(({ timeMs, [name]: value }) =>
          typeof value === "number" ? { timeMs, value } : [],
        ),
      }));
      return lineChart(
        { label, unit, lines, ceiling: ceiling?.(plot.gpu) },
        plot,
        plot.notes,
        timeMs,
      );
    });
    fill(charts, drawn);
    fill(
      reading,
      timeMs !== undefined && [
        html("b", {}, moment(timeMs)),
        ...notesAt(plot, timeMs).map(({ text }) => ` · ${text}`),
      ],
    );
  }

  charts.addEventListener("pointermove", ({ target, clientX }) => {
    const figure = target instanceof Element ? target.closest("figure") : null;
    const plot = figure?.querySelector("svg")?.getBoundingClientRect();
    if (!plot || !shown) return draw(undefined);
    const { sinceMs, untilMs, stops } = shown;
    const wanted = sinceMs + ((clientX - plot.left) / plot.width) * (untilMs - sinceMs);
    const nearest = stops.toSorted((a, b) => Math.abs(a - wanted) - Math.abs(b - wanted))[0];
    if (nearest !== cursorMs) draw(nearest);
  });
  charts.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step === undefined || event.altKey || event.metaKey || !shown) return;
    event.preventDefault();
    const { stops } = shown;
    const at = cursorMs === undefined ? stops.length - 1 : stops.indexOf(cursorMs) + step;
    draw(stops[at] ?? cursorMs);
  });
  for (const type of ["blur", "pointerleave"]) charts.addEventListener(type, () => draw(undefined));

  return {
    element: panel(
      "Samples",
      [about, ...controls],
      html("div", { class: "chart-key" }, key, reading),
      charts,
    ),
    /** @param {Plot} plot */
    show(plot) {
      const notes = plot.notes.filter(
        (note) => note.untilMs >= plot.sinceMs && note.sinceMs <= plot.untilMs,
      );
      const times = plot.lines.flatMap(({ samples }) => samples.map((sample) => sample.timeMs));
      // The cursor stops at faults and tests too, since a GPU that has failed may have no samples.
      const marked = notes.filter((note) => note.kind !== "job").map((note) => note.sinceMs);
      shown = {
        ...plot,
        notes,
        gapMs: gapMs(ascending(times), plot.stepMs),
        stops: ascending([...times, ...marked]),
      };
      /** @type {[Mark, string, number?][]} */
      const entries = [...Map.groupBy(notes, (note) => note.label)].map(([label, own]) => [
        own[0].mark,
        label,
        own.length,
      ]);
      fill(
        key,
        legend(plot.lines.some((line) => line.isLagging) ? [...entries, LAGGING] : entries),
      );
      setText(
        about,
        [plot.remark, `Means of ${duration(plot.stepMs)}`].filter(Boolean).join(" · "),
      );
      draw(cursorMs !== undefined && shown.stops.includes(cursorMs) ? cursorMs : undefined);
    },
  };
}

/** @param {number[]} times */
const ascending = (times) => [...new Set(times)].sort((a, b) => a - b);

/** @type {(plot: Plot, timeMs: number) => Note[]} Those of the step that begins then, or of that very moment. */
function notesAt({ notes, stepMs }, timeMs) {
  const endMs = timeMs + (timeMs % stepMs === 0 ? stepMs : 1);
  return notes.filter(({ sinceMs, untilMs }) => sinceMs < endMs && untilMs >= timeMs);
}

/**
 * The longest time between samples that is no gap. A node may tick less often than once a step.
 * @param {number[]} times
 * @param {number} stepMs
 */
function gapMs(times, stepMs) {
  const spaces = times.slice(1).map((timeMs, at) => timeMs - times[at]);
  const usual = spaces.sort((a, b) => a - b)[Math.floor((spaces.length - 1) / 2)] ?? 0;
  return 2.5 * Math.max(stepMs, Math.min(usual, 10 * MINUTE));
}
