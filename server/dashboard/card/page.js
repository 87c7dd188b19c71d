// One card: how it stands, its samples, and its life story.

import { about, fieldsOf } from "../api/calls.js";
import { NOT_FOUND, Refusal } from "../api/transport.js";
import { eventList } from "../events/list.js";
import { fill, html } from "../parts/dom.js";
import { factsPanel } from "../parts/facts.js";
import { findingsPanel } from "../parts/findings.js";
import { duration, gpuName, moment, quantity, sentence, shortPci } from "../parts/format.js";
import { badge, notices } from "../parts/standing.js";
import { nodeLink, panel, quiet, tag } from "../parts/widgets.js";
import { samplesPanel } from "./samples.js";

/** @import {Card, Gpu} from "../api/records.js" */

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
      const ask = about({ target: card.uuid ?? target }, signal);
      const [seats, fields, findings, log] = await Promise.all([
        ask.rows("gpus"),
        fieldsOf("gpu", signal),
        ask.findings(),
        ask.events(MOST_EVENTS),
      ]);
      // A card that has moved is still missed in the slot that it left.
      /** @type {Gpu | undefined} */
      const gpu = seats.find((seat) => seat.state !== "missing") ?? seats[0];
      await samples.load(ask, gpu);
      fill(top, gpu ? heading(gpu) : headingWithoutSlot(card));
      fill(story, panel("Life story", quiet(memoryErrors(card)), stays(card), eventList(log)));
      fill(
        side,
        findingsPanel(findings, { unfolded: true }),
        gpu && factsPanel(fields, gpu, MAIN_FACTS),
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
        `${until ? "From" : "Since"} ${moment(since)}, for ${duration((until ? Date.parse(until) : Date.now()) - Date.parse(since))}`,
      ),
    ),
  );
  return html("ol", { class: "stays padded", "aria-label": "Where it has been" }, items);
}
