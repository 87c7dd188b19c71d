// Reads what the charts of a job show.

import { about } from "../api/calls.js";
import { nowMs } from "../api/clock.js";
import { faultNote, jobNote } from "../charts/notes.js";
import { METRICS } from "../charts/samples.js";
import { DAY, HOUR, MINUTE, number, SECOND } from "../parts/format.js";

/** @import {JobCard, JobDetails} from "../api/records.js" */

const STEPS_MS = [10 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR];
const [MOST_POINTS, MOST_LINES] = [300, 16];

/** @param {Record<string, unknown>} gpu As `lagging_gpu` names one. */
export const slotOf = ({ node, pci }) => `${node}/${pci}`;

/**
 * A line for each card, from a little before the job to a little after.
 * @param {JobDetails} job
 * @param {JobCard[]} cards
 * @param {AbortSignal} signal
 * @returns {Promise<import("../charts/samples.js").Plot>}
 */
export async function samplesOf(job, cards, signal) {
  const [startMs, endMs] = [Date.parse(job.start), job.end ? Date.parse(job.end) : nowMs()];
  const marginMs = Math.max(MINUTE, (endMs - startMs) / 20);
  const span = {
    sinceMs: Math.round(startMs - marginMs),
    untilMs: Math.round(Math.min(nowMs(), endMs + marginMs)),
  };
  const targets = [
    ...new Set(cards.flatMap((card) => card.uuid ?? card.serial ?? (card.pci ? slotOf(card) : []))),
  ];
  const ask = about({ target: targets.slice(0, MOST_LINES) }, signal);
  let stepMs = STEPS_MS.find((ms) => (span.untilMs - span.sinceMs) / ms <= MOST_POINTS) ?? DAY;
  let samples = targets.length > 0 ? await ask.samples(span, stepMs, METRICS) : [];
  // The hourly means are kept for longer than the samples.
  if (targets.length > 0 && samples.length === 0 && stepMs < HOUR && nowMs() - endMs > HOUR) {
    stepMs = HOUR;
    samples = await ask.samples(span, stepMs, METRICS);
  }
  const lines = [...Map.groupBy(samples, slotOf)].map(([slot, samples]) => ({
    samples,
    isLagging: slot === job.lagging_gpu,
  }));
  const faults = job.problems.filter(({ kind }) => kind === "fault");
  const which =
    targets.length > MOST_LINES
      ? `${MOST_LINES} of its ${number(targets.length)} GPUs`
      : "each GPU";
  return {
    ...span,
    stepMs,
    lines,
    hasEnded: job.end !== null,
    notes: [jobNote(job), ...faults.map(faultNote)],
    remark: `A line for ${which}`,
  };
}
