// Finds what a text names: a node, a card, a job, a user, or some GPUs.

import { DAY } from "../parts/format.js";
import { equals } from "../view.js";
import { about, jobDetails, labelFields } from "./calls.js";
import { nowMs } from "./clock.js";
import { BAD_REQUEST, isRefusal, NOT_FOUND } from "./transport.js";

/** @typedef {{kind: "node" | "card" | "job" | "user" | "where", name: string}} Match Its kind is its key in a view. */

const USER_HISTORY_MS = 30 * DAY;

/**
 * Whole names come first. A part of a node's or a model's name counts only if there is none.
 * @param {string} text
 * @param {AbortSignal} signal
 * @returns {Promise<Match[]>}
 */
export async function findMatches(text, signal) {
  const [fleet, labels] = [about({}, signal), await labelFields(signal)];
  const [nodes, cards, job, held] = await Promise.all([
    fleet.rows("nodes", ["name", "models", ...labels]),
    unlessRefused(about({ target: text }, signal).cards()),
    unlessRefused(jobDetails(text, signal)),
    unlessRefused(
      about({ filter: equals("users", text) }, signal).rows("gpus", ["users"], { limit: 1 }),
    ),
  ]);
  const wanted = text.toLowerCase();
  /** @param {string | null | undefined} name */
  const isWanted = (name) => name?.toLowerCase() === wanted;

  const named = nodes
    .map((node) => node.name)
    .filter((name) => isWanted(name) || isWanted(name.split(".")[0]));
  // A target that the server knows, but that has no card, may be a node that was retired.
  if (named.length === 0 && cards?.length === 0) {
    const { events } = await about({ target: text }, signal).events(1);
    named.push(...events.map((event) => event.node).filter(isWanted));
  }
  const labelled = labels.filter((label) => nodes.some((node) => isWanted(node[label])));
  const exact = [
    ...matches("node", named),
    ...matches("card", named.length === 0 && cards?.length === 1 ? [text] : []),
    ...matches("job", job ? [job.job ?? text] : []),
    ...matches("user", held?.[0]?.users.filter(isWanted) ?? []),
    ...matches(
      "where",
      labelled.map((label) => equals(label, text)),
    ),
  ];
  if (exact.length > 0) return exact;

  const user = await pastUser(text, signal);
  if (user) return matches("user", [user]);

  if (!/^[\w.-]+$/.test(text)) return [];
  /** @param {string} name */
  const hasPart = (name) => name.toLowerCase().includes(wanted);
  const filters = [];
  if (nodes.some((node) => hasPart(node.name))) filters.push(`node ~ ${text}`);
  if (nodes.some((node) => node.models?.some(hasPart))) filters.push(`model ~ ${text}`);
  return matches("where", filters);
}

/** @type {(kind: Match["kind"], names: string[]) => Match[]} */
const matches = (kind, names) => names.map((name) => ({ kind, name }));

/** @type {(text: string, signal: AbortSignal) => Promise<string | null | undefined>} */
async function pastUser(text, signal) {
  // This makes the server read a month of jobs, which a mistyped filter is not worth.
  if (/[=~<>]/.test(text)) return null;
  const ask = about({ filter: equals("user", text) }, signal);
  const list = await unlessRefused(ask.jobs({ sinceMs: nowMs() - USER_HISTORY_MS, limit: 1 }));
  return list?.jobs[0]?.user;
}

/**
 * Any other failure is thrown, because it does not show that the name is unknown.
 * @template T
 * @param {Promise<T>} answer
 */
async function unlessRefused(answer) {
  try {
    return await answer;
  } catch (error) {
    if (isRefusal(error, BAD_REQUEST, NOT_FOUND)) return undefined;
    throw error;
  }
}
