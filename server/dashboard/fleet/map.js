// The map, with its legend, and a cursor that the pointer and the keyboard both move.

import { fill, html } from "../parts/dom.js";
import { gpuName, number, readings } from "../parts/format.js";
import { icon, NODE_MARKS } from "../parts/marks.js";
import { badge, standing } from "../parts/standing.js";
import { quiet } from "../parts/widgets.js";
import { address, gpuAddress } from "../view.js";
import { captionAt, cellAt, frameAt, layOut, neighbour } from "./layout.js";
import { paint } from "./painting.js";

/** @import {Finding, GpuSummary} from "../api/records.js" */
/** @import {Kind} from "./colourings.js" */
/** @import {Cell} from "./layout.js" */

const HELP =
  "Arrow keys move, Space finds the next GPU with trouble, Enter opens it, and N its node.";
/** @type {Record<string, number[]>} */
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function fleetMap() {
  const canvas = html("canvas", {
    tabindex: 0,
    role: "application",
    "aria-label": `Map of GPUs. ${HELP}`,
  });
  const [ring, legend] = [html("div", { class: "ring" }), html("ul", { class: "legend" })];
  const tip = html("div", { class: "tip", "aria-live": "polite" });
  const map = html("div", { class: "map" }, canvas, ring, tip);
  const help = html("p", { class: "keys", "aria-hidden": "true" }, HELP);
  /** @type {[GpuSummary[], Map<string, Finding>, Kind[]]} */
  let [gpus, findings, kinds] = [[], new Map(), []];
  let [layout, width] = [layOut(gpus, findings, 0), 0];
  /** @type {Cell | undefined} */
  let cursor;

  function redraw() {
    width = map.clientWidth;
    if (width === 0) return;
    layout = layOut(gpus, findings, width);
    paint(canvas, layout, kinds);
    const held = cursor && gpuAddress(cursor.gpu);
    const ofNode = layout.cells.filter(({ gpu }) => gpu.node === cursor?.gpu.node);
    point(ofNode.find(({ gpu }) => gpuAddress(gpu) === held));
  }

  /** @param {Cell | undefined} cell */
  function point(cell) {
    cursor = cell;
    ring.hidden = cell === undefined;
    fill(tip, cell && description(cell.gpu, findings.get(cell.gpu.node)));
    if (!cell) return;
    const [left, top, size] = [cell.x, cell.y, layout.size].map((length) => `${length}px`);
    Object.assign(ring.style, { left, top, width: size, height: size });
    tip.style.left = `${Math.max(0, Math.min(cell.x, width - tip.offsetWidth))}px`;
    tip.style.top = `${cell.y + layout.size + 10}px`;
  }

  /** @param {MouseEvent} event */
  function addressAt({ offsetX: x, offsetY: y }) {
    const cell = cellAt(layout, x, y);
    const node = captionAt(layout, x, y)?.node ?? frameAt(layout, x, y)?.finding.node;
    point(cell);
    return cell ? gpuAddress(cell.gpu) : node && address({ node });
  }

  /**
   * Where a key takes the cursor, if it is one that moves it.
   * @param {string} key
   * @param {Cell} from
   */
  function moved(key, from) {
    const { cells } = layout;
    if (key in DIRECTIONS) return neighbour(layout, from, DIRECTIONS[key]);
    if (key === "Home") return cells[0];
    if (key === "End") return cells.at(-1);
    if (key !== " ") return undefined;
    const next = cells.indexOf(from) + 1;
    const round = cells.slice(next).concat(cells.slice(0, next));
    /** @param {Cell} cell A node's own finding is one stop, and not one for each GPU. */
    const hasTrouble = ({ gpu }) =>
      standing(gpu) !== "ok" || (gpu.node !== from.gpu.node && findings.has(gpu.node));
    return round.find(hasTrouble) ?? from;
  }

  canvas.addEventListener("pointermove", (event) => {
    canvas.style.cursor = addressAt(event) ? "pointer" : "";
  });
  canvas.addEventListener("click", (event) => {
    const target = addressAt(event);
    if (target) location.hash = target;
  });
  canvas.addEventListener("keydown", (event) => {
    const from = cursor ?? layout.cells[0];
    if (!from || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") location.hash = gpuAddress(from.gpu);
    if (event.key.toLowerCase() === "n") location.hash = address({ node: from.gpu.node });
    if (event.key === "Escape") point(undefined);
    const to = moved(event.key, from);
    if (!to) return;
    event.preventDefault();
    point(to);
    ring.scrollIntoView({ block: "nearest" });
  });
  canvas.addEventListener(
    "focus",
    () => canvas.matches(":focus-visible") && point(layout.cells[0]),
  );
  for (const type of ["blur", "pointerleave"])
    canvas.addEventListener(type, () => point(undefined));

  // Not at once, because painting changes the height of what is observed.
  new ResizeObserver(() => map.clientWidth !== width && requestAnimationFrame(redraw)).observe(map);
  // A canvas does not follow the colour scheme, but this transition ends when the scheme has changed.
  canvas.addEventListener("transitionend", redraw);

  return {
    element: html("div", { class: "padded" }, legend, map, help),
    /**
     * @param {GpuSummary[]} shown
     * @param {Map<string, Finding>} nodeFindings
     * @param {import("./colourings.js").Colouring} colouring
     */
    show(shown, nodeFindings, colouring) {
      [gpus, findings, kinds] = [shown, nodeFindings, colouring.kinds(shown)];
      fill(legend, legendItems(gpus, kinds), frameItems([...findings.values()]));
      redraw();
    },
  };
}

/** @type {(gpus: GpuSummary[], kinds: Kind[]) => (Element | undefined)[]} */
function legendItems(gpus, kinds) {
  const members = Map.groupBy(gpus, (gpu) => kinds.find((kind) => kind.holds(gpu)));
  return kinds.map((kind) => {
    const own = members.get(kind);
    return own && html("li", {}, icon(kind.mark), kind.label, " ", quiet(number(own.length)));
  });
}

/** @param {Finding[]} findings */
function frameItems(findings) {
  return Object.entries(NODE_MARKS).map(([severity, mark]) => {
    const count = findings.filter((finding) => finding.severity === severity).length;
    return count > 0 && html("li", {}, icon(mark), `Node: ${severity} `, quiet(number(count)));
  });
}

/** @type {(gpu: GpuSummary, finding?: Finding) => (Element | undefined)[]} */
function description(gpu, finding) {
  return [
    html("p", {}, html("b", {}, `${gpu.node} · ${gpuName(gpu)}`), badge(gpu)),
    html("p", { class: "quiet" }, gpu.model ?? "Unknown model"),
    html("p", {}, `${readings(gpu)} · ${gpu.available ? "available" : "not available"}`),
    finding && html("p", {}, html("b", {}, `Its node: ${finding.summary}`)),
  ];
}
