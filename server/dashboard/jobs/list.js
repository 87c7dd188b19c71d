// A panel of jobs, whose period and order can be chosen.

import { about } from "../api/calls.js";
import { nowMs } from "../api/clock.js";
import { cache } from "../parts/cache.js";
import { chooser } from "../parts/controls.js";
import { fill, html } from "../parts/dom.js";
import { SECOND } from "../parts/format.js";
import { PERIODS } from "../parts/periods.js";
import { chosenSort, moreRows, rowLimit } from "../parts/table.js";
import { empty, panel } from "../parts/widgets.js";
import { JOB_COLUMNS, jobTable } from "./table.js";

/** @import {View} from "../view.js" */

/**
 * @param {string} usualPeriod
 * @param {Element[]} controls
 */
export function jobList(usualPeriod, ...controls) {
  const [periods, list] = [chooser("period", "Period", PERIODS, usualPeriod), html("div")];
  // A filter or an order makes the server read all jobs of the period.
  const lastJobs = cache(15 * SECOND);
  return {
    element: panel("Jobs", [...controls, periods.element], list),
    adopt: periods.adopt,
    /** @type {(view: View, filter: string | undefined, signal: AbortSignal) => Promise<void>} */
    async load(view, filter, signal) {
      const { name, words, lengthMs } = periods.adopt(view);
      const [sort, limit] = [chosenSort(JOB_COLUMNS, view), rowLimit(view)];
      const { jobs, truncated } = await lastJobs([name, sort, limit, filter].join(), () =>
        about({ filter }, signal).jobs({ sinceMs: nowMs() - lengthMs, limit, sort }),
      );
      const why = `No ${filter ? "such " : ""}job has held a GPU in ${words}.`;
      fill(
        list,
        jobs.length > 0 ? jobTable(jobs, sort ?? "") : empty(why),
        truncated && moreRows(limit),
      );
    },
  };
}
