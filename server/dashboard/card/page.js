// One card: how it stands, its samples, jobs and tests, and its life story.

import { about, fieldsOf } from "../api/calls.js";
import { nowMs } from "../api/clock.js";
import { NOT_FOUND, Refusal } from "../api/transport.js";
import { faultNote, jobNote, testNote } from "../charts/notes.js";
import { METRICS, samplesPanel } from "../charts/samples.js";
import { eventList } from "../events/list.js";
import { jobsPanel } from "../jobs/table.js";
import { cache } from "../parts/cache.js";
import { chooser } from "../parts/controls.js";
import { fill, html } from "../parts/dom.js";
import { factsPanel } from "../parts/facts.js";
import { findingsPanel } from "../parts/findings.js";
import {
  duration,
  gpuName,
  moment,
  quantity,
  SECOND,
  sentence,
  shortPci,
} from "../parts/format.js";
import { PERIODS } from "../parts/periods.js";
import { badge, notices, obstacleNames } from "../parts/standing.js";
import { nodeLink, panel, quiet, tag } from "../parts/widgets.js";
import { judgedRuns, testsPanel } from "./tests.js";

/** @import {Card, Gpu} from "../api/records.js" */

const [MOST_EVENTS, MOST_JOBS] = [200, 500];
const MAIN_FACTS = "serial uuid pci memory driver vbios sources throttle processes".split(" ");

/**
 * @param {string} target
 * @returns {import("../view.js").Page}
 */
export function cardPage(target) {
  const [top, story, side] = [
    html("header", { class: "heading" }),
    html("div", { class: "stack" }),
    html("div"),
  ];
  const periods = chooser("period", "Period", PERIODS, "1d");
  const [samples, lastPeriod] = [samplesPanel(periods.element), cache(15 * SECOND)];
  const columns = html("div", { class: "columns" }, html("div", {}, samples.element, story), side);
  return {
    title: target,
    element: html("div", { class: "stack" }, top, columns),
    adopt: periods.adopt,
    async load(view, signal) {
      const period = periods.adopt(view);
      const cards = await about({ target }, signal).cards();
      if (cards.length !== 1)
        throw new Refusal(NOT_FOUND, `'${target}' names ${cards.length} cards, not one`);
      const [card] = cards;
      // A UUID follows the card through every node that it has been in.
      const ask = about({ target: card.uuid ?? target }, signal);
      const [seats, fields, findings, log, history, { list, ...plot }] = await Promise.all([
        ask.rows("gpus"),
        fieldsOf("gpu", signal),
        ask.findings(),
        ask.events(MOST_EVENTS),
        ask.cardHistory(card.card),
        lastPeriod([card.card, period.name].join(), () => readPeriod(ask, period)),
      ]);
      // A card that has moved is still missed in the slot that it left.
      /** @type {Gpu | undefined} */
      const gpu = seats.find((seat) => seat.state !== "missing") ?? seats[0];
      const faults = history.events.filter(({ kind }) => kind === "fault");
      const notes = [
        ...list.jobs.map(jobNote),
        ...judgedRuns(history).map(testNote),
        ...faults.map(faultNote),
      ];
      const remark = list.truncated ? `Only the last ${MOST_JOBS} jobs are marked` : undefined;
      samples.show({ ...plot, notes, gpu, remark });
      fill(top, gpu ? heading(gpu) : headingWithoutSlot(card), suspicion(card));
      fill(
        story,
        jobsPanel(list, period.words, gpu?.stale),
        testsPanel(history, gpu?.diag),
        panel("Life story", quiet(memoryErrors(card)), stays(card), eventList(log)),
      );
      fill(
        side,
        findingsPanel(findings, seats, { unfolded: true, past: { jobs: list.jobs, of: "card" } }),
        gpu && factsPanel(fields, gpu, MAIN_FACTS),
      );
    },
  };
}

/**
 * @param {ReturnType<typeof about>} ask
 * @param {(typeof PERIODS)[number]} period
 */
async function readPeriod(ask, { lengthMs, stepMs }) {
  const untilMs = nowMs();
  const span = { sinceMs: untilMs - lengthMs, untilMs };
  const [samples, list] = await Promise.all([
    ask.samples(span, stepMs, METRICS),
    ask.jobs({ sinceMs: span.sinceMs, limit: MOST_JOBS }),
  ]);
  return { ...span, stepMs, lines: [{ samples }], list };
}

/** @param {Card} card Whether its failures go with it or with its slot. */
function suspicion({ suspect, suspect_evidence: evidence }) {
  const verdict = suspect ? `The ${suspect} is suspect.` : "Card or slot?";
  return (
    evidence && html("p", { class: "notice" }, html("b", {}, verdict), ` ${sentence(evidence)}`)
  );
}

/** @param {Gpu} gpu */
function heading(gpu) {
  return [
    html("h1", {}, nodeLink(gpu.node), quiet(" / "), gpuName(gpu)),
    badge(gpu),
    tag(gpu.available ? "Available" : `Not available: ${obstacleNames(gpu).join(", ")}`),
    gpu.simulated && tag("Simulated"),
    html("p", { class: "quiet" }, gpu.model),
    gpu.state_reason && html("p", { class: "notice" }, sentence(gpu.state_reason)),
    ...notices(gpu),
  ];
}

/** @param {Card} card */
function headingWithoutSlot({ card, uuid, serial, model, retired }) {
  return [
    html("h1", {}, `Card ${serial ?? card}`),
    tag(retired ? "Retired" : "In no slot"),
    html("p", { class: "quiet" }, [model, uuid].filter(Boolean).join(" · ")),
  ];
}

/** @param {Card} card */
function memoryErrors({
  ecc_corrected_lifetime: corrected,
  ecc_uncorrected_lifetime: uncorrected,
}) {
  if (corrected === null && uncorrected === null) return "";
  return `Memory errors in its life: ${quantity(corrected, "")} corrected, ${quantity(uncorrected, "")} uncorrected`;
}

/** @param {Card} card */
function stays(card) {
  const items = card.stays.map(({ node, pci, since, until }) =>
    html(
      "li",
      {},
      html("b", {}, nodeLink(node), `/${shortPci(pci)}`),
      quiet(
        `${until ? "From" : "Since"} ${moment(since)}, for ${duration((until ? Date.parse(until) : nowMs()) - Date.parse(since))}`,
      ),
    ),
  );
  return html("ol", { class: "stays padded", "aria-label": "Where it has been" }, items);
}
