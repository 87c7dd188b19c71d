// Usage, failures and availability over a period.

import { about, labelFields } from "../api/calls.js";
import { BAD_REQUEST, isRefusal } from "../api/transport.js";
import { cache } from "../parts/cache.js";
import { chooser, dropDown } from "../parts/controls.js";
import { fill, html, setText } from "../parts/dom.js";
import { fieldName, MINUTE, shortMoment } from "../parts/format.js";
import { empty, panel, quiet, tabPage } from "../parts/widgets.js";
import { REPORT_PERIODS, starts } from "./calendar.js";
import { availability, failures, usage } from "./sections.js";

const HOLDERS = [
  { name: "user", label: "Users" },
  { name: "account", label: "Accounts" },
];
const GROUP_FIELDS = ["model", "node", "driver", "vbios"];

/** @returns {import("../view.js").Page} */
export function reportsPage() {
  const periods = chooser("period", "Period", REPORT_PERIODS, "30d");
  const [holders, grouping] = [
    chooser("usage", "Usage by", HOLDERS, "user"),
    dropDown("by", "Group by"),
  ];
  const [figures, covered] = [html("div", { class: "totals" }), quiet("")];
  const reports = /** @type {const} */ ([
    { kind: "usage", title: "Usage", draw: usage, control: holders.element },
    { kind: "failures", title: "Failures", draw: failures, control: null },
    { kind: "availability", title: "Availability", draw: availability, control: null },
  ]).map((report) => ({ ...report, body: html("div"), last: cache(5 * MINUTE) }));

  return {
    title: "Reports",
    element: tabPage(
      "Reports",
      html("div", { class: "toolbar" }, covered, grouping.element, periods.element),
      figures,
      reports.map(({ title, control, body }) => panel(title, control, body)),
    ),
    adopt(view) {
      periods.adopt(view);
      holders.adopt(view);
    },
    async load(view, signal) {
      const [period, ask] = [periods.adopt(view), about({ filter: view.where }, signal)];
      const fields = [...GROUP_FIELDS, ...(await labelFields(signal))];
      const group = fields.find((name) => name === view.by) ?? "model";
      const [sinceMs] = starts(period);
      /** @type {PromiseSettledResult<import("./sections.js").Answer & {madeMs: number}>[]} */
      const results = [];
      // The server makes one such report at a time, so calls that waited together would time out.
      for (const { kind, last } of reports) {
        const by = kind === "usage" ? holders.adopt(view).name : group;
        const asked = last([sinceMs, period.name, by, view.where].join(), async () => {
          const overTime = await ask.report(kind, sinceMs, period.unit);
          return {
            overTime,
            groups: await ask.report(kind, sinceMs, by),
            by,
            period,
            madeMs: Date.now(),
          };
        });
        results.push(...(await Promise.allSettled([asked])));
      }
      signal.throwIfAborted();
      // Only the usage report knows users and accounts, so one may refuse a filter that another takes.
      const errors = results.flatMap((result) =>
        result.status === "rejected" ? result.reason : [],
      );
      const fatal = errors.find(
        (error) => errors.length === results.length || !isRefusal(error, BAD_REQUEST),
      );
      if (fatal) throw fatal;

      const totals = results.flatMap((result, at) => {
        const { body, draw } = reports[at];
        if (result.status === "rejected") {
          fill(
            body,
            html(
              "div",
              { class: "padded" },
              html("pre", { class: "complaint" }, result.reason.message),
            ),
          );
          return [];
        }
        const { totals, chart, groups } = draw(result.value);
        const hasData = result.value.groups.length > 0;
        fill(
          body,
          hasData
            ? html("div", { class: "report" }, chart, groups)
            : empty("Nothing was measured in this period."),
        );
        return totals;
      });
      fill(figures, totals);
      grouping.offer(fields, group, fieldName);
      const madeMs = Math.min(
        ...results.flatMap((result) => (result.status === "fulfilled" ? result.value.madeMs : [])),
      );
      setText(covered, `From ${shortMoment(sinceMs)} to ${shortMoment(madeMs)}`);
    },
  };
}
