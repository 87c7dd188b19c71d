// A node from left to right: sockets, PCIe switches, GPUs and network cards, and the links between GPUs.

import { html, svg } from "../parts/dom.js";
import { gpuName, readings, shortened, shortPci, words } from "../parts/format.js";
import { icon, MARKS } from "../parts/marks.js";
import { standing, standingName } from "../parts/standing.js";
import { gpuAddress } from "../view.js";
import { drawnLinks, LINKS_WIDTH } from "./links.js";
import { depth, descendants, deviceTree, GPU_HEIGHT, NETWORK_CARD_HEIGHT } from "./tree.js";

/** @import {NetworkCard, Gpu, Port} from "../api/records.js" */
/** @import {Branch} from "./tree.js" */

const [HUB_WIDTH, HUB_HEIGHT, COLUMN, GPU_WIDTH, NETWORK_CARD_WIDTH] = [96, 44, 140, 470, 200];
const SOURCES = [
  ["sysfs", "sysfs"],
  ["nvml", "NVML"],
  ["opencl", "OpenCL"],
];
const SOURCE_WIDTH = 64;
const SEVERITIES = /** @type {const} */ (["critical", "warning"]);
/** Obstacles that no state or reading shows. */
const ORDERS = ["cordoned", "leased", "retired"];

/**
 * @param {Gpu[]} gpus
 * @param {NetworkCard[]} networkCards
 * @param {string[]} nvswitches
 * @param {Port[]} ports Those with a finding mark their network card.
 */
export function nodeDrawing(gpus, networkCards, nvswitches, ports) {
  const { sockets, height } = deviceTree(gpus, networkCards);
  const devicesX = COLUMN * Math.max(...sockets.map(depth));
  const seats = sockets.flatMap(descendants).flatMap(({ gpu, y }) => (gpu ? { gpu, y } : []));
  const width = devicesX + GPU_WIDTH + LINKS_WIDTH;
  const drawing = svg(
    "svg",
    {
      class: "topology",
      viewBox: `-2 -2 ${width + 4} ${height + 4}`,
      width,
      role: "group",
      "aria-label": "Topology",
    },
    drawnLinks(seats, nvswitches, devicesX + GPU_WIDTH),
    sockets.flatMap((socket) => drawnBranch(socket, 0, devicesX, ports)),
  );
  return html("div", { class: "padded sideways" }, drawing);
}

/** @type {(branch: Branch, x: number, devicesX: number, ports: Port[]) => Element[]} */
function drawnBranch(branch, x, devicesX, ports) {
  if (branch.gpu) return [gpuBox(branch.gpu, x, branch.y)];
  if (branch.networkCard) return [networkCardBox(branch.networkCard, x, branch.y, ports)];
  const below = branch.children.flatMap((child) => {
    const childX = child.children.length > 0 ? x + COLUMN : devicesX;
    const fork = x + (HUB_WIDTH + COLUMN) / 2;
    const d = `M${x + HUB_WIDTH} ${branch.y}H${fork}V${child.y}H${childX}`;
    return [svg("path", { class: "wire", d }), ...drawnBranch(child, childX, devicesX, ports)];
  });
  return [hubBox(branch, x), ...below];
}

/** @type {(branch: Branch, x: number) => Element} */
function hubBox({ title, remark, y }, x) {
  const centred = { x: HUB_WIDTH / 2, "text-anchor": "middle" };
  return svg(
    "g",
    { class: x === 0 ? "socket" : "switch", transform: `translate(${x} ${y - HUB_HEIGHT / 2})` },
    svg("rect", { width: HUB_WIDTH, height: HUB_HEIGHT, rx: 8 }),
    svg("text", { class: "title", y: remark ? 19 : 26, ...centred }, title),
    svg("text", { class: "small", y: 34, ...centred }, remark),
  );
}

/** @type {(card: NetworkCard, x: number, y: number, ports: Port[]) => Element} */
function networkCardBox({ name, pci }, x, y, ports) {
  const own = ports.filter((port) => port.pci === pci);
  const severity = SEVERITIES.find((name) => own.some((port) => port.health === name));
  return svg(
    "g",
    {
      class: `network-card ${severity ?? "ok"}`,
      transform: `translate(${x} ${y - NETWORK_CARD_HEIGHT / 2})`,
    },
    svg("rect", { width: NETWORK_CARD_WIDTH, height: NETWORK_CARD_HEIGHT, rx: 6 }),
    severity && icon(MARKS[severity], { x: 10, y: 5, width: 12, height: 12 }),
    svg(
      "text",
      { class: "small", x: severity ? 28 : 12, y: 15 },
      `NIC ${shortened(name ?? "", 14)}`,
    ),
    svg(
      "text",
      { class: "small", x: NETWORK_CARD_WIDTH - 10, y: 15, "text-anchor": "end" },
      shortPci(pci),
    ),
  );
}

/** @type {(gpu: Gpu, x: number, y: number) => Element} */
function gpuBox(gpu, x, y) {
  const stands = standing(gpu);
  const state = gpu.state === "ok" || gpu.stale ? standingName(stands) : words(gpu.state);
  const status = gpu.state === "ok" && !gpu.stale ? `${state} · ${readings(gpu)}` : state;
  const address = gpu.index !== null && gpu.pci ? shortPci(gpu.pci) : "";
  const orders = gpu.obstacles.filter((reason) => ORDERS.includes(reason)).join(", ");
  return svg(
    "a",
    {
      class: `gpu ${stands}`,
      href: gpuAddress(gpu),
      transform: `translate(${x} ${y - GPU_HEIGHT / 2})`,
    },
    svg("rect", { width: GPU_WIDTH, height: GPU_HEIGHT, rx: 8 }),
    icon(MARKS[stands], { x: 12, y: 16, width: 16, height: 16 }),
    svg(
      "text",
      { class: "title", x: 40, y: 20 },
      gpuName(gpu),
      svg("tspan", { class: "small", dx: 8 }, address),
      svg("tspan", { class: "small status", dx: 8 }, orders),
    ),
    svg("text", { class: "small", x: 40, y: 37 }, shortened(gpu.model ?? "Unknown model", 34)),
    svg("text", { class: "small status", x: GPU_WIDTH - 12, y: 18, "text-anchor": "end" }, status),
    !gpu.stale &&
      SOURCES.map(([name, label], at) => sourceChip(label, gpu.sources.includes(name), at)),
  );
}

/** @type {(label: string, sees: boolean, at: number) => Element} */
function sourceChip(label, sees, at) {
  const x = GPU_WIDTH - 8 - (SOURCES.length - at) * SOURCE_WIDTH;
  return svg(
    "g",
    { class: sees ? "source" : "source blind", transform: `translate(${x} 25)` },
    svg("title", {}, `${label} ${sees ? "sees" : "does not see"} it`),
    svg("rect", { width: SOURCE_WIDTH - 4, height: 16, rx: 8 }),
    svg(
      "text",
      { x: SOURCE_WIDTH / 2 - 2, y: 11.5, "text-anchor": "middle" },
      `${sees ? "✓" : "×"} ${label}`,
    ),
  );
}
