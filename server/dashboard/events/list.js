// Events as a table, newest first.

import { html } from "../parts/dom.js";
import { moment, words } from "../parts/format.js";
import { FAULT_MARK, icon, MARKS } from "../parts/marks.js";
import { standing } from "../parts/standing.js";
import { table } from "../parts/table.js";
import { empty, jobLink, leftOut, listed, placeLink, quiet } from "../parts/widgets.js";

/** @import {Event} from "../api/records.js" */

/** @type {Record<string, import("../parts/marks.js").Mark | undefined>} */
const KIND_MARKS = { fault: FAULT_MARK, gpu_missing: MARKS.missing, node_stale: MARKS.stale };

/** @type {import("../parts/table.js").Column<Event>[]} */
const COLUMNS = [
  { label: "Time", cell: (event) => quiet(moment(event.time)) },
  { label: "Event", cell: (event) => [icon(markOf(event) ?? []), words(event.kind)] },
  { label: "Where", cell: placeLink },
  { label: "What happened", cell: story, style: "text" },
];

/** @param {{events: Event[], truncated: boolean}} log */
export function eventList({ events, truncated }) {
  if (events.length === 0) return [empty("There are no such events.")];
  /** @param {Event} event */
  const key = (event) => [event.time, event.kind, event.node, event.pci].join();
  return [
    table(COLUMNS, events, { key, style: "events" }),
    truncated && leftOut("Older ones", "gpuinv events"),
  ];
}

/** @param {Event} event */
function markOf({ kind, severity }) {
  const isOpened = kind === "finding_opened" && severity !== null;
  return isOpened ? MARKS[standing({ health: severity })] : KIND_MARKS[kind];
}

/** @param {Event} event Where its summary names a job, that is a link. */
function story({ summary, author, jobs }) {
  const pieces = summary.split(/([\s(),]+)/);
  const unnamed = jobs.filter((job) => !pieces.includes(job));
  return [
    ...(jobs.length > 0
      ? pieces.map((word) => (jobs.includes(word) ? jobLink(word) : word))
      : [summary]),
    author && quiet(` · ${author}`),
    unnamed.length > 0 && html("p", { class: "holders" }, "Jobs: ", listed(unnamed.map(jobLink))),
  ];
}
