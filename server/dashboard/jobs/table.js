// Jobs as a table.

import { html } from "../parts/dom.js";
import {
  amount,
  elapsed,
  energy,
  number,
  SECOND,
  shortened,
  shortMoment,
  UNKNOWN,
} from "../parts/format.js";
import { FAULT_MARK, icon } from "../parts/marks.js";
import { shareCell, table } from "../parts/table.js";
import {
  empty,
  folded,
  jobLink,
  leftOut,
  listed,
  nodeLink,
  panel,
  quiet,
  userLink,
} from "../parts/widgets.js";

/** @import {Job} from "../api/records.js" */

const MOST_BRIEF_ROWS = 5;

/** @type {(import("../parts/table.js").Column<Job> & {isMinor?: boolean})[]} */
export const JOB_COLUMNS = [
  {
    label: "Job",
    sort: "job",
    cell: ({ job, name }) => [
      job ? jobLink(job) : quiet("Processes"),
      name && quiet(` ${shortened(name, 28)}`),
    ],
  },
  { label: "User", sort: "user", cell: ({ user }) => (user ? userLink(user) : UNKNOWN) },
  { label: "Account", sort: "account", isMinor: true, cell: (job) => job.account ?? UNKNOWN },
  { label: "Nodes", isMinor: true, cell: (job) => listed(job.nodes.map(nodeLink), 2) },
  { label: "Start", sort: "-start", cell: (job) => shortMoment(job.start) },
  {
    label: "End",
    sort: "-end",
    cell: ({ end, running }) =>
      end ? shortMoment(end) : running ? html("b", {}, "Running") : UNKNOWN,
  },
  {
    label: "Length",
    sort: "-elapsed",
    style: "number",
    isMinor: true,
    cell: (job) => elapsed(job.elapsed * SECOND),
  },
  { label: "GPUs", sort: "-gpus", style: "number", cell: (job) => number(job.gpus) },
  { label: "Utilisation", sort: "-util", style: "number", cell: (job) => shareCell(job.util) },
  { label: "GPU-hours", sort: "-gpu_hours", style: "number", cell: (job) => amount(job.gpu_hours) },
  {
    label: "Idle",
    sort: "-idle_hours",
    style: "number",
    isMinor: true,
    cell: (job) => amount(job.idle_hours),
  },
  {
    label: "Energy",
    sort: "-energy_kwh",
    style: "number",
    isMinor: true,
    cell: (job) => energy(job.energy_kwh),
  },
  {
    label: "Faults",
    sort: "-faults",
    style: "number",
    cell: ({ faults }) =>
      faults > 0 ? [icon(FAULT_MARK), html("b", {}, number(faults))] : quiet("0"),
  },
];

/** @param {Job} job Plain processes have no id. */
const key = ({ job, user, nodes, start }) => [job ?? nodes[0], user, start].join();

/** @type {(jobs: Job[], sort: string) => Element} */
export const jobTable = (jobs, sort) => table(JOB_COLUMNS, jobs, { key, style: "jobs", sort });

/**
 * The jobs of a node or a card, in the main columns. Those that met a fault are shown however old.
 * @param {{jobs: Job[], truncated: boolean}} list
 * @param {string} period As in "the last 7 days".
 * @param {boolean} stale Then nobody knows what runs there.
 */
export function jobsPanel({ jobs, truncated }, period, stale = false) {
  const shown = jobs.filter((job, at) => at < MOST_BRIEF_ROWS || !job.end || job.faults > 0);
  const columns = JOB_COLUMNS.filter((column) => !column.isMinor);
  const others = jobs.filter((job) => !shown.includes(job));
  const running = jobs.filter((job) => job.running).length;
  const all = `${truncated ? "over " : ""}${number(jobs.length)} in ${period}`;
  const tally = stale ? `${all}; what runs now is unknown` : `${number(running)} running, ${all}`;
  return panel(
    "Jobs",
    quiet(tally),
    jobs.length > 0
      ? table(columns, shown, { key, style: "jobs" })
      : empty(`No job was seen here in ${period}.`),
    others.length > 0 &&
      folded(
        `${number(others.length)} more, which met no fault`,
        table(columns, others, { key, style: "jobs" }),
      ),
    truncated && leftOut("Older ones", "gpuinv jobs"),
  );
}
