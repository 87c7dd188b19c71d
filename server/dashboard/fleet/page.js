// The fleet: totals, the map and the findings.

import { about, labelFields } from "../api/calls.js";
import { SUMMARY_COLUMNS } from "../api/records.js";
import { chooser, dropDown } from "../parts/controls.js";
import { fill, html } from "../parts/dom.js";
import { findingsPanel, serverNotices, worstByNode } from "../parts/findings.js";
import { fieldName } from "../parts/format.js";
import { empty, panel, tabPage } from "../parts/widgets.js";
import { COLOURINGS } from "./colourings.js";
import { grouped } from "./groups.js";
import { fleetMap } from "./map.js";
import { modelsPanel, totals } from "./totals.js";

const GROUP_FIELDS = ["model", "driver"];

/** @returns {import("../view.js").Page} */
export function fleetPage() {
  const [map, colours] = [fleetMap(), chooser("colour", "Colour by", COLOURINGS, "health")];
  const grouping = dropDown("group", "Group by");
  const [figures, findings] = [html("div", { class: "totals" }), html("div", { class: "beside" })];
  const [models, nothing, notices] = [html("div"), html("div"), html("div", { class: "notices" })];
  const mapPanel = panel("Map", [grouping.element, colours.element], nothing, map.element);
  const columns = html("div", { class: "columns" }, html("div", {}, mapPanel, models), findings);

  return {
    title: "Fleet",
    element: tabPage("Fleet", notices, figures, columns),
    adopt: (view) => map.colourBy(colours.adopt(view)),
    async load(view, signal) {
      const ask = about({ filter: view.where }, signal);
      const label = view.group?.startsWith("label.") ? [view.group] : [];
      const field = label[0] ?? GROUP_FIELDS.find((name) => name === view.group);
      const [gpus, open, allNodes, labels] = await Promise.all([
        ask.rows("gpus", field ? [...SUMMARY_COLUMNS, field] : SUMMARY_COLUMNS),
        ask.findings(),
        about({}, signal).rows("nodes", ["name", "stale", "simulated", ...label]),
        labelFields(signal),
      ]);
      // A filter means other things for nodes, so with one, the matching GPUs tell which nodes count.
      const nodes = view.where
        ? [...new Map(gpus.map((gpu) => [gpu.node, gpu])).values()]
        : allNodes;
      const nodeFindings = worstByNode(open);
      fill(notices, serverNotices(open));
      fill(figures, totals(gpus, nodes, [...nodeFindings.values()]));
      fill(findings, findingsPanel(open, gpus));
      fill(models, gpus.length > 0 && modelsPanel(gpus));
      const why = view.where ? "No GPU matches the filter." : "No node has reported a GPU yet.";
      fill(nothing, gpus.length === 0 && empty(why));
      grouping.offer(
        ["", ...labels, ...GROUP_FIELDS],
        field ?? "",
        (name) => fieldName(name) || "nothing",
      );
      map.element.hidden = gpus.length + nodeFindings.size === 0;
      map.show(grouped(gpus, allNodes, nodeFindings, field));
    },
  };
}
