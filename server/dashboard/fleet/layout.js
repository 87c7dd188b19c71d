// Where each GPU's cell lies. A node is a row of cells, and rows are stacked in captioned blocks.

/** @import {GpuSummary, Finding} from "../api/records.js" */
/** @typedef {{x: number, y: number, width: number, height: number, finding: Finding}} Frame */
/** @typedef {{x: number, y: number, gpu: GpuSummary}} Cell */
/** @typedef {{x: number, y: number, node: string}} Caption Names the first node of its block. */
/** @typedef {ReturnType<typeof layOut>} Layout */

const MOST_IN_ROW = 8;

/** The larger the fleet, the smaller its cells, and the more nodes share a caption. */
const SCALES = [
  { upTo: 48, size: 21, gap: 4, nodes: 1, margin: 18, font: 12 },
  { upTo: 160, size: 12, gap: 2, nodes: 1, margin: 12, font: 11 },
  { upTo: 720, size: 9, gap: 1, nodes: 16, margin: 12, font: 11 },
  { upTo: Infinity, size: 5, gap: 1, nodes: 32, margin: 8, font: 9 },
];

/**
 * @param {GpuSummary[]} gpus
 * @param {Map<string, Finding>} findings Of the nodes themselves. One without GPUs gets an empty row.
 * @param {number} width
 */
export function layOut(gpus, findings, width) {
  const byNode = Map.groupBy(gpus, (gpu) => gpu.node);
  for (const node of findings.keys()) byNode.set(node, byNode.get(node) ?? []);
  const nodes = [...byNode];
  const scale = SCALES.find(({ upTo }) => nodes.length <= upTo) ?? SCALES[0];
  const [pitch, captionHeight] = [scale.size + scale.gap, Math.round(scale.font * 1.6)];
  const blockWidth = MOST_IN_ROW * pitch - scale.gap;
  const columns = Math.max(1, Math.floor((width + scale.margin) / (blockWidth + scale.margin)));
  const stride = Math.floor((width - blockWidth) / Math.max(1, columns - 1));
  /** @type {[Cell[], Caption[], Frame[]]} */
  const [cells, captions, frames] = [[], [], []];
  let [top, bottom] = [0, 0];
  for (let block = 0; block * scale.nodes < nodes.length; block++) {
    const members = nodes.slice(block * scale.nodes, (block + 1) * scale.nodes);
    const x = (block % columns) * stride;
    if (block > 0 && x === 0) top = bottom + Math.round(scale.margin * 0.7);
    captions.push({ x, y: top, node: members[0][0] });
    let y = top + captionHeight;
    for (const [node, own] of members) {
      for (const [at, gpu] of own.entries()) {
        const [row, column] = [Math.floor(at / MOST_IN_ROW), at % MOST_IN_ROW];
        cells.push({ x: x + column * pitch, y: y + row * pitch, gpu });
      }
      const height = Math.max(1, Math.ceil(own.length / MOST_IN_ROW)) * pitch;
      const finding = findings.get(node);
      // The frame of a node that lacks GPUs spans a full row, which leaves a gap for them.
      const lacks = own.length === 0 || finding?.rule === "few_gpus";
      const span = lacks ? blockWidth : Math.min(blockWidth, own.length * pitch - scale.gap);
      if (finding) frames.push({ x, y, width: span, height: height - scale.gap, finding });
      y += height;
    }
    bottom = Math.max(bottom, y);
  }
  return { ...scale, cells, captions, frames, pitch, blockWidth, captionHeight, height: bottom };
}

/** @type {(layout: Layout, x: number, y: number) => Cell | undefined} */
export const cellAt = ({ cells, pitch }, x, y) =>
  cells.find((cell) => within(x - cell.x, pitch) && within(y - cell.y, pitch));

/** @type {(layout: Layout, x: number, y: number) => Caption | undefined} */
export const captionAt = ({ captions, blockWidth, captionHeight }, x, y) =>
  captions.find((it) => within(x - it.x, blockWidth) && within(y - it.y, captionHeight));

/** @type {(layout: Layout, x: number, y: number) => Frame | undefined} */
export const frameAt = ({ frames }, x, y) =>
  frames.find((frame) => within(x - frame.x, frame.width) && within(y - frame.y, frame.height));

/** @type {(offset: number, length: number) => boolean} */
const within = (offset, length) => offset >= 0 && offset < length;

/**
 * The nearest cell in a direction, and in the same row or column if there is one.
 * @param {Layout} layout
 * @param {Cell} from
 * @param {number[]} direction
 */
export function neighbour({ cells }, from, [dx, dy]) {
  let [nearest, least] = [from, Infinity];
  for (const cell of cells) {
    const [x, y] = [cell.x - from.x, cell.y - from.y];
    const ahead = x * dx + y * dy;
    const distance = ahead + 100 * Math.abs(x * dy + y * dx);
    if (ahead > 0 && distance < least) [nearest, least] = [cell, distance];
  }
  return nearest;
}
