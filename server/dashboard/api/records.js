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
 * @property {boolean} cordoned
 * @property {string[] | null} jobs
 * @property {string[] | null} users
 * @property {number | null} util
 * @property {number | null} temp
 * @property {number | null} power
 */
export const SUMMARY_COLUMNS =
  "node pci index model state health stale simulated available busy cordoned jobs users util temp power".split(
    " ",
  );

/** @typedef {{reason: string, author: string}} Cordon */
/** @typedef {{kind: string, count: number, active: boolean, end: string | null, peer: string | null}} Link */
/**
 * @typedef {GpuSummary & {
 *   uuid: string | null, diag: string | null, memory_used: number | null,
 *   state_reason: string | null,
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
/** @typedef {{timeMs: number} & Record<string, unknown>} Sample */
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
 *   jobs: string[],
 * }} Event
 */
/**
 * @typedef {{
 *   card: number, uuid: string | null, serial: string | null, model: string | null,
 *   retired: boolean, ecc_corrected_lifetime: number | null,
 *   ecc_uncorrected_lifetime: number | null,
 *   suspect: "card" | "slot" | null, suspect_evidence: string | null,
 *   stays: {node: string, pci: string, since: string, until: string | null}[],
 * }} Card
 */
/**
 * @typedef {{
 *   test: string, level: string, value: number, unit: string | null, siblings: number | null,
 *   peers: number | null, own_best: number | null, detail: string | null,
 * }} Speed
 */
/**
 * @typedef {{
 *   start: string, end: string, level: string, result: string,
 *   tests: {
 *     test: string, result: string, value: number | null, slow: boolean, supported: boolean,
 *     detail: string | null,
 *   }[],
 * }} DiagRun
 */
/** @typedef {{diag_runs: DiagRun[], speeds: Speed[], events: Event[]}} CardHistory Oldest first. */
/**
 * @typedef {{
 *   device: string, port: number, pci: string | null, state: string, physical_state: string | null, health: string,
 *   rate: number | null, best_rate: number | null, link_layer: string | null, gpus: string[],
 *   flaps: number | null,
 * } & Record<string, any>} Port
 */
/**
 * @typedef {{
 *   gpu_hours: number | null, util: number | null, sm_active: number | null,
 *   idle_hours: number | null, energy_kwh: number | null,
 * }} Usage
 */
/**
 * @typedef {Usage & {
 *   job: string | null, kind: string, name: string | null, user: string | null,
 *   account: string | null, nodes: string[], gpus: number, running: boolean | null, start: string,
 *   end: string | null, elapsed: number, memory_peak: number | null, faults: number,
 * }} Job
 */
/**
 * @typedef {Usage & {
 *   node: string, pci: string | null, gpu_instance: number | null, uuid: string | null,
 *   serial: string | null, model: string | null, sm_clock: number | null, memory_peak: number | null,
 * }} JobCard
 */
/**
 * @typedef {{
 *   time: string, until: string | null, kind: "fault" | "finding", node: string, pci: string | null,
 *   port: string | null, severity: string | null, summary: string,
 * }} Problem
 */
/**
 * @typedef {Job & {
 *   lagging_gpu: string | null, lag_reason: string | null, cards: JobCard[], problems: Problem[],
 * }} JobDetails
 */
