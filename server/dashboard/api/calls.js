// The questions that the dashboard asks.

import { get } from "./transport.js";

/** @import {Card, Column, Event, Finding, Sample} from "./records.js" */

/** @type {(Column & {subject: string})[] | undefined} */
let fields;

/**
 * The types and units of a node's or a GPU's fields.
 * @param {"node" | "gpu"} subject
 * @param {AbortSignal} signal
 */
export async function fieldsOf(subject, signal) {
  fields ??= (await get("fields", {}, signal)).body;
  return fields?.filter((field) => field.subject === subject) ?? [];
}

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
 * @param {{target?: string, filter?: string}} part
 * @param {AbortSignal} signal
 */
export function about({ target, filter }, signal) {
  /** @type {(route: string, more?: Parameters<typeof get>[1]) => ReturnType<typeof get>} */
  const ask = (route, more) => get(route, { target, where: filter, ...more }, signal);
  return {
    /**
     * @param {"nodes" | "gpus"} subject
     * @param {string[]} columns None means all.
     * @returns {Promise<any[]>}
     */
    async rows(subject, columns = []) {
      return (await ask(subject, { columns: columns.join() })).body;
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
     * @param {number} sinceMs
     * @param {number} stepMs
     * @param {string[]} metrics
     * @returns {Promise<Sample[]>}
     */
    async samples(sinceMs, stepMs, metrics) {
      const since = new Date(sinceMs).toISOString();
      /** @type {{body: {time: string}[]}} */
      const { body } = await ask("samples", {
        since,
        step: `${stepMs}ms`,
        columns: metrics.join(),
      });
      return body.map((sample) => ({ ...sample, time: new Date(sample.time) }));
    },
  };
}
