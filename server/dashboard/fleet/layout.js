// Where each GPU's cell lies. A node is a row of cells, and rows are stacked in captioned blocks.

/** @import {GpuSummary, Finding} from "../api/records.js" */
/** @import {Group, Row} from "./groups.js" */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */
/** @typedef {Box & {finding: Finding}} Frame */
/** @typedef {{x: number, y: number, gpu: GpuSummary, finding?: Finding}} Cell */
/** @typedef {Box & {text: string, node: string}} Name */
/** @typedef {Box & {group: Group, stem: string}} Caption The names under it leave out its `stem`. */
/** @typedef {ReturnType<typeof layOut>} Layout */

const MOST_IN_ROW = 8;
const MOST_NAME_LENGTH = 16;
/** How far a node's frame may reach beyond its cells. */
export const FRAME_ROOM = 3;
/** A digit's width, as a share of the font's size. */
const CHARACTER_WIDTH = 0.62;

/** A small fleet without groups has each node's name above its row. */
const SPREAD_SCALES = [
  { upTo: 48, size: 21, gap: 4, rows: 1, margin: 18, font: 12 },
  { upTo: 160, size: 12, gap: 2, rows: 1, margin: 12, font: 11 },
];
/** Otherwise it stands before the row. The larger the fleet, the smaller its cells. */
const STACKED_SCALES = [
  { upTo: 48, size: 18, gap: 4, rows: 16, margin: 18, font: 12 },
  { upTo: 160, size: 12, gap: 2, rows: 16, margin: 16, font: 11 },
  { upTo: 720, size: 9, gap: 2, rows: 16, margin: 14, font: 9 },
  { upTo: Infinity, size: 7, gap: 1, rows: 32, margin: 6, font: 8 },
];

/**
 * @param {Group[]} groups
 * @param {number} width
 */
export function layOut(groups, width) {
  const nodes = groups.flatMap((group) => group.rows.map((row) => row.node));
  const scales = [...(groups[0]?.title === undefined ? SPREAD_SCALES : []), ...STACKED_SCALES];
  const scale = scales.find(({ upTo }) => nodes.length <= upTo) ?? scales[0];
  const isStacked = scale.rows > 1;
  // In a large fleet there is room only for the numbers of numbered nodes.
  const isShortened = nodes.length > 160 && new Set(nodes.map(stemOf)).size <= nodes.length / 8;
  const blocks = groups.flatMap((group) => blocksOf(group, scale.rows, isShortened));
  const nameOf = (/** @type {string} */ node) => (isShortened ? numberOf(node) : hostOf(node));
  const longest = nodes.reduce((most, node) => Math.max(most, nameOf(node).length), 0);
  const nameWidth = Math.ceil(Math.min(longest, MOST_NAME_LENGTH) * CHARACTER_WIDTH * scale.font);
  const indent = isStacked ? nameWidth + scale.gap + 2 : FRAME_ROOM;

  const captionFont = Math.max(scale.font, 10);
  const [pitch, captionHeight] = [scale.size + scale.gap, Math.round(captionFont * 1.6)];
  const rowWidth = MOST_IN_ROW * pitch - scale.gap;
  const blockWidth = indent + rowWidth + FRAME_ROOM;
  const columns = Math.max(1, Math.floor((width + scale.margin) / (blockWidth + scale.margin)));
  const stride = Math.floor((width - blockWidth) / Math.max(1, columns - 1));
  /** @type {[Cell[], Caption[], Name[], Frame[]]} */
  const [cells, captions, names, frames] = [[], [], [], []];
  let [top, bottom] = [0, 0];
  for (const [at, { group, stem, rows }] of blocks.entries()) {
    const left = (at % columns) * stride;
    if (at > 0 && left === 0) top = bottom + Math.round(scale.margin * 0.7);
    const head = { x: left, y: top, width: blockWidth, height: captionHeight };
    if (isStacked) captions.push({ ...head, group, stem });
    const x = left + indent;
    let y = top + captionHeight;
    for (const { node, gpus, finding } of rows) {
      if (isStacked)
        names.push({ x: left, y, width: nameWidth, height: scale.size, text: nameOf(node), node });
      else
        names.push({
          ...head,
          x,
          width: rowWidth,
          height: captionHeight - scale.gap,
          text: node,
          node,
        });
      for (const [at, gpu] of gpus.entries()) {
        const [row, column] = [Math.floor(at / MOST_IN_ROW), at % MOST_IN_ROW];
        cells.push({ x: x + column * pitch, y: y + row * pitch, gpu, finding });
      }
      const height = Math.max(1, Math.ceil(gpus.length / MOST_IN_ROW)) * pitch;
      // The frame of a node that lacks GPUs spans a full row, which leaves a gap for them.
      const lacks = gpus.length === 0 || finding?.rule === "few_gpus";
      const span = lacks ? rowWidth : Math.min(rowWidth, gpus.length * pitch - scale.gap);
      if (finding) frames.push({ x, y, width: span, height: height - scale.gap, finding });
      y += height;
    }
    bottom = Math.max(bottom, y);
  }
  return {
    ...scale,
    cells,
    captions,
    names,
    frames,
    pitch,
    captionFont,
    height: bottom + FRAME_ROOM,
  };
}

/** @param {string} node Without its domain, unless it is an IP address. */
const hostOf = (node) => (/^[\d.]+$/.test(node) ? node : node.split(".")[0]);

/** @param {string} node Gives "gpu" for "gpu017", and nothing for a name that ends in no number. */
const stemOf = (node) => hostOf(node).match(/^(.*?)\d+\D{0,2}$/)?.[1] ?? "";

/** @param {string} node */
const numberOf = (node) => hostOf(node).slice(stemOf(node).length);

/** @type {(group: Group, most: number, byStem: boolean) => {group: Group, stem: string, rows: Row[]}[]} */
function blocksOf(group, most, byStem) {
  const alike = Map.groupBy(group.rows, ({ node }) => (byStem ? stemOf(node) : ""));
  return [...alike].flatMap(([stem, rows]) =>
    Array.from({ length: Math.ceil(rows.length / most) }, (_, at) => ({
      group,
      stem,
      rows: rows.slice(at * most, (at + 1) * most),
    })),
  );
}

/** @type {(layout: Layout, x: number, y: number) => Cell | undefined} */
export const cellAt = ({ cells, pitch }, x, y) =>
  cells.find((cell) => within(x - cell.x, pitch) && within(y - cell.y, pitch));

/** @type {<T extends Box>(boxes: T[], x: number, y: number) => T | undefined} */
export const boxAt = (boxes, x, y) =>
  boxes.find((box) => within(x - box.x, box.width) && within(y - box.y, box.height));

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
