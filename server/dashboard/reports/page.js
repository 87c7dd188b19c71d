// Usage, failures and availability over a period.

import { about, labelFields } from "../api/calls.js";
import { nowMs } from "../api/clock.js";
import { BAD_REQUEST, isRefusal } from "../api/transport.js";
import { cache } from "../parts/cache.js";
import { chooser, dropDown } from "../parts/controls.js";
import { fill, html, setText } from "../parts/dom.js";
import { fieldName, MINUTE, shortMoment } from "../parts/format.js";
import { empty, panel, quiet, tabPage } from "../parts/widgets.js";
import { address } from "../view.js";
import { REPORT_PERIODS, starts } from "./calendar.js";
import { availability, failures, usage } from "./sections.js";

const HOLDERS = [
  { name: "user", label: "Users" },
  { name: "account", label: "Accounts" },
];
const GROUP_FIELDS = ["model", "node", "driver", "vbios"];
const MAX_AGE_MS = 5 * MINUTE;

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
  ]).map((report) => ({
    ...report,
    body: html("div"),
    lastGroups: cache(MAX_AGE_MS),
    lastTimes: cache(MAX_AGE_MS),
  }));
  /** @type {string | undefined} The view whose charts are all drawn. */
  let drawnView;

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
    async load(view, signal, reveal) {
      const [period, ask] = [periods.adopt(view), about({ filter: view.where }, signal)];
      const fields = [...GROUP_FIELDS, ...(await labelFields(signal))];
      const group = fields.find((name) => name === view.by) ?? "model";
      const [sinceMs] = starts(period);
      const key = [sinceMs, period.name, view.where].join();

      // The server makes one report at a time, so calls that waited together would time out.
      const answers = [];
      const refusals = [];
      for (const report of reports) {
        const by = report.kind === "usage" ? holders.adopt(view).name : group;
        try {
          const { groups, madeMs } = await report.lastGroups(`${key},${by}`, async () => ({
            groups: await ask.report(report.kind, sinceMs, by),
            madeMs: nowMs(),
          }));
          answers.push({ report, madeMs, groups, by, period });
        } catch (error) {
          // Only the usage report knows users and accounts, so one may refuse a filter that another takes.
          if (!isRefusal(error, BAD_REQUEST)) throw error;
          refusals.push({ report, error });
        }
      }
      signal.throwIfAborted();
      if (answers.length === 0) throw refusals[0].error;

      for (const { report, error } of refusals) fill(report.body, complaint(error.message));
      const sections = answers.map((answer) => ({ ...answer, ...answer.report.draw(answer) }));
      fill(
        figures,
        sections.flatMap((section) => section.totals),
      );
      grouping.offer(fields, group, fieldName);
      const madeMs = Math.min(...answers.map((answer) => answer.madeMs));
      setText(covered, `From ${shortMoment(sinceMs)} to ${shortMoment(madeMs)}`);

      // In a large fleet the charts take far longer than the tables, which need not wait for them.
      if (drawnView !== address(view)) {
        drawnView = undefined;
        for (const { report, groups, table } of sections)
          fill(report.body, content(groups, empty("Loading the chart…"), table()));
        reveal();
      }
      for (const { report, groups, chart, table } of sections) {
        const overTime = await report.lastTimes(key, () =>
          ask.report(report.kind, sinceMs, period.unit),
        );
        signal.throwIfAborted();
        fill(report.body, content(groups, chart(overTime), table()));
      }
      drawnView = address(view);
    },
  };
}

/** @type {(groups: unknown[], chart: Element, table: Element) => Element} */
const content = (groups, chart, table) =>
  groups.length > 0
    ? html("div", { class: "report" }, chart, table)
    : empty("Nothing was measured in this period.");

/** @param {string} text */
const complaint = (text) =>
  html("div", { class: "padded" }, html("pre", { class: "complaint" }, text));
