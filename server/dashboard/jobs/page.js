// All jobs. The filter takes the fields of jobs here.

import { fill, html } from "../parts/dom.js";
import { tabPage } from "../parts/widgets.js";
import { changedAddress } from "../view.js";
import { jobList } from "./list.js";

const USUAL_FILTERS = [
  ["All", undefined],
  ["Running", "running"],
  ["Met a fault", "faults > 0"],
  ["Over 1 idle GPU-hour", "idle_hours > 1"],
];

/** @returns {import("../view.js").Page} */
export function jobsPage() {
  const links = html("div", { class: "shortcuts" });
  const list = jobList("1d", links);
  return {
    title: "Jobs",
    element: tabPage("Jobs", list.element),
    adopt(view) {
      list.adopt(view);
      const shortcuts = USUAL_FILTERS.map(([label, where]) =>
        html(
          "a",
          { href: changedAddress({ where }), "aria-current": where === view.where && "true" },
          label,
        ),
      );
      fill(links, shortcuts);
    },
    load: (view, signal) => list.load(view, view.where, signal),
  };
}
