// GPUs as a table.

import { html } from "../parts/dom.js";
import { gpuName, quantity, UNKNOWN, words } from "../parts/format.js";
import { CORDON_MARK, icon, MARKS, testMark } from "../parts/marks.js";
import { obstacleNames, standing, standingName } from "../parts/standing.js";
import { shareCell, table } from "../parts/table.js";
import { jobLink, listed, nodeLink, quiet, userLink } from "../parts/widgets.js";
import { gpuAddress } from "../view.js";

/** @import {Gpu} from "../api/records.js" */

export const GPU_FIELDS =
  "node pci index model state health stale cordoned available obstacles diag util memory_used temp power jobs users".split(
    " ",
  );

/** @type {import("../parts/table.js").Column<Gpu>[]} */
export const GPU_COLUMNS = [
  { label: "Node", sort: "node", cell: (gpu) => nodeLink(gpu.node) },
  { label: "GPU", cell: (gpu) => html("a", { href: gpuAddress(gpu) }, gpuName(gpu)) },
  {
    label: "Health",
    sort: "-health",
    cell: (gpu) => [icon(MARKS[standing(gpu)]), standingName(standing(gpu))],
  },
  { label: "Availability", sort: "-available", cell: availability },
  {
    label: "Tests",
    sort: "-diag",
    cell: ({ diag }) => (diag ? [icon(testMark(diag)), words(diag)] : quiet("Not tested")),
  },
  { label: "Utilisation", sort: "-util", style: "number", cell: (gpu) => shareCell(gpu.util) },
  {
    label: "Memory in use",
    sort: "-memory_used",
    style: "number",
    cell: (gpu) => quantity(gpu.memory_used, "B"),
  },
  { label: "Temp.", sort: "-temp", style: "number", cell: (gpu) => quantity(gpu.temp, "°C") },
  { label: "Power", sort: "-power", style: "number", cell: (gpu) => quantity(gpu.power, "W") },
  {
    label: "Jobs",
    sort: "-jobs",
    cell: ({ jobs }) => (jobs ? listed(jobs.map(jobLink), 2) : UNKNOWN),
  },
  {
    label: "Users",
    sort: "-users",
    cell: ({ users }) => (users ? listed(users.map(userLink), 2) : UNKNOWN),
  },
  { label: "Model", sort: "model", cell: (gpu) => gpu.model ?? UNKNOWN },
];

/** @param {Gpu} gpu There is room for one obstacle. */
function availability(gpu) {
  if (gpu.available) return "Available";
  const [cordoned, obstacles] = [gpu.cordoned, obstacleNames(gpu)];
  const main = cordoned ? "cordoned" : (obstacles[0] ?? "not available");
  const more = obstacles.length > 1 ? ` +${obstacles.length - 1}` : "";
  const title = words(obstacles.join(", "));
  return [
    cordoned && icon(CORDON_MARK),
    html("span", { class: "quiet", title }, words(main) + more),
  ];
}

/** @type {(gpus: Gpu[], sort?: string) => Element} */
export const gpuTable = (gpus, sort) =>
  table(GPU_COLUMNS, gpus, { key: gpuAddress, style: "gpus", sort });
