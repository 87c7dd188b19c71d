// Paints the map. It is a canvas because 16,000 elements would be slow.

import { speltOut } from "../parts/dom.js";
import { sprite } from "../parts/marks.js";
import { FRAME_ROOM } from "./layout.js";

/** Browsers refuse a canvas that is much taller. */
const MOST_PIXELS = 16_000;
const [ENLARGED_SIZE, MOST_ENLARGED] = [9, 400];

/**
 * @param {HTMLCanvasElement} canvas
 * @param {import("./layout.js").Layout} layout
 * @param {import("./colourings.js").Kind[]} kinds
 */
export function paint(canvas, layout, kinds) {
  const style = getComputedStyle(canvas);
  /** @param {string} name Only a property of an element resolves light-dark(). */
  const colourOf = (name) => {
    canvas.style.color = `var(--${name})`;
    return style.color;
  };
  const ratio = Math.min(devicePixelRatio, MOST_PIXELS / layout.height);
  /** @param {number} length */
  const pixels = (length) => Math.round(length * ratio);
  canvas.style.height = `${layout.height}px`;
  [canvas.width, canvas.height] = [pixels(canvas.clientWidth), pixels(layout.height)];
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

  const cellsOf = Map.groupBy(layout.cells, ({ gpu }) => kinds.find((kind) => kind.holds(gpu)));
  for (const kind of kinds) {
    const cells = cellsOf.get(kind) ?? [];
    // Among thousands of tiny cells, a few with trouble would be overlooked.
    const standsOut = kind.urgent && cells.length <= MOST_ENLARGED;
    const size = standsOut ? Math.max(layout.size, ENLARGED_SIZE) : layout.size;
    const [image, overhang] = [
      sprite(kind.mark, Math.max(1, pixels(size)), colourOf),
      (size - layout.size) / 2,
    ];
    for (const { x, y } of cells) {
      context.drawImage(image, pixels(Math.max(0, x - overhang)), pixels(y - overhang));
    }
  }

  context.scale(ratio, ratio);
  paintFrames(context, layout, colourOf);
  paintText(context, layout, style.fontFamily, colourOf);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {import("./layout.js").Layout} layout
 * @param {string} family
 * @param {(name: string) => string} colourOf
 */
function paintText(context, { names, captions, font, captionFont }, family, colourOf) {
  context.fillStyle = colourOf("quiet");
  context.font = `500 ${font}px ${family}`;
  for (const { x, y, width, height, text } of names) {
    // The digits' middle goes to the box's. A name a little too long is squeezed, and not cut.
    const baseline = Math.round(y + height / 2 + 0.36 * font);
    context.fillText(fitted(context, text, 1.1 * width), x, baseline, width);
  }

  context.fillStyle = colourOf("text");
  context.font = `600 ${captionFont}px ${family}`;
  const taken = captions.map(({ x, y, width, group }) => {
    if (group.title === undefined) return 0;
    const title = fitted(context, speltOut(group.title), width);
    context.fillText(title, x, y + captionFont);
    return context.measureText(title).width + captionFont / 2;
  });
  context.fillStyle = colourOf("quiet");
  context.font = `500 ${captionFont}px ${family}`;
  for (const [at, { x, y, width, stem }] of captions.entries()) {
    const room = width - taken[at];
    if (stem && room > 2 * captionFont)
      context.fillText(fitted(context, `${stem}…`, room), x + taken[at], y + captionFont);
  }
}

/**
 * A solid frame is critical, and a dashed one a warning.
 * @param {CanvasRenderingContext2D} context
 * @param {import("./layout.js").Layout} layout
 * @param {(name: string) => string} colourOf
 */
function paintFrames(context, { frames, gap }, colourOf) {
  // In the gap around the row, where it hides no cell.
  const line = gap > FRAME_ROOM ? 2 : 1;
  const out = Math.min(gap, FRAME_ROOM) - line / 2;
  context.lineWidth = line;
  for (const [severity, own] of Map.groupBy(frames, (frame) => frame.finding.severity)) {
    context.strokeStyle = colourOf(severity === "critical" ? "critical" : "warning");
    context.setLineDash(severity === "critical" ? [] : [5, 3]);
    context.beginPath();
    for (const { x, y, width, height } of own) {
      context.roundRect(x - out, y - out, width + 2 * out, height + 2 * out, 3 * line);
    }
    context.stroke();
  }
}

/**
 * Cuts the start of a name, since its end has the number.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} width
 */
function fitted(context, name, width) {
  let text = name;
  for (let cut = 1; cut < name.length && context.measureText(text).width > width; cut++) {
    text = `…${name.slice(cut)}`;
  }
  return text;
}
