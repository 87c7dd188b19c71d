// A card's tests: its latest speeds beside those that the server judges them by, and its runs.

import { percent } from "../charts/axes.js";
import { html, svg } from "../parts/dom.js";
import { counted, moment, number, sentence, UNKNOWN, words } from "../parts/format.js";
import { icon, MARKS, swatch, testMark } from "../parts/marks.js";
import { table } from "../parts/table.js";
import { empty, folded, legend, panel, quiet } from "../parts/widgets.js";

/** @import {CardHistory, DiagRun, Speed} from "../api/records.js" */
/** @import {Mark} from "../parts/marks.js" */

/** @type {{name: "peers" | "siblings" | "own_best", label: string, mark: Mark, y: number}[]} */
const REFERENCES = [
  {
    name: "peers",
    label: "Median of its peers in the fleet",
    mark: [["M4.2-3h1.6v16H4.2z", "text"]],
    y: 8,
  },
  {
    name: "siblings",
    label: "Median of its siblings in the node",
    mark: [["M1 2h8L5 8z", "quiet"]],
    y: -1,
  },
  { name: "own_best", label: "Its own best", mark: [["M1 8h8L5 2z", "quiet"]], y: 17 },
];
/** @type {Record<string, string | undefined>} */
const TEST_NAMES = { fp32: "FP32", fp64: "FP64" };
const [MOST_RUNS, MOST_FOLDED_RUNS] = [3, 100];

/** @param {string} test */
const testName = (test) => TEST_NAMES[test] ?? words(test);

/** @param {number | null} value */
const figure = (value) => (value === null ? UNKNOWN : number(value, value < 100 ? 1 : 0));

/** @param {Speed} speed */
const referenceOf = (speed) => speed.peers ?? speed.siblings ?? speed.own_best;

/** @param {Speed} speed With something to compare with, the server remarks only on a shortfall. */
const isShort = (speed) => speed.detail !== null && referenceOf(speed) !== null;

/**
 * A node passes a run that the server later finds slow. The run that gave such a speed is slow here too.
 * @param {CardHistory} history
 * @returns {DiagRun[]}
 */
export function judgedRuns({ speeds, diag_runs: runs }) {
  const shortfalls = speeds.filter(isShort);
  return runs.map((run) => {
    const tests = run.tests.map((test) => {
      const speed = shortfalls.find(
        (it) => it.level === run.level && it.test === test.test && it.value === test.value,
      );
      return speed ? { ...test, slow: true, detail: speed.detail } : test;
    });
    const isSlow = run.result === "passed" && tests.some((test) => test.slow);
    return { ...run, tests, result: isSlow ? "slow" : run.result };
  });
}

/** @type {(history: CardHistory, verdict: string | null | undefined) => Element} */
export function testsPanel(history, verdict) {
  const [speeds, runs] = [history.speeds, judgedRuns(history).reverse()];
  if (runs.length + speeds.length === 0)
    return panel("Tests", null, empty("It has never been tested."));
  const older = runs.slice(MOST_RUNS, MOST_RUNS + MOST_FOLDED_RUNS);
  const all = runs.length - MOST_RUNS;
  const summary = (older.length < all ? `${older.length} of ` : "") + counted(all, "earlier run");
  return panel(
    "Tests",
    verdict && html("span", { class: "badge" }, icon(testMark(verdict)), sentence(verdict)),
    speeds.length > 0 && speedChart(speeds, runs[0]?.level),
    runTable(runs.slice(0, MOST_RUNS)),
    older.length > 0 && folded(summary, runTable(older)),
  );
}

/**
 * @param {Speed[]} speeds
 * @param {string | undefined} level Of the last run. The speeds of others are folded, unless they are too low.
 */
