// The map, with its legend, and a cursor that the pointer and the keyboard both move.

import { fill, html } from "../parts/dom.js";
import { gpuName, readings } from "../parts/format.js";
import { NODE_MARKS } from "../parts/marks.js";
import { badge, standing } from "../parts/standing.js";
import { holderLinks, legend } from "../parts/widgets.js";
import { address, gpuAddress, narrowedAddress } from "../view.js";
import { COLOURINGS } from "./colourings.js";
import { boxAt, cellAt, layOut, neighbour } from "./layout.js";
import { paint } from "./painting.js";

/** @import {GpuSummary} from "../api/records.js" */
/** @import {Mark} from "../parts/marks.js" */
/** @import {Group, Row} from "./groups.js" */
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
  const [ring, key] = [html("div", { class: "ring" }), html("div")];
  const tip = html("div", { class: "tip", "aria-live": "polite" });
  const map = html("div", { class: "map" }, canvas, ring, tip);
  const help = html("p", { class: "keys", "aria-hidden": "true" }, HELP);
  /** @type {Group[]} */
  let groups = [];
  let [colouring, layout, width] = [COLOURINGS[0], layOut(groups, 0), 0];
  /** @type {Cell | undefined} */
  let cursor;

  function redraw() {
    const rows = groups.flatMap((group) => group.rows);
    const gpus = rows.flatMap((row) => row.gpus);
    const kinds = colouring.kinds(gpus);
    fill(key, mapLegend(rows, gpus, kinds));
    width = map.clientWidth;
    if (width === 0 || rows.length === 0) return;
    layout = layOut(groups, width);
    paint(canvas, layout, kinds);
    const held = cursor && gpuAddress(cursor.gpu);
    const ofNode = layout.cells.filter(({ gpu }) => gpu.node === cursor?.gpu.node);
    point(ofNode.find(({ gpu }) => gpuAddress(gpu) === held));
  }

  /** @param {Cell | undefined} cell */
  function point(cell) {
    cursor = cell;
    ring.hidden = cell === undefined;
    fill(tip, cell && description(cell));
    if (!cell) return;
    const [left, top, size] = [cell.x, cell.y, layout.size].map((length) => `${length}px`);
    Object.assign(ring.style, { left, top, width: size, height: size });
    tip.style.left = `${Math.max(0, Math.min(cell.x, width - tip.offsetWidth))}px`;
    tip.style.top = `${cell.y + layout.size + 10}px`;
  }

  /** @param {MouseEvent} event */
  function addressAt({ offsetX: x, offsetY: y }) {
    const cell = cellAt(layout, x, y);
    const node = boxAt(layout.names, x, y)?.node ?? boxAt(layout.frames, x, y)?.finding.node;
    const group = boxAt(layout.captions, x, y)?.group;
    point(cell);
    // A name or a title may be cut.
    canvas.title = (!cell && (node ?? group?.title)) || "";
    if (cell) return gpuAddress(cell.gpu);
    return node ? address({ node }) : group?.filter && narrowedAddress(group.filter);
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
    const hasTrouble = ({ gpu, finding }) =>
      standing(gpu) !== "ok" || (gpu.node !== from.gpu.node && finding !== undefined);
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
    element: html("div", { class: "padded" }, key, map, help),
    /** @param {Group[]} shown */
    show(shown) {
      groups = shown;
      redraw();
    },
    /** @param {import("./colourings.js").Colouring} chosen */
    colourBy(chosen) {
      colouring = chosen;
      redraw();
    },
  };
}

/** @type {(rows: Row[], gpus: GpuSummary[], kinds: Kind[]) => Element} */
function mapLegend(rows, gpus, kinds) {
  const members = Map.groupBy(gpus, (gpu) => kinds.find((kind) => kind.holds(gpu)));
  const findings = [...new Set(rows.map((row) => row.finding))];
  /** @type {[Mark, string, number][]} */
  const entries = kinds.map((kind) => [kind.mark, kind.label, members.get(kind)?.length ?? 0]);
  for (const [severity, mark] of Object.entries(NODE_MARKS)) {
    entries.push([
      mark,
      `Node: ${severity}`,
      findings.filter((it) => it?.severity === severity).length,
    ]);
  }
  return legend(entries.filter(([, , count]) => count > 0));
}

/** @param {Cell} cell */
function description({ gpu, finding }) {
  const holders = holderLinks([gpu]);
  const use = gpu.available ? "available" : gpu.cordoned ? "cordoned" : "not available";
  return [
    html("p", {}, html("b", {}, `${gpu.node} · ${gpuName(gpu)}`), badge(gpu)),
    html("p", { class: "quiet" }, gpu.model ?? "Unknown model"),
    html("p", {}, `${readings(gpu)} · ${use}`),
    holders.length > 0 && html("p", {}, "Held by ", holders),
    finding && html("p", {}, html("b", {}, `Its node: ${finding.summary}`)),
  ];
}
