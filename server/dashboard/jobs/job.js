// One job: what it used, what went wrong around it, and how each of its GPUs worked.

import { jobDetails } from "../api/calls.js";
import { samplesPanel } from "../charts/samples.js";
import { cache } from "../parts/cache.js";
import { fill, html } from "../parts/dom.js";
import {
  amount,
  counted,
  elapsed,
  energy,
  moment,
  number,
  quantity,
  SECOND,
  sentence,
  shortPci,
  UNKNOWN,
} from "../parts/format.js";
import { FAULT_MARK, icon, MARKS } from "../parts/marks.js";
import { standing } from "../parts/standing.js";
import { shareCell, table } from "../parts/table.js";
import {
  empty,
  leftOut,
  listed,
  nodeLink,
  panel,
  quiet,
  tag,
  total,
  userLink,
} from "../parts/widgets.js";
import { gpuAddress } from "../view.js";
import { samplesOf, slotOf } from "./samples.js";
import { usageTotals } from "./totals.js";

/** @import {JobCard, JobDetails, Problem} from "../api/records.js" */

/** @type {Record<string, string | undefined>} */
const KIND_NAMES = { slurm: "Slurm job", pod: "Pod", lease: "Lease" };
const MOST_ROWS = 256;

/**
 * @param {string} id
 * @returns {import("../view.js").Page}
 */
export function jobPage(id) {
  const [top, bottom] = [html("div", { class: "stack" }), html("div")];
  const [charts, lastSamples] = [samplesPanel(), cache(30 * SECOND)];
  return {
    title: `Job ${id}`,
    element: html("div", { class: "stack" }, top, charts.element, bottom),
    async load(_, signal) {
      const job = await jobDetails(id, signal);
      const cards = suspectsFirst(job);
      charts.show(await lastSamples(job.start, () => samplesOf(job, cards, signal)));
      fill(top, heading(job), html("div", { class: "totals" }, totals(job)), problemsPanel(job));
      fill(bottom, cardsPanel(job, cards));
    },
  };
}

/** @param {JobDetails} job A large job's tables and charts are cut, and must not lose these. */
function suspectsFirst({ cards, problems, lagging_gpu: lagging }) {
  const troubled = new Set(problems.map(slotOf));
  /** @param {JobCard} card */
  const rank = (card) => (slotOf(card) === lagging ? 0 : troubled.has(slotOf(card)) ? 1 : 2);
  return cards.toSorted((a, b) => rank(a) - rank(b));
}

/** @param {JobDetails} job */
function heading(job) {
  const time = job.end
    ? `From ${moment(job.start)} to ${moment(job.end)}`
    : `Since ${moment(job.start)}`;
  const lagging = job.cards.find((card) => slotOf(card) === job.lagging_gpu);
  return html(
    "header",
    { class: "heading" },
    html("h1", {}, quiet(`${KIND_NAMES[job.kind] ?? "Job"} `), job.job),
    html("span", { class: "badge" }, job.end ? "Ended" : job.running ? "Running" : "Node is stale"),
    job.name && tag(job.name),
    job.account && tag(`${job.kind === "pod" ? "namespace" : "account"}=${job.account}`),
    html(
      "p",
      { class: "quiet" },
      `${time}, by `,
      job.user ? userLink(job.user) : "an unknown user",
      ", on ",
      listed(job.nodes.map(nodeLink), 8),
    ),
    lagging &&
      html("p", { class: "notice" }, cardLink(lagging), ` lagged behind: ${job.lag_reason}.`),
  );
}

/** @param {JobDetails} job */
const totals = (job) => [
  total("GPUs", number(job.gpus), `on ${counted(job.nodes.length, "node")}`),
  ...usageTotals(job, `in ${elapsed(job.elapsed * SECOND)}`),
  total("Peak memory", quantity(job.memory_peak, "B"), "on one GPU"),
  total("Faults", number(job.faults), "while it held its GPUs", {
    mark: job.faults > 0 && FAULT_MARK,
  }),
];

/** @param {JobCard} card */
const cardLink = (card) =>
  html("a", { href: gpuAddress(card) }, `${card.node}/${card.pci ? shortPci(card.pci) : "?"}`);

/** @param {JobDetails} job */
function problemsPanel({ problems, cards }) {
  /** @param {Problem} problem */
  const place = (problem) => {
    const card = cards.find((card) => slotOf(card) === slotOf(problem));
    return card ? cardLink(card) : [nodeLink(problem.node), problem.port && ` ${problem.port}`];
  };
  /** @param {Problem} problem */
  const kind = ({ severity }) =>
    severity
      ? [icon(MARKS[standing({ health: severity })]), sentence(severity)]
      : [icon(FAULT_MARK), "Fault"];
  /** @param {Problem} problem */
  const story = ({ kind, summary, until }) => [
    sentence(summary),
    kind === "finding" && quiet(until ? ` · until ${moment(until)}` : " · still open"),
  ];
  /** @type {import("../parts/table.js").Column<Problem>[]} */
  const columns = [
    { label: "Time", cell: ({ time }) => quiet(moment(time)) },
    { label: "Event", cell: kind },
    { label: "Where", cell: place },
    { label: "What happened", cell: story, style: "text" },
  ];
  const shown = problems.slice(-MOST_ROWS);
  return panel(
    "Faults and findings",
    quiet("Of its GPUs, ports and nodes, from 10 minutes before the job to 10 after"),
    shown.length > 0
      ? table(columns, shown, {
          key: (it) => [it.time, slotOf(it), it.summary].join(),
          style: "events",
        })
      : empty("None was recorded."),
    beyondRows(problems.length, "older"),
  );
}

/** @type {(count: number, which: string) => Element | false} */
const beyondRows = (count, which) =>
  count > MOST_ROWS && leftOut(`${number(count - MOST_ROWS)} ${which} ones`, "gpuinv job");

/** @type {(job: JobDetails, cards: JobCard[]) => Element} */
function cardsPanel(job, cards) {
  /** @param {JobCard} card */
  const name = (card) => [
    cardLink(card),
    card.gpu_instance !== null && quiet(` MIG instance ${card.gpu_instance}`),
    slotOf(card) === job.lagging_gpu && html("b", {}, " lagged"),
  ];
  /** @type {import("../parts/table.js").Column<JobCard>[]} */
  const columns = [
    { label: "GPU", cell: name },
    { label: "Model", cell: (card) => card.model ?? UNKNOWN },
    { label: "Serial", cell: (card) => quiet(card.serial ?? UNKNOWN) },
    { label: "Utilisation", style: "number", cell: (card) => shareCell(card.util) },
    { label: "SMs that worked", style: "number", cell: (card) => shareCell(card.sm_active) },
    { label: "Clock at work", style: "number", cell: (card) => quantity(card.sm_clock, "MHz") },
    { label: "Peak memory", style: "number", cell: (card) => quantity(card.memory_peak, "B") },
    { label: "GPU-hours", style: "number", cell: (card) => amount(card.gpu_hours) },
    { label: "Idle", style: "number", cell: (card) => amount(card.idle_hours) },
    { label: "Energy", style: "number", cell: (card) => energy(card.energy_kwh) },
  ];
  /** @param {JobCard} card */
  const key = (card) => [slotOf(card), card.uuid, card.gpu_instance].join();
  const rows = table(columns, cards.slice(0, MOST_ROWS), { key, style: "cards" });
  return panel("GPUs", null, rows, beyondRows(cards.length, "other"));
}
