// Open findings, worst first, with like ones together.

import { nowMs } from "../api/clock.js";
import { html } from "./dom.js";
import { counted, duration, MINUTE, number, sentence } from "./format.js";
import { icon, MARKS } from "./marks.js";
import { standing } from "./standing.js";
import { empty, holderLinks, panel, placeLink, quiet, SERVER } from "./widgets.js";

/** @import {Finding, GpuSummary, Job} from "../api/records.js" */
/** @typedef {{jobs: Job[], of: "node" | "card"}} Past The jobs of one node or card. */

const MOST_GROUPS = 100;
const MOST_EXAMPLES = 100;
/** A fault may end a job a while before its finding opens. */
const JUST_BEFORE_MS = 10 * MINUTE;

/**
 * @param {Finding[]} findings
 * @param {GpuSummary[]} gpus They tell whose jobs a finding bears on.
 * @param {{unfolded?: boolean, past?: Past}} options
 */
export function findingsPanel(findings, gpus, { unfolded = false, past } = {}) {
  const muted = findings.filter((finding) => finding.muted).length;
  const tally = `${number(findings.length - muted)} open${muted ? `, ${number(muted)} muted` : ""}`;
  const groups = [...Map.groupBy(findings, likeness).values()];
  const byNode = Map.groupBy(gpus, (gpu) => gpu.node);
  const leftOut = groups.slice(MOST_GROUPS).flat().length;
  const list = html(
    "div",
    { class: "findings" },
    groups.slice(0, MOST_GROUPS).map((like) => group(like, byNode, unfolded, past)),
    leftOut > 0 && empty(`${number(leftOut)} more. A filter narrows the list.`),
    findings.length === 0 && empty("There is no open finding."),
  );
  return panel("Findings", quiet(tally), list);
}

/**
 * Findings about the server put all else on the page in doubt, so they go above it.
 * @param {Finding[]} findings
 */
export function serverNotices(findings) {
  /** @param {Finding} finding */
  const notice = ({ rule, severity, summary, evidence, action }) =>
    html(
      "p",
      { class: `notice ${severity}`, role: "alert", "data-key": rule },
      icon(MARKS[standing({ health: severity })]),
      html("b", {}, `${sentence(SERVER)}: ${summary}.`),
      evidence && ` ${sentence(evidence)}.`,
      " ",
      withCode(action),
    );
  return findings.filter((finding) => finding.node === "").map(notice);
}

/**
 * The worst finding of each node that is about no one card, and that nobody has resolved.
 * @param {Finding[]} findings
 */
export function worstByNode(findings) {
  const own = findings.filter(
    ({ node, card, muted }) =>
      node !== "" && card === null && muted !== "accepted" && muted !== "cleared",
  );
  const byNode = [...Map.groupBy(own, (finding) => finding.node)];
  /** @param {Finding[]} all */
  const worst = (all) => all.find((finding) => finding.severity === "critical") ?? all[0];
  return new Map(byNode.map(([node, all]) => [node, worst(all)]));
}

/** @param {Finding} finding */
const likeness = ({ node, muted, severity, rule, summary }) =>
  [node === "", muted, severity, rule, summary].join();

/**
 * @param {Finding[]} findings
 * @param {Map<string, GpuSummary[]>} gpusByNode
 * @param {boolean} open
 * @param {Past | undefined} past
 */
function group(findings, gpusByNode, open, past) {
  const [first] = findings;
  const nodes = new Set(findings.map((finding) => finding.node));
  const sinceMs = findings.reduce((ms, { since }) => Math.min(ms, Date.parse(since)), Infinity);
  const remarks = [
    sentence(first.severity),
    nodes.size === 1 ? first.node || SERVER : counted(nodes.size, "node"),
    findings.length > nodes.size && `${number(findings.length)} times`,
    `for ${duration(nowMs() - sinceMs)}`,
    first.muted && `muted (${first.muted})`,
  ];
  const headline = html(
    "summary",
    {},
    icon(MARKS[standing({ health: first.severity })]),
    html(
      "span",
      {},
      html("b", {}, sentence(first.summary)),
      quiet(remarks.filter(Boolean).join(" · ")),
    ),
  );
  /** @param {Finding} finding */
  const example = (finding) =>
    html(
      "li",
      {},
      placeLink(finding),
      finding.evidence && `: ${finding.evidence}`,
      holders(finding, gpusByNode.get(finding.node) ?? []),
      past && pastHolders(finding, past),
    );
  const others = findings.length - MOST_EXAMPLES;
  const command = `gpuinv health --rule ${first.rule}`;
  const rest = others > 0 && html("li", {}, `${number(others)} more: `, html("code", {}, command));
  const examples = html("ul", {}, findings.slice(0, MOST_EXAMPLES).map(example), rest);
  const action = html("p", {}, withCode(first.action));
  return html("details", { open, "data-key": likeness(first) }, headline, examples, action);
}

/** @type {(finding: Finding, gpusOfNode: GpuSummary[]) => Element | false} */
function holders({ card, pci }, gpusOfNode) {
  const gpus = gpusOfNode.filter((gpu) => card === null || gpu.pci === pci);
  const links = holderLinks(gpus);
  const where = card === null ? "On its node now: " : "On it now: ";
  return links.length > 0 && html("p", { class: "holders" }, where, links);
}

/** @type {(finding: Finding, past: Past) => Element | false} Those that have ended, perhaps because of it. */
function pastHolders({ node, card, since }, { jobs, of }) {
  // A node's jobs do not say which of its cards they held.
  if (of === "node" && card !== null) return false;
  const sinceMs = Date.parse(since);
  const ended = jobs.filter(
    ({ nodes, start, end }) =>
      nodes.includes(node) &&
      Date.parse(start) <= sinceMs &&
      end !== null &&
      Date.parse(end) >= sinceMs - JUST_BEFORE_MS,
  );
  const links = holderLinks(
    ended.map(({ job, user }) => ({ jobs: job ? [job] : null, users: user ? [user] : null })),
  );
  const when = `On ${of === "node" ? "its node" : "it"} when this began, or just before: `;
  return links.length > 0 && html("p", { class: "holders" }, when, links);
}

/** @param {string} text With commands between backticks. */
function withCode(text) {
  return text.split("`").map((piece, at) => (at % 2 ? html("code", {}, piece) : piece));
}
