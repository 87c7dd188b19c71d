// The NVLinks and XGMI links of a node, drawn to the right of its GPUs.

import { svg } from "../parts/dom.js";
import { shortPci } from "../parts/format.js";

/** @import {Gpu, Link} from "../api/tables.js" */
/** @typedef {{gpu: Gpu, y: number}} Seat */

export const LINKS_WIDTH = 180;
const FABRIC_WIDTH = 44;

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
    ...switched.map(({ y }) => svg("path", { class: "link", d: `M${x} ${y}H${fabricX}` })),
    ...seats.flatMap((seat) => arcs(seat, seats, x)),
    ...seats.map((seat) => tally(seat, x)),
    switched.length > 0 && fabric(switched, nvswitches, fabricX),
  ];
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
    const [start, bend] = [x + 112, x + 112 + Math.min(88, 14 + Math.abs(y - from.y) / 8)];
    const d = `M${x} ${from.y}H${start}C${bend} ${from.y} ${bend} ${y} ${start} ${y}H${x}`;
    return svg("path", { class: "link", d });
  });
}

/** @type {(seat: Seat, x: number) => Element | false} */
function tally({ gpu: { links }, y }, x) {
  if (links.length === 0) return false;
  const [up, all] = [total(links.filter((link) => link.active)), total(links)];
  const name = links[0].kind === "xgmi" ? "XGMI" : "NVLink";
  // A card that could have a bridge and has none shows all its links as down.
  const [isPartial, text] = up === 0 ? [false, `No ${name} up`] : [up < all, `${name} ×${up}`];
  return svg(
    "g",
    {},
    svg("text", { class: "small", x: x + 12, y: up === 0 ? y + 4 : y - 6 }, text),
    isPartial && svg("text", { class: "small down", x: x + 12, y: y + 15 }, `${all - up} down`),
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
