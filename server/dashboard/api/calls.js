// The questions that the dashboard asks.

import { cache } from "../parts/cache.js";
import { MINUTE } from "../parts/format.js";
import { knowsTime, nowMs } from "./clock.js";
import { get } from "./transport.js";

/** @import {Card, CardHistory, Column, Event, Finding, Job, JobDetails, Sample} from "./records.js" */

const lastFields = cache(MINUTE);

/** @type {(signal: AbortSignal) => Promise<(Column & {subject: string})[]>} */
const allFields = (signal) => lastFields("", async () => (await get("fields", {}, signal)).body);

/** @param {AbortSignal} signal Any answer tells the server's time, and most pages need this one. */
export async function learnTime(signal) {
  if (!knowsTime()) await allFields(signal);
}

/**
 * The types and units of a node's or a GPU's fields.
 * @param {"node" | "gpu"} subject
 * @param {AbortSignal} signal
 */
export async function fieldsOf(subject, signal) {
  return (await allFields(signal)).filter((field) => field.subject === subject);
}

/** @param {AbortSignal} signal Gives names such as `label.rack`. */
export async function labelFields(signal) {
  const names = (await allFields(signal)).map(({ name }) => name);
  return [...new Set(names.filter((name) => name.startsWith("label.")))];
}

/** @type {(id: string, signal: AbortSignal) => Promise<JobDetails>} */
export const jobDetails = async (id, signal) =>
  (await get(`jobs/${encodeURIComponent(id)}`, {}, signal)).body;

/** @param {number | undefined} ms */
const time = (ms) => (ms === undefined ? undefined : new Date(ms).toISOString());

/**
 * @param {AbortSignal} signal
 * @returns {Promise<string[]>}
 */
export async function eventKinds(signal) {
  const { body } = await get("openapi.json", {}, signal);
  /** @type {{name: string, schema: any}[]} */
  const parameters = body.paths["/v1/events"].get.parameters;
  return parameters.find(({ name }) => name === "kind")?.schema.items.enum ?? [];
}

/**
 * Questions about one part of the fleet.
 * @param {{target?: string | string[], filter?: string}} part
 * @param {AbortSignal} signal
 */
export function about({ target, filter }, signal) {
  /** @type {(route: string, more?: Parameters<typeof get>[1]) => ReturnType<typeof get>} */
  const ask = (route, more) => get(route, { target, where: filter, ...more }, signal);
  return {
    /**
     * @param {"nodes" | "gpus" | "ports"} subject
     * @param {string[]} columns None means all.
     * @param {{sort?: string, limit?: number, by?: string}} options
     * @returns {Promise<any[]>}
     */
    async rows(subject, columns = [], options = {}) {
      return (await ask(subject, { columns: columns.join(), ...options })).body;
    },

    /** @returns {Promise<Finding[]>} */
    async findings() {
      return (await ask("findings", { all: true })).body;
    },

    /**
     * Newest first.
     * @param {number} limit
     * @param {string} [kind] None means all.
     * @returns {Promise<{events: Event[], truncated: boolean}>}
     */
    async events(limit, kind) {
      const { body, headers } = await ask("events", { limit, kind });
      return { events: body.reverse(), truncated: headers.has("gpuinv-truncated") };
    },

    /** @returns {Promise<Card[]>} */
    async cards() {
      return (await ask("cards")).body;
    },

    /**
     * @param {number} card
     * @returns {Promise<CardHistory>}
     */
    async cardHistory(card) {
      /** @type {{cards: (Card & CardHistory)[]}} */
      const { cards } = (await ask("show")).body;
      const own = cards.find((it) => it.card === card);
      if (!own) throw new Error("the card has changed while it was read");
      return own;
    },

    /**
     * Without `sort`, the running ones and then those that ended last.
     * @param {{sinceMs?: number, limit: number, sort?: string}} options
     * @returns {Promise<{jobs: Job[], truncated: boolean}>}
     */
    async jobs({ sinceMs, limit, sort }) {
      /** @type {{body: Job[], headers: Headers}} */
      const { body, headers } = await ask("jobs", { since: time(sinceMs), limit, sort });
      /** @param {Job} job */
      const endMs = ({ end }) => (end === null ? Number.MAX_VALUE : Date.parse(end));
      const jobs = sort ? body : body.reverse().sort((a, b) => endMs(b) - endMs(a));
      return { jobs, truncated: headers.has("gpuinv-truncated") };
    },

    /**
     * Days and months are the browser's.
     * @param {"usage" | "failures" | "availability"} kind
     * @param {number} sinceMs
     * @param {string} by
     * @returns {Promise<any[]>}
     */
    async report(kind, sinceMs, by) {
      const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
      return (await ask(`reports/${kind}`, { since: time(sinceMs), by, time_zone: timeZone })).body;
    },

    /**
     * Oldest first.
     * @param {{sinceMs: number, untilMs: number}} span
     * @param {number} stepMs
     * @param {string[]} metrics
     * @returns {Promise<Sample[]>}
     */
    async samples({ sinceMs, untilMs }, stepMs, metrics) {
      /** @type {{body: {time: string}[]}} */
      const { body } = await ask("samples", {
        since: time(sinceMs),
        // A period that ends now is left open, for the newest samples.
        until: nowMs() - untilMs > MINUTE ? time(untilMs) : undefined,
        step: `${stepMs}ms`,
        columns: metrics.join(),
      });
      const samples = body.map((sample) => ({ ...sample, timeMs: Date.parse(sample.time) }));
      return samples.sort((a, b) => a.timeMs - b.timeMs);
    },
  };
}
