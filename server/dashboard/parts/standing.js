// How a node or a GPU stands, in a symbol and in words.

import { nowMs } from "../api/clock.js";
import { html } from "./dom.js";
import { duration, moment, words } from "./format.js";
import { icon, MARKS } from "./marks.js";

/** @import {Cordon} from "../api/records.js" */
/** @typedef {{health: string, stale?: boolean, state?: string}} Subject */

/**
 * Staleness comes first, for then all the rest is old.
 * @param {Subject} subject
 * @returns {keyof typeof MARKS}
 */
export function standing({ health, stale, state }) {
  if (stale) return "stale";
  if (state === "missing") return "missing";
  return health === "ok" || health === "warning" || health === "critical" ? health : "unknown";
}

/** @param {keyof typeof MARKS} name */
export const standingName = (name) => (name === "ok" ? "Healthy" : words(name));

/** @param {Subject} subject */
export function badge(subject) {
  const name = standing(subject);
  return html("span", { class: `badge ${name}` }, icon(MARKS[name]), standingName(name));
}

/** @param {{obstacles: string[], state: string, stale: boolean}} gpu Why it is not available, in words. */
export function obstacleNames({ obstacles, state, stale }) {
  // For one that is silent or gone, "busy" means only that nobody knows.
  const isUnseen = stale || state === "missing";
  return obstacles
    .filter((name) => !(name === "busy" && isUnseen))
    .map((name) => (name === "not_ok" ? state : name).replaceAll("_", " "));
}

/** @param {{stale: boolean, last_seen: string | null, cordon: Cordon | null, paused?: boolean}} subject */
export function notices({ stale, last_seen: lastSeen, cordon, paused }) {
  const silence = lastSeen
    ? `The node has been silent for ${duration(nowMs() - Date.parse(lastSeen))}, since ${moment(lastSeen)}. All that is shown of it is old.`
    : "The node has never reported.";
  const texts = [
    stale && silence,
    cordon && `Cordoned by ${cordon.author}: ${cordon.reason}`,
    paused && "Its agent is paused. The facts of its GPUs are from before the pause.",
  ];
  return texts.map((text) => text && html("p", { class: "notice" }, text));
}
