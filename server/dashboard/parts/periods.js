// The periods up to now that pages offer.

import { DAY, HOUR, MINUTE, SECOND } from "./format.js";

/** `stepMs` is the time that one point of a chart stands for. */
export const PERIODS = [
  { name: "1h", label: "Hour", words: "the last hour", lengthMs: HOUR, stepMs: 10 * SECOND },
  { name: "1d", label: "Day", words: "the last day", lengthMs: DAY, stepMs: 5 * MINUTE },
  { name: "7d", label: "Week", words: "the last week", lengthMs: 7 * DAY, stepMs: HOUR },
  { name: "30d", label: "Month", words: "the last 30 days", lengthMs: 30 * DAY, stepMs: 3 * HOUR },
  { name: "365d", label: "Year", words: "the last year", lengthMs: 365 * DAY, stepMs: DAY },
];
