// The fleet: totals, the map and the findings.

import { about } from "../api/calls.js";
import { SUMMARY_COLUMNS } from "../api/records.js";
import { fill, html } from "../parts/dom.js";
import { filterBox } from "../parts/filter.js";
import { findingsPanel, serverNotices, worstByNode } from "../parts/findings.js";
import { chooser, empty, panel } from "../parts/widgets.js";
import { COLOURINGS } from "./colourings.js";
import { fleetMap } from "./map.js";
import { modelsPanel, totals } from "./totals.js";

/** @returns {import("../view.js").Page} */
export function fleetPage() {
  const [map, colours] = [fleetMap(), chooser("colour", "Colour by", COLOURINGS, "health")];
  const [figures, findings] = [html("div", { class: "totals" }), html("div", { class: "beside" })];
  const [models, nothing] = [html("div"), html("div")];
  const left = html("div", {}, panel("Map", colours.element, nothing, map.element), models);
  const results = html(
    "div",
    { class: "stack" },
    figures,
    html("div", { class: "columns" }, left, findings),
  );
  const [filter, notices] = [filterBox(results), html("div", { class: "notices" })];
  /** @type {import("../api/records.js").GpuSummary[]} */
  let gpus = [];
  let nodeFindings = worstByNode([]);
  let colouring = COLOURINGS[0];

  return {
    title: "Fleet",
    element: html(
      "div",
      { class: "stack" },
      html("h1", { class: "unseen" }, "Fleet"),
      notices,
      filter.element,
      results,
    ),
    adopt(view) {
      filter.adopt(view);
      colouring = colours.adopt(view);
      map.show(gpus, nodeFindings, colouring);
    },
    async load(view, signal) {
      const ask = about({ filter: view.where }, signal);
      const answers = await filter.checked(
        Promise.all([
          ask.rows("gpus", SUMMARY_COLUMNS),
          ask.findings(),
          // A filter means other things for nodes, so with one, the matching GPUs tell which nodes count.
          view.where ? undefined : ask.rows("nodes", ["stale", "simulated"]),
        ]),
      );
      if (!answers) return;
      const [rows, open, allNodes] = answers;
      [gpus, nodeFindings] = [rows, worstByNode(open)];
      fill(notices, serverNotices(open));
      const nodes = allNodes ?? [...new Map(gpus.map((gpu) => [gpu.node, gpu])).values()];
      fill(figures, totals(gpus, nodes, view));
      fill(findings, findingsPanel(open));
      fill(models, gpus.length > 0 && modelsPanel(gpus));
      const why = view.where ? "No GPU matches the filter." : "No node has reported a GPU yet.";
      fill(nothing, gpus.length === 0 && empty(why));
      map.element.hidden = gpus.length + nodeFindings.size === 0;
      map.show(gpus, nodeFindings, colouring);
    },
  };
}
