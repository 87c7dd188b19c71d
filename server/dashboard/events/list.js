// Events as a table, newest first.

import { html } from "../parts/dom.js";
import { moment, words } from "../parts/format.js";
import { icon, MARKS } from "../parts/marks.js";
import { standing } from "../parts/standing.js";
import { empty, placeLink, quiet, table } from "../parts/widgets.js";

/** @import {Event} from "../api/records.js" */

/** @type {Record<string, import("../parts/marks.js").Mark | undefined>} */
const KIND_MARKS = { gpu_missing: MARKS.missing, node_stale: MARKS.stale };

/** @param {{events: Event[], truncated: boolean}} log */
export function eventList({ events, truncated }) {
  if (events.length === 0) return [empty("There are no such events.")];
  const rest = html(
    "p",
    { class: "empty" },
    "Older ones are left out. ",
    html("code", {}, "gpuinv events"),
    " has them all.",
  );
  return [
    table(["Time", "Event", "Where", "What happened"], events.map(row), "events"),
    truncated && rest,
  ];
}

/** @param {Event} event */
function row(event) {
  const opened = event.kind === "finding_opened" && event.severity;
  const mark = opened ? MARKS[standing({ health: opened })] : KIND_MARKS[event.kind];
  const cells = [
    quiet(moment(event.time)),
    [icon(mark ?? []), words(event.kind)],
    placeLink(event),
    [event.summary, event.author && quiet(` · ${event.author}`)],
  ];
  return { key: [event.time, event.kind, event.node, event.pci].join(), cells };
}
