// What is marked on a chart of samples: faults and tests above it, and jobs under it.

import { svg } from "../parts/dom.js";
import { moment } from "../parts/format.js";
import { FAULT_MARK, icon, testMark } from "../parts/marks.js";
import { address } from "../view.js";
import { percent } from "./axes.js";

/** @import {Mark} from "../parts/marks.js" */
/**
 * @typedef {object} Note
 * @property {"fault" | "test" | "job"} kind
 * @property {string} label What the legend calls its like.
 * @property {Mark} mark
 * @property {string} text
 * @property {number} sinceMs
 * @property {number} untilMs
 * @property {string} [href]
 */

/** @type {Mark} */
const JOB_MARK = [["M0 3h10v4H0z", "job"]];
const MARK_SIZE = 11;

/** @type {(fault: {time: string, summary: string}) => Note} */
export function faultNote({ time, summary }) {
  const timeMs = Date.parse(time);
  return {
    kind: "fault",
    label: "Fault",
    mark: FAULT_MARK,
    text: summary,
    sinceMs: timeMs,
    untilMs: timeMs,
  };
}

/** @type {(run: import("../api/records.js").DiagRun) => Note} */
export function testNote({ end, level, result }) {
  const [timeMs, text] = [Date.parse(end), `${level} test: ${result}`];
  return {
    kind: "test",
    label: `Test: ${result}`,
    mark: testMark(result),
    text,
    sinceMs: timeMs,
    untilMs: timeMs,
  };
}

/** @type {(job: import("../api/records.js").Job) => Note} */
export function jobNote({ job, user, start, end }) {
  return {
    kind: "job",
    label: "Job",
    mark: JOB_MARK,
    text: `${job ? `job ${job}` : "processes"} of ${user ?? "an unknown user"}`,
    sinceMs: Date.parse(start),
    untilMs: end ? Date.parse(end) : Infinity,
    href: job ? address({ job }) : undefined,
  };
}

/**
 * A layer over a chart. The chart is stretched to its box, which would distort the symbols.
 * @param {Note[]} notes
 * @param {(timeMs: number) => number} share Where a time lies, from 0 to 1.
 */
export function drawnNotes(notes, share) {
  /** @param {Note} note */
  const bar = ({ text, href, sinceMs, untilMs }) => {
    const width = percent(Math.max(0.003, share(untilMs) - share(sinceMs)));
    const rect = svg("rect", { x: percent(share(sinceMs)), y: "100%", width, height: 7, rx: 2 });
    // The table of jobs has the same links for the keyboard.
    return svg("a", { class: "job", href, tabindex: -1 }, svg("title", {}, text), rect);
  };
  /** @param {Note} note */
  const pin = ({ kind, mark, text, sinceMs }) => {
    const x = percent(share(sinceMs));
    const symbol = icon(mark, { x, y: -MARK_SIZE - 2, width: MARK_SIZE, height: MARK_SIZE });
    return svg(
      "g",
      { class: kind },
      svg("title", {}, `${moment(sinceMs)}: ${text}`),
      svg("line", { x1: x, x2: x, y2: "100%" }),
      svg("g", { transform: `translate(${-MARK_SIZE / 2})` }, symbol),
    );
  };
  return svg(
    "svg",
    { class: "notes", "aria-hidden": "true" },
    notes.map((note) => (note.kind === "job" ? bar(note) : pin(note))),
  );
}
