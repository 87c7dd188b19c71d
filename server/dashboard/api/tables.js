// Tables from the server, as one object for each row. The names are those of `gpuinv fields`.

/** @typedef {ReturnType<typeof import("./messages.js").Column.read>} Column */
/**
 * @template Row
 * @typedef {{columns: Column[], rows: Row[]}} Table
 */

/**
 * What the fleet's page asks of every GPU.
 * @typedef {object} GpuSummary
 * @property {string} node
 * @property {string | null} pci
 * @property {number | null} index
 * @property {string | null} model
 * @property {string} state
 * @property {string} health
 * @property {boolean} stale
 * @property {boolean} simulated
 * @property {boolean} available
 * @property {boolean} busy
 * @property {number | null} util
 * @property {number | null} temp
 * @property {number | null} power
 */
export const SUMMARY_COLUMNS =
  "node pci index model state health stale simulated available busy util temp power".split(" ");

/** @typedef {{reason: string, author: string}} Cordon */
/** @typedef {{kind: string, count: number, active: boolean, end: string | null, peer: string | null}} Link */
/**
 * @typedef {GpuSummary & {
 *   uuid: string | null, state_reason: string | null,
 *   last_seen: Date | null, cordon: Cordon | null, obstacles: string[], sources: string[],
 *   memory: number | null, power_limit: number | null, links: Link[],
 *   numa: number | null, sockets: number[] | null, pcie_path: string[] | null,
 * }} Gpu
 */
/**
 * @typedef {{
 *   name: string, health: string, stale: boolean, last_seen: Date | null, simulated: boolean,
 *   paused: boolean, cordon: Cordon | null, product: string | null, nvswitches: string[],
 *   labels: Record<string, string>, sources: {name: string, status: string, reason: string | null}[],
 * }} Node
 */
/** @typedef {{time: Date} & Record<string, unknown>} Sample */

/**
 * @param {{table?: {columns: Column[], rows: unknown[][]}}[]} parts
 * @returns {Table<any>}
 */
export function joined(parts) {
  const columns = parts[0]?.table?.columns ?? [];
  /** @param {unknown[]} values */
  const named = (values) => {
    /** @type {Record<string, unknown>} */
    const row = {};
    for (let at = 0; at < columns.length; at++) row[columns[at].name] = values[at];
    return row;
  };
  return { columns, rows: parts.flatMap((part) => part.table?.rows.map(named) ?? []) };
}