function speedChart(speeds, level) {
  /** @type {(speed: Speed, value: number | null) => number} All rows have their reference at one place. */
  const ratio = (speed, value) => (value ?? 0) / (referenceOf(speed) || speed.value || 1);
  const ratios = speeds.flatMap((it) =>
    [it.value, it.siblings, it.own_best].map((value) => ratio(it, value)),
  );
  const full = 1.03 * Math.max(1.05, ...ratios);
  /** @param {Speed} speed */
  const bar = (speed) => {
    const colour = isShort(speed) ? "warning" : referenceOf(speed) === null ? "edge" : "util-1";
    const marks = REFERENCES.filter(({ name }) => speed[name] !== null).map(
      ({ name, label, mark, y }) =>
        svg(
          "g",
          { class: name, transform: "translate(-5)" },
          svg("title", {}, `${label}: ${figure(speed[name])}`),
          icon(mark, { x: percent(ratio(speed, speed[name]) / full), y, width: 10, height: 10 }),
        ),
    );
    const width = percent(ratio(speed, speed.value) / full);
    return [
      svg(
        "svg",
        { class: "speed", "aria-hidden": "true" },
        svg("rect", { y: 8, width, height: 10, rx: 2, fill: `var(--${colour})` }),
        marks,
      ),
      speed.detail && html("p", {}, isShort(speed) && icon(MARKS.warning), sentence(speed.detail)),
    ];
  };
  /** @type {import("../parts/table.js").Column<Speed>[]} */
  const columns = [
    { label: "Latest speed", cell: (speed) => [testName(speed.test), quiet(` · ${speed.level}`)] },
    { label: "", style: "text", cell: bar },
    {
      label: "This card",
      style: "number",
      cell: (speed) => [html("b", {}, figure(speed.value)), quiet(` ${speed.unit ?? ""}`)],
    },
    { label: "Peers", style: "number", cell: (speed) => figure(speed.peers) },
    { label: "Siblings", style: "number", cell: (speed) => figure(speed.siblings) },
    { label: "Own best", style: "number", cell: (speed) => figure(speed.own_best) },
  ];
  /** @type {[Mark, string][]} */
  const entries = REFERENCES.map(({ mark, label }) => [mark, label]);
  const hasLevel = speeds.some((speed) => speed.level === level);
  const main = speeds.filter((speed) => !hasLevel || speed.level === level || isShort(speed));
  const others = speeds.filter((speed) => !main.includes(speed));
  /** @param {Speed[]} rows */
  const drawn = (rows) =>
    table(columns, rows, { key: (speed) => speed.test + speed.level, style: "speeds" });
  return html(
    "div",
    { class: "speed-chart" },
    html("div", { class: "chart-key" }, legend([[swatch("util-1"), "This card"], ...entries])),
    drawn(main),
    others.length > 0 &&
      folded(`${counted(others.length, "speed")} at other levels`, drawn(others)),
  );
}

/** @param {DiagRun[]} runs */
function runTable(runs) {
  /** @param {DiagRun} run */
  const remarks = ({ tests }) => {
    const odd = tests.filter((test) => test.supported && (test.result !== "passed" || test.slow));
    const alike = Map.groupBy(
      odd,
      (test) => `${test.slow ? "slow" : test.result}${test.detail ? `: ${test.detail}` : ""}`,
    );
    const lines = [...alike].map(([what, own]) =>
      html("p", {}, `${own.map(({ test }) => testName(test)).join(", ")} ${what}`),
    );
    return lines.length > 0
      ? lines
      : quiet(`${counted(tests.filter((test) => test.supported).length, "test")} passed`);
  };
  /** @type {import("../parts/table.js").Column<DiagRun>[]} */
  const columns = [
    { label: "Run", cell: (run) => quiet(moment(run.end)) },
    {
      label: "Result",
      cell: (run) => [icon(testMark(run.result)), sentence(run.result)],
    },
    { label: "Level", cell: (run) => run.level },
    { label: "", style: "text", cell: remarks },
  ];
  return table(columns, runs, { key: (run) => run.end, style: "runs" });
}
