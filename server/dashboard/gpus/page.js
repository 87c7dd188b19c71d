// All GPUs, in a table that can be sorted.

import { about } from "../api/calls.js";
import { fill, html } from "../parts/dom.js";
import { counted, number } from "../parts/format.js";
import { chosenSort, moreRows, rowLimit } from "../parts/table.js";
import { empty, panel, quiet, tabPage } from "../parts/widgets.js";
import { GPU_COLUMNS, GPU_FIELDS, gpuTable } from "./table.js";

/** @returns {import("../view.js").Page} */
export function gpusPage() {
  const list = html("div");
  return {
    title: "GPUs",
    element: tabPage("GPUs", list),
    async load(view, signal) {
      const ask = about({ filter: view.where }, signal);
      const [sort, limit] = [chosenSort(GPU_COLUMNS, view) ?? "-health", rowLimit(view)];
      const [gpus, counts] = await Promise.all([
        ask.rows("gpus", GPU_FIELDS, { sort, limit }),
        ask.rows("gpus", ["count"], { by: "cordoned" }),
      ]);
      const all = counts.reduce((sum, { count }) => sum + count, 0);
      const cordoned = counts.find((group) => group.cordoned)?.count ?? 0;
      const tally = quiet(`${counted(all, "GPU")}, ${number(cordoned)} cordoned`);
      const why = view.where ? "No GPU matches the filter." : "No node has reported a GPU yet.";
      const body = gpus.length > 0 ? gpuTable(gpus, sort) : empty(why);
      fill(list, panel("GPUs", tally, body, all > limit && moreRows(limit)));
    },
  };
}
