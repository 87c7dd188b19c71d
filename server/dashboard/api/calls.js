// The questions that the dashboard asks.

import * as v1 from "./messages.js";
import { joined } from "./tables.js";
import { call } from "./transport.js";

/** @import {Sample, Table} from "./tables.js" */
/** @typedef {ReturnType<typeof v1.Card.read>} Card */
/** @typedef {ReturnType<typeof v1.Event.read>} Event */
/** @typedef {ReturnType<typeof v1.Finding.read>} Finding */
/** @typedef {ReturnType<typeof v1.NetworkCard.read>} NetworkCard */

/**
 * Questions about one part of the fleet.
 * @param {{target?: string, filter?: string}} part
 * @param {AbortSignal} signal
 */
export function about({ target, filter }, signal) {
  const selection = { targets: target === undefined ? [] : [target], filter };
  return {
    /**
     * @param {"nodes" | "gpus"} subject
     * @param {string[]} columns None means all.
     */
    async table(subject, columns = []) {
      const request = v1.QueryRequest.write({ subject, selection, columns });
      return joined(await call("FleetService/Query", request, v1.QueryResponse, signal));
    },

    async networkCards() {
      const request = v1.ListNodesRequest.write({ selection });
      const parts = await call("FleetService/ListNodes", request, v1.ListNodesResponse, signal);
      return parts[0]?.nodes[0]?.facts?.network_cards ?? [];
    },

    async findings() {
      const request = v1.ListFindingsRequest.write({ selection, include_muted: true });
      const parts = await call(
        "FleetService/ListFindings",
        request,
        v1.ListFindingsResponse,
        signal,
      );
      return parts.flatMap((part) => part.findings);
    },

    /**
     * Newest first.
     * @param {number} limit
     * @param {string[]} kinds None means all.
     */
    async events(limit, kinds = []) {
      const request = v1.ListEventsRequest.write({ selection, limit, kinds });
      const parts = await call("HistoryService/ListEvents", request, v1.ListEventsResponse, signal);
      const events = parts.flatMap((part) => part.events).reverse();
      return { events, truncated: parts.some((part) => part.truncated) };
    },

    async cards() {
      const request = v1.ListCardsRequest.write({ selection });
      const parts = await call("HistoryService/ListCards", request, v1.ListCardsResponse, signal);
      return parts.flatMap((part) => part.cards);
    },

    /**
     * @param {number} sinceMs
     * @param {number} stepMs
     * @returns {Promise<Table<Sample>>}
     */
    async samples(sinceMs, stepMs) {
      const request = v1.ListSamplesRequest.write({
        selection,
        since_ms: sinceMs,
        step_ms: stepMs,
      });
      return joined(
        await call("HistoryService/ListSamples", request, v1.ListSamplesResponse, signal),
      );
    },
  };
}
