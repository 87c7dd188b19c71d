// One node.

import { about, fieldsOf } from "../api/calls.js";
import { nowMs } from "../api/clock.js";
import { NOT_FOUND, Refusal } from "../api/transport.js";
import { eventList } from "../events/list.js";
import { jobsPanel } from "../jobs/table.js";
import { fill, html } from "../parts/dom.js";
import { factsPanel } from "../parts/facts.js";
import { findingsPanel, serverNotices } from "../parts/findings.js";
import { counted, DAY, words } from "../parts/format.js";
import { badge, notices } from "../parts/standing.js";
import { empty, panel, quiet, tag } from "../parts/widgets.js";
import { address, equals } from "../view.js";
import { nodeDrawing } from "./drawing.js";
import { portsPanel } from "./ports.js";

/** @import {Node} from "../api/records.js" */

const [MOST_EVENTS, MOST_JOBS] = [20, 200];
const MAIN_FACTS = "cpu cpu_cores host_memory os kernel drivers agent last_seen".split(" ");

/**
 * @param {string} name
 * @returns {import("../view.js").Page}
 */
export function nodePage(name) {
  const element = html("div", { class: "stack" });
  return {
    title: name,
    element,
    async load(_, signal) {
      const ask = about({ target: name }, signal);
      const [nodes, gpus, fields, findings, log, ports, recent] = await Promise.all([
        ask.rows("nodes"),
        ask.rows("gpus"),
        fieldsOf("node", signal),
        ask.findings(),
        ask.events(MOST_EVENTS),
        ask.rows("ports"),
        ask.jobs({ sinceMs: nowMs() - 7 * DAY, limit: MOST_JOBS }),
      ]);
      // The server also takes a host list, or a GPU, for which it leaves the node's other GPUs out.
      if (nodes.some((node) => node.name !== name))
        throw new Refusal(NOT_FOUND, `'${name}' is not the name of a node`);
      /** @type {Node | undefined} */
      const node = nodes[0];
      const href = address({ page: "events", where: equals("node", name) });
      const events = panel("Events", html("a", { href }, "Show more"), eventList(log));
      const jobs = jobsPanel(recent, "the last week", node?.stale);
      if (!node) {
        fill(
          element,
          html("header", { class: "heading" }, html("h1", {}, name), tag("Retired")),
          jobs,
          events,
        );
        return;
      }
      const networkCards = node.network_cards;
      const drawing =
        gpus.length + networkCards.length > 0
          ? nodeDrawing(gpus, networkCards, node.nvswitches, node.stale ? [] : ports)
          : empty("It has reported no GPU and no network card.");
      const left = [
        panel("Topology", quiet(counted(gpus.length, "GPU")), drawing),
        jobs,
        portsPanel(ports, gpus, node.stale),
        events,
      ];
      const right = [
        findingsPanel(findings, gpus, {
          unfolded: true,
          past: { jobs: recent.jobs, of: "node" },
        }),
        sourcesPanel(node),
        factsPanel(fields, node, MAIN_FACTS),
      ];
      const columns = html(
        "div",
        { class: "columns" },
        html("div", {}, left),
        html("div", {}, right),
      );
      fill(element, serverNotices(findings), heading(node), columns);
    },
  };
}

/** @param {Node} node */
function heading(node) {
  return html(
    "header",
    { class: "heading" },
    html("h1", {}, node.name),
    badge(node),
    node.simulated && tag("Simulated"),
    Object.entries(node.labels).map(([key, value]) => tag(`${key}=${value}`)),
    html("p", { class: "quiet" }, node.product),
    notices(node),
  );
}

/** @param {Node} node */
function sourcesPanel({ sources, stale }) {
  const rows = sources.flatMap(({ name, status, reason }) => [
    html("dt", {}, name),
    html(
      "dd",
      {},
      status === "ok" ? (stale ? "Answered" : "Answers") : html("b", {}, words(status)),
      reason && quiet(` · ${reason}`),
    ),
  ]);
  return (
    sources.length > 0 && panel("Sources", stale && quiet("When last seen"), html("dl", {}, rows))
  );
}
