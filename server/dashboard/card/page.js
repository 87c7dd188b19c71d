// One card: how it stands, its samples, and its life story.

import { about } from "../api/calls.js";
import { NOT_FOUND, Refusal } from "../api/transport.js";
import { eventList } from "../events/list.js";
import { fill, html } from "../parts/dom.js";
import { factsPanel } from "../parts/facts.js";
import { findingsPanel } from "../parts/findings.js";
import { duration, gpuName, moment, quantity, sentence, shortPci } from "../parts/format.js";
import { badge, notices } from "../parts/standing.js";
import { nodeLink, panel, quiet, tag } from "../parts/widgets.js";
import { samplesPanel } from "./samples.js";

/** @import {Card} from "../api/calls.js" */
/** @import {Gpu} from "../api/tables.js" */

const MOST_EVENTS = 200;
const MAIN_FACTS = "serial uuid pci memory driver vbios sources throttle processes".split(" ");

/**
 * @param {string} target
 * @returns {import("../view.js").Page}
 */
export function cardPage(target) {
  const [top, story, side] = [html("header", { class: "heading" }), html("div"), html("div")];
  const samples = samplesPanel();
  const columns = html("div", { class: "columns" }, html("div", {}, samples.element, story), side);
  return {
    title: target,
    element: html("div", { class: "stack" }, top, columns),
    adopt: samples.adopt,
    async load(_, signal) {
      const cards = await about({ target }, signal).cards();
      if (cards.length !== 1)
        throw new Refusal(NOT_FOUND, `'${target}' names ${cards.length} cards, not one`);
      const [card] = cards;
      // A UUID follows the card through every node that it has been in.
      const ask = about({ target: card.facts?.uuid ?? target }, signal);
      const [seats, findings, log] = await Promise.all([
        ask.table("gpus"),
        ask.findings(),
        ask.events(MOST_EVENTS),
      ]);
      // A card that has moved is still missed in the slot that it left.
      /** @type {Gpu | undefined} */
      const gpu = seats.rows.find((seat) => seat.state !== "missing") ?? seats.rows[0];
      await samples.load(ask, gpu);
      fill(top, gpu ? heading(gpu) : headingWithoutSlot(card));
      fill(story, panel("Life story", quiet(memoryErrors(card)), stays(card), eventList(log)));
      fill(
        side,
        findingsPanel(findings, { unfolded: true }),
        gpu && factsPanel(seats.columns, gpu, MAIN_FACTS),
      );
    },
  };
}

/** @param {Gpu} gpu */
function heading(gpu) {
  return [
    html("h1", {}, nodeLink(gpu.node), quiet(" / "), gpuName(gpu)),
    badge(gpu),
    tag(
      gpu.available
        ? "Available"
        : `Not available: ${gpu.obstacles.join(", ").replaceAll("_", " ")}`,
    ),
    gpu.simulated && tag("Simulated"),
    html("p", { class: "quiet" }, gpu.model),
    gpu.state_reason && html("p", { class: "notice" }, sentence(gpu.state_reason)),
    ...notices(gpu),
  ];
}

/** @param {Card} card */
function headingWithoutSlot({ id, facts, retired }) {
  return [
    html("h1", {}, `Card ${facts?.serial ?? id}`),
    tag(retired ? "Retired" : "In no slot"),
    html("p", { class: "quiet" }, [facts?.model, facts?.uuid].filter(Boolean).join(" · ")),
  ];
}

/** @param {Card} card */
function memoryErrors({
  ecc_corrected_lifetime: corrected,
  ecc_uncorrected_lifetime: uncorrected,
}) {
  if (corrected === undefined && uncorrected === undefined) return "";
  return `Memory errors in its life: ${quantity(corrected, "")} corrected, ${quantity(uncorrected, "")} uncorrected`;
}

/** @param {Card} card */
function stays(card) {
  const items = card.stays.map(({ node, slot, since_ms: sinceMs, until_ms: untilMs }) =>
    html(
      "li",
      {},
      html("b", {}, nodeLink(node), `/${shortPci(slot)}`),
      quiet(
        `${untilMs ? "From" : "Since"} ${moment(sinceMs)}, for ${duration((untilMs ?? Date.now()) - sinceMs)}`,
      ),
    ),
  );
  return html("ol", { class: "stays padded", "aria-label": "Where it has been" }, items);
}
