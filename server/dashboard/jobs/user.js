// One user: the GPUs that they hold, their usage, and their jobs.

import { about } from "../api/calls.js";
import { nowMs } from "../api/clock.js";
import { GPU_FIELDS, gpuTable } from "../gpus/table.js";
import { cache } from "../parts/cache.js";
import { fill, html } from "../parts/dom.js";
import { counted, MINUTE, number } from "../parts/format.js";
import { MARKS } from "../parts/marks.js";
import { standing } from "../parts/standing.js";
import { empty, panel, quiet, total } from "../parts/widgets.js";
import { address, equals } from "../view.js";
import { jobList } from "./list.js";
import { usageTotals } from "./totals.js";

const MOST_GPUS = 10;

/**
 * @param {string} user
 * @returns {import("../view.js").Page}
 */
export function userPage(user) {
  const [figures, held, jobs] = [html("div", { class: "totals" }), html("div"), jobList("7d")];
  const heading = html("header", { class: "heading" }, html("h1", {}, quiet("User "), user));
  const [ofJobs, ofGpus] = [equals("user", user), equals("users", user)];
  const lastUsage = cache(MINUTE);
  return {
    title: user,
    element: html("div", { class: "stack" }, heading, figures, held, jobs.element),
    adopt: jobs.adopt,
    async load(view, signal) {
      const { name, words, lengthMs } = jobs.adopt(view);
      const [gpus, [usage]] = await Promise.all([
        about({ filter: ofGpus }, signal).rows("gpus", GPU_FIELDS, { sort: "-health" }),
        lastUsage(name, () =>
          about({ filter: ofJobs }, signal).report("usage", nowMs() - lengthMs, "user"),
        ),
        jobs.load(view, ofJobs, signal),
      ]);
      const nodes = new Set(gpus.map((gpu) => gpu.node)).size;
      const troubled = gpus.filter((gpu) => standing(gpu) !== "ok");
      const [map, all] = [undefined, "gpus"].map((page) => address({ page, where: ofGpus }));
      fill(
        figures,
        total("GPUs held now", number(gpus.length), `on ${counted(nodes, "node")}`, { href: map }),
        total("Not healthy", number(troubled.length), "of those GPUs", {
          mark: troubled.length > 0 && MARKS[standing(troubled[0])],
        }),
        usageTotals(usage, `in ${words}`),
      );
      const rest = html("a", { href: all }, `Show all ${number(gpus.length)}`);
      fill(
        held,
        panel(
          "GPUs held now",
          gpus.length > 0 && html("a", { href: map }, "Show on the map"),
          gpus.length > 0
            ? gpuTable(gpus.slice(0, MOST_GPUS))
            : empty("This user holds no GPU now."),
          gpus.length > MOST_GPUS &&
            html("p", { class: "remark" }, "The least healthy come first. ", rest),
        ),
      );
    },
  };
}
