// The NVLinks and XGMI links of a node, drawn to the right of its GPUs.

import { svg } from "../parts/dom.js";
import { shortPci } from "../parts/format.js";

/** @import {Gpu, Link} from "../api/records.js" */
/** @typedef {{gpu: Gpu, y: number}} Seat */

export const LINKS_WIDTH = 180;
const [FABRIC_WIDTH, STUB_LENGTH] = [44, 96];

/** @type {(links: Link[]) => number} */
const total = (links) => links.reduce((sum, link) => sum + link.count, 0);

/**
 * @param {Seat[]} seats
 * @param {string[]} nvswitches
 * @param {number} x Of the GPUs' right edge.
 */
export function drawnLinks(seats, nvswitches, x) {
  const switched = seats.filter(({ gpu }) =>
    gpu.links.some((it) => it.active && it.end === "switch"),
  );
  const fabricX = x + LINKS_WIDTH - FABRIC_WIDTH;
  return [
    ...seats.map((seat) => stub(seat, x, switched.includes(seat) ? fabricX : x + STUB_LENGTH)),
    ...seats.flatMap((seat) => arcs(seat, seats, x + STUB_LENGTH)),
    ...seats.map((seat) => tally(seat, x)),
    switched.length > 0 && fabric(switched, nvswitches, fabricX),
  ];
}

/** @param {Gpu} gpu Otherwise its links are what the server remembers. */
const answers = (gpu) => gpu.state === "ok" && !gpu.stale;

/** @type {(seat: Seat, x: number, endX: number) => Element | false} */
function stub({ gpu, y }, x, endX) {
  const style = answers(gpu) ? "link" : "link remembered";
  return (
    gpu.links.some((it) => it.active) && svg("path", { class: style, d: `M${x} ${y}H${endX}` })
  );
}

/**
 * One for each pair, drawn from the upper GPU unless only the lower knows of it.
 * @param {Seat} from
 * @param {Seat[]} seats
 * @param {number} x
 */
function arcs(from, seats, x) {
  /** @type {(a: Seat, b: Seat) => boolean} */
  const reaches = (a, b) => a.gpu.links.some((it) => it.active && it.peer && it.peer === b.gpu.pci);
  const peers = seats.filter((to) => reaches(from, to) && (from.y < to.y || !reaches(to, from)));
  return peers.map(({ y }) => {
    const bend = x + Math.min(110, 14 + Math.abs(y - from.y) / 6);
    const d = `M${x} ${from.y}C${bend} ${from.y} ${bend} ${y} ${x} ${y}`;
    return svg("path", { class: from.gpu.links.length > 2 ? "link mesh" : "link", d });
  });
}

/** @type {(seat: Seat, x: number) => Element | false} */
function tally({ gpu, y }, x) {
  const { links } = gpu;
  if (links.length === 0) return false;
  const [up, all] = [total(links.filter((link) => link.active)), total(links)];
  const name = links[0].kind === "xgmi" ? "XGMI" : "NVLink";
  // A card that could have a bridge and has none shows all its links as down.
  if (up === 0) return svg("text", { class: "small", x: x + 12, y: y + 4 }, `No ${name} up`);
  const below = { x: x + 12, y: y + 15 };
  return svg(
    "g",
    {},
    svg("text", { class: "small", x: x + 12, y: y - 6 }, `${name} ×${up}`),
    !answers(gpu) && svg("text", { class: "small", ...below }, "as last seen"),
    answers(gpu) && up < all && svg("text", { class: "small down", ...below }, `${all - up} down`),
  );
}

/**
 * @param {Seat[]} seats
 * @param {string[]} nvswitches A virtual machine may see none.
 * @param {number} x
 */
function fabric(seats, nvswitches, x) {
  const heights = seats.map((seat) => seat.y);
  const [top, bottom] = [Math.min(...heights) - 24, Math.max(...heights) + 24];
  const name = nvswitches.length > 1 ? `${nvswitches.length} NVSwitches` : "NVSwitch";
  const transform = `translate(${x + FABRIC_WIDTH / 2 - 4} ${(top + bottom) / 2}) rotate(90)`;
  return svg(
    "g",
    { class: "fabric" },
    svg("title", {}, nvswitches.map(shortPci).join(", ")),
    svg("rect", { x, y: top, width: FABRIC_WIDTH, height: bottom - top, rx: 8 }),
    svg("text", { class: "title", transform, "text-anchor": "middle" }, name),
  );
}
