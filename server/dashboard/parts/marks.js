// Small symbols that differ in shape as well as colour, for the page and for the map's canvas alike.

import { svg } from "./dom.js";

/** @typedef {[path: string, colour: string][]} Mark Filled layers, 10 wide; colours are CSS variables. */

const SQUARE = "M2 0h6q2 0 2 2v6q0 2-2 2H2Q0 10 0 8V2Q0 0 2 0z";
const FRAME = `${SQUARE}M2 1Q1 1 1 2v6q0 1 1 1h6q1 0 1-1V2Q9 1 8 1z`;
const DISC = "M0 5a5 5 0 1 0 10 0A5 5 0 1 0 0 5z";
const TRIANGLE = "M4.2.7q.8-1.3 1.6 0l4 7.8q.6 1.5-.9 1.5H1.1Q-.4 10 .2 8.5z";
const DIAMOND = "M5 0l5 5-5 5-5-5z";
const CROSS = "M3.2 2.3 5 4.1l1.8-1.8.9.9L5.9 5l1.8 1.8-.9.9L5 5.9 3.2 7.7l-.9-.9L4.1 5 2.3 3.2z";

/** @type {Record<"ok" | "warning" | "critical" | "missing" | "stale" | "unknown", Mark>} */
export const MARKS = {
  ok: [[SQUARE, "ok"]],
  warning: [
    [TRIANGLE, "warning"],
    ["M4.45 3.3h1.1v3.4h-1.1zM4.45 7.5h1.1v1.1h-1.1z", "on-warning"],
  ],
  critical: [
    [SQUARE, "critical"],
    [CROSS, "panel"],
  ],
  missing: [[`${DISC}M2 5a3 3 0 1 0 6 0 3 3 0 1 0-6 0z`, "critical"]],
  stale: [
    [FRAME, "quiet"],
    ["M8.3 1l.7.7L1.7 9 1 8.3z", "quiet"],
  ],
  unknown: [
    [FRAME, "edge"],
    ["M3 4.5h4v1H3z", "quiet"],
  ],
};

/** @type {Record<"warning" | "critical", Mark>} The frame of a node that has a finding of its own. */
export const NODE_MARKS = {
  warning: [
    ["M0 1h4v1.5H1.5V4H0zM6 1h4v3H8.5V2.5H6zM0 6h1.5v1.5H4V9H0zM8.5 6H10v3H6V7.5h2.5z", "warning"],
  ],
  critical: [["M0 1h10v8H0zM1.5 2.5v5h7v-5z", "critical"]],
};

/** @type {Mark} */
export const FAULT_MARK = [["M6.6 0 1.2 5.8h3.1L3.4 10l5.4-5.8H5.7z", "critical"]];

/** @type {Mark} */
export const CORDON_MARK = [
  [SQUARE, "cordoned"],
  ["M2 4.2h6v1.6H2z", "panel"],
];

/** @type {Record<string, Mark | undefined>} By the result of a run of the tests. */
const TEST_MARKS = {
  passed: [[DIAMOND, "passed"]],
  slow: MARKS.warning,
  failed: [
    [DIAMOND, "critical"],
    ["M4.45 2.4h1.1v3.2h-1.1zM4.45 6.4h1.1v1.1h-1.1z", "panel"],
  ],
};

/** @type {(result: string) => Mark} One that was skipped proves nothing. */
export const testMark = (result) =>
  TEST_MARKS[result] ?? [[`${DIAMOND}M5 1.8 8.2 5 5 8.2 1.8 5z`, "quiet"]];

/** @type {(colour: string) => Mark} For a legend. */
export const swatch = (colour) => [[SQUARE, colour]];

export const SHAPES = [
  SQUARE,
  DISC,
  DIAMOND,
  "M0 1h10l-5 9z",
  "M3.3 0h3.4v3.3H10v3.4H6.7V10H3.3V6.7H0V3.3h3.3z",
  "M0 0h10L0 10h10z",
  "M0 0l10 10H0z",
  "M0 3h10v4H0z",
];

/**
 * A cell that is filled from the bottom.
 * @param {number} height 0, 10, or from 2 to 8, which is between the rounded corners.
 * @param {string} colour
 * @returns {Mark}
 */
export function level(height, colour) {
  const filled = height === 10 ? SQUARE : `M0 ${10 - height}h10V8q0 2-2 2H2Q0 10 0 8z`;
  return [
    [SQUARE, "track"],
    [height === 0 ? "" : filled, colour],
  ];
}

/**
 * It says nothing to a screen reader, so words go beside it.
 * @param {Mark} mark
 * @param {import("./dom.js").Attributes} place
 */
export function icon(mark, place = {}) {
  const layers = mark.map(([d, colour]) => svg("path", { d, fill: `var(--${colour})` }));
  return svg(
    "svg",
    { class: "mark", viewBox: "0 0 10 10", "aria-hidden": "true", ...place },
    layers,
  );
}

/**
 * @param {Mark} mark
 * @param {number} pixels
 * @param {(name: string) => string} colourOf
 */
export function sprite(mark, pixels, colourOf) {
  const canvas = new OffscreenCanvas(pixels, pixels);
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(pixels / 10, pixels / 10);
  for (const [path, colour] of mark) {
    context.fillStyle = colourOf(colour);
    context.fill(new Path2D(path), "evenodd");
  }
  return canvas.transferToImageBitmap();
}
