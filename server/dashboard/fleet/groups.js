// Sorts GPUs into the map's groups, and within those into a row for each node.

import { fieldName } from "../parts/format.js";
import { equals } from "../view.js";

/** @import {Finding, GpuSummary} from "../api/records.js" */
/** @typedef {{node: string, gpus: GpuSummary[], finding?: Finding}} Row */
/** @typedef {{title?: string, filter?: string, rows: Row[]}} Group An ungrouped map has one, with no title. */

const naturally = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @param {GpuSummary[]} gpus
 * @param {{name: string}[]} nodes Their labels place those that have no GPU.
 * @param {Map<string, Finding>} findings Of the nodes themselves. One without GPUs gets an empty row.
 * @param {string | undefined} field
 * @returns {Group[]}
 */
export function grouped(gpus, nodes, findings, field) {
  /** @type {(record: Record<string, any>) => string | null} The server spells a label's key as it is stored. */
  const value = (record) => (key === undefined ? null : (record[key] ?? null));
  const key = Object.keys(gpus[0] ?? nodes[0] ?? {}).find(
    (name) => name.toLowerCase() === field?.toLowerCase(),
  );
  const withGpus = new Set(gpus.map((gpu) => gpu.node));
  const bare = nodes.filter(({ name }) => findings.has(name) && !withGpus.has(name));
  /** @type {{node: string, value: string | null, gpu?: GpuSummary}[]} */
  const members = [
    ...gpus.map((gpu) => ({ node: gpu.node, value: value(gpu), gpu })),
    ...bare.map((node) => ({ node: node.name, value: value(node) })),
  ];
  const groups = [...Map.groupBy(members, (member) => member.value?.toLowerCase()).values()];
  groups.sort(([{ value: a }], [{ value: b }]) =>
    a === null ? 1 : b === null ? -1 : naturally(a, b),
  );
  return groups.map((own) => {
    const rows = [...Map.groupBy(own, (member) => member.node)].map(([node, seats]) => ({
      node,
      gpus: seats.flatMap(({ gpu }) => gpu ?? []),
      finding: findings.get(node),
    }));
    if (bare.length > 0) rows.sort((a, b) => naturally(a.node, b.node));
    if (!field) return { rows };
    const [{ value }] = own;
    return { title: value ?? `No ${fieldName(field)}`, filter: equals(field, value), rows };
  });
}
