// What the dashboard uses of the API's records. Their times are RFC 3339.

/** @typedef {{name: string, type: string, unit: string | null}} Column */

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
 *   last_seen: string | null, cordon: Cordon | null, obstacles: string[], sources: string[],
 *   memory: number | null, power_limit: number | null, links: Link[],
 *   numa: number | null, sockets: number[] | null, pcie_path: string[] | null,
 * }} Gpu
 */
/**
 * @typedef {{
 *   name: string, health: string, stale: boolean, last_seen: string | null, simulated: boolean,
 *   paused: boolean, cordon: Cordon | null, product: string | null, nvswitches: string[],
 *   network_cards: NetworkCard[],
 *   labels: Record<string, string>, sources: {name: string, status: string, reason: string | null}[],
 * }} Node
 */
/** @typedef {{time: Date} & Record<string, unknown>} Sample */
/**
 * @typedef {{
 *   pci: string, name: string | null, numa: number | null, sockets: number[] | null,
 *   pcie_path: string[] | null,
 * }} NetworkCard
 */
/** @typedef {{node: string, pci: string | null, card: number | null, uuid: string | null}} Place */
/**
 * @typedef {Place & {
 *   rule: string, severity: string, since: string, summary: string, evidence: string,
 *   action: string, muted: string | null,
 * }} Finding
 */
/**
 * @typedef {Place & {
 *   time: string, kind: string, severity: string | null, summary: string, author: string | null,
 * }} Event
 */
/**
 * @typedef {{
 *   card: number, uuid: string | null, serial: string | null, model: string | null,
 *   retired: boolean, ecc_corrected_lifetime: number | null,
 *   ecc_uncorrected_lifetime: number | null,
 *   stays: {node: string, pci: string, since: string, until: string | null}[],
 * }} Card
 */
