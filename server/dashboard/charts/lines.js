// One metric over time. Where samples are missing, the line has a gap.

import { html, svg } from "../parts/dom.js";
import { DAY, MINUTE, moment, quantity, UNKNOWN } from "../parts/format.js";
import { axis, roundedUp } from "./axes.js";
import { drawnNotes } from "./notes.js";

/** @typedef {{timeMs: number, value: number}} Point */
/** @typedef {{sinceMs: number, untilMs: number, stepMs: number, gapMs: number, hasEnded?: boolean}} Span */
/** @typedef {{points: Point[], isLagging?: boolean}} Line */
/** @typedef {{label: string, unit: string, lines: Line[], ceiling?: number | null}} Series */

const [WIDTH, HEIGHT] = [1000, 100];

/**
 * @param {Series} series
 * @param {Span} span
 * @param {import("./notes.js").Note[]} notes
 * @param {number | undefined} cursorMs
 */
export function lineChart({ label, unit, lines, ceiling }, span, notes, cursorMs) {
  const values = lines.flatMap(({ points }) => points.map((point) => point.value));
  const highest = Math.max(0, ...values);
  const top = ceiling && ceiling >= highest ? ceiling : roundTop(highest, unit);
  /** @param {number} timeMs */
  const share = (timeMs) =>
    Math.min(1, Math.max(0, timeMs - span.sinceMs) / (span.untilMs - span.sinceMs));
  /** @param {number} timeMs */
  const x = (timeMs) => (share(timeMs) * WIDTH).toFixed(1);
  /** @param {Point} point */
  const xy = ({ timeMs, value }) => `${x(timeMs)} ${(HEIGHT * (1 - value / top)).toFixed(1)}`;
  /** @param {Line} line */
  const drawn = ({ points, isLagging }) => {
    const stretches = unbroken(points, span.gapMs);
    // A line of no length has round ends, so a lone sample shows as a dot.
    const paths = stretches.map((stretch) => `M${stretch.map(xy).join("L")}h0`);
    const areas = stretches.map((stretch, at) => `${paths[at]}V${HEIGHT}H${x(stretch[0].timeMs)}z`);
    const dots = paths.filter((_, at) => stretches[at].length === 1);
    const style = isLagging ? "line lagging" : lines.length > 1 ? "line among" : "line";
    return [
      lines.length === 1 && svg("path", { class: "area", d: areas.join("") }),
      svg("path", { class: style, d: paths.join("") }),
      dots.length > 0 &&
        svg("path", { class: isLagging ? "dots lagging" : "dots", d: dots.join("") }),
    ];
  };
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": range(values, unit),
    },
    svg("path", {
      class: "grid",
      d: [0, 0.5, 1].map((at) => `M0 ${at * HEIGHT}H${WIDTH}`).join(""),
    }),
    lines.toSorted((a, b) => Number(a.isLagging ?? 0) - Number(b.isLagging ?? 0)).flatMap(drawn),
    cursorMs !== undefined && svg("path", { class: "cursor", d: `M${x(cursorMs)} 0V${HEIGHT}` }),
  );
  const read = lines.flatMap(({ points }) => valueAt(points, span, cursorMs) ?? []);
  const hasReading = cursorMs !== undefined || !span.hasEnded;
  return html(
    "figure",
    {},
    html("figcaption", {}, label, hasReading && html("b", {}, range(read, unit))),
    axis(
      "values",
      values.length > 0 ? [top, top / 2, 0].map((value) => quantity(value, unit)) : [],
    ),
    plot,
    values.length === 0 && html("p", { class: "quiet" }, "Not measured in this period."),
    drawnNotes(notes, share),
    axis("times", timeLabels(span)),
  );
}

/** @type {(highest: number, unit: string) => number} Sizes are round in GiB. */
const roundTop = (highest, unit) =>
  unit === "B" ? 2 ** 30 * roundedUp(Math.max(1, highest / 2 ** 30)) : roundedUp(highest);

/** @type {(points: Point[], span: Span, cursorMs: number | undefined) => number | undefined} Without a cursor, the latest. */
function valueAt(points, { untilMs, stepMs, gapMs }, cursorMs) {
  const [timeMs, maxAgeMs] = cursorMs === undefined ? [untilMs, gapMs] : [cursorMs, stepMs - 1];
  const point = points.findLast((point) => cursorMs === undefined || point.timeMs <= cursorMs);
  return point && timeMs - point.timeMs <= maxAgeMs ? point.value : undefined;
}

/** @type {(values: number[], unit: string) => string} */
function range(values, unit) {
  if (values.length === 0) return UNKNOWN;
  const ends = [Math.min(...values), Math.max(...values)].map((value) => quantity(value, unit));
  return [...new Set(ends)].join(" to ");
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
  const lengthMs = untilMs - sinceMs;
  // Each of the five must differ from the next.
  const [start, end] =
    lengthMs > 4 * DAY ? [5, 10] : lengthMs > DAY ? [5, 16] : [11, lengthMs < 5 * MINUTE ? 19 : 16];
  return [0, 1, 2, 3, 4].map((quarter) =>
    moment(sinceMs + (lengthMs * quarter) / 4).slice(start, end),
  );
}
