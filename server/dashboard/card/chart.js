// One metric over time. Where samples are missing, the line has a gap.

import { html, svg } from "../parts/dom.js";
import { DAY, moment, quantity } from "../parts/format.js";
import { quiet } from "../parts/widgets.js";

/** @typedef {{timeMs: number, value: number}} Point */
/** @typedef {{sinceMs: number, untilMs: number, gapMs: number}} Span */
/** @typedef {{label: string, unit: string, points: Point[], ceiling?: number | null}} Series */

const [WIDTH, HEIGHT] = [1000, 100];

/**
 * @param {Series} series
 * @param {Span} span
 * @param {number | undefined} cursorMs
 */
export function chart({ label, unit, points, ceiling }, span, cursorMs) {
  if (points.length === 0) {
    const nothing = html("p", { class: "empty" }, "Not measured in this period.");
    return html("figure", {}, html("figcaption", {}, label), nothing);
  }
  const values = points.map((point) => point.value);
  const [lowest, highest] = [Math.min(...values), Math.max(...values)];
  const top = Math.max(ceiling ?? 0, highest) || 1;
  /** @param {number} timeMs */
  const x = (timeMs) =>
    (Math.max(0, timeMs - span.sinceMs) / (span.untilMs - span.sinceMs)) * WIDTH;
  /** @param {Point} point */
  const xy = ({ timeMs, value }) =>
    `${x(timeMs).toFixed(1)} ${(HEIGHT * (1 - value / top)).toFixed(1)}`;

  const stretches = unbroken(points, span.gapMs);
  // A line of no length has round ends, so a lone sample shows as a dot.
  const lines = stretches.map((stretch) => `M${stretch.map(xy).join("L")}h0`);
  const areas = stretches.map((stretch, at) => `${lines[at]}V${HEIGHT}H${x(stretch[0].timeMs)}z`);
  const read = points.findLast(({ timeMs }) => cursorMs === undefined || timeMs === cursorMs);
  const isCurrent = cursorMs !== undefined || span.untilMs - (read?.timeMs ?? 0) <= span.gapMs;
  const range = `${quantity(lowest, unit)} to ${quantity(highest, unit)}`;
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": range,
    },
    svg("path", {
      class: "grid",
      d: [0, 0.5, 1].map((at) => `M0 ${at * HEIGHT}H${WIDTH}`).join(""),
    }),
    svg("path", { class: "area", d: areas.join("") }),
    svg("path", { class: "line", d: lines.join("") }),
    cursorMs !== undefined && svg("path", { class: "cursor", d: `M${x(cursorMs)} 0V${HEIGHT}` }),
  );
  return html(
    "figure",
    {},
    html("figcaption", {}, label, html("b", {}, quantity(isCurrent ? read?.value : null, unit))),
    axis(
      "values",
      [top, top / 2, 0].map((value) => quantity(value, unit)),
    ),
    plot,
    axis("times", timeLabels(span)),
  );
}

/** @type {(points: Point[], gapMs: number) => Point[][]} */
function unbroken(points, gapMs) {
  /** @type {Point[][]} */
  const stretches = [];
  for (const [at, point] of points.entries()) {
    if (at === 0 || point.timeMs - points[at - 1].timeMs > gapMs) stretches.push([]);
    stretches.at(-1)?.push(point);
  }
  return stretches;
}

/** @param {Span} span */
function timeLabels({ sinceMs, untilMs }) {
  const [start, end] = untilMs - sinceMs > DAY ? [5, 10] : [11, 16];
  const times = [0, 1, 2, 3, 4].map((quarter) => sinceMs + ((untilMs - sinceMs) * quarter) / 4);
  return times.map((timeMs) => moment(timeMs).slice(start, end));
}

/** @type {(style: string, labels: string[]) => Element} */
const axis = (style, labels) =>
  html("div", { class: style, "aria-hidden": "true" }, labels.map(quiet));
