// Loads again and again, and says how old the last answer is.

import { nowMs } from "./api/clock.js";
import { required, setText } from "./parts/dom.js";
import { duration, moment } from "./parts/format.js";

const PAUSE_MS = 5000;
const OLD_AFTER_MS = 20_000;

/** @type {AbortController | undefined} */
let running;
/** @type {number | undefined} */
let loadedMs;
let failure = "";

/**
 * Takes the place of what ran before.
 * @param {(signal: AbortSignal) => Promise<void>} load
 */
export async function keepLoading(load) {
  running?.abort();
  running = new AbortController();
  const { signal } = running;
  while (!signal.aborted) {
    const error = await load(signal).catch((error) => error);
    if (signal.aborted) return;
    failure = error ? error.message || "the server gave no reason" : "";
    if (!error) loadedMs = Date.now();
    showAge();
    await nextTurn();
  }
}

/** For when the page no longer shows what was loaded. */
export function stopLoading() {
  running?.abort();
  [loadedMs, failure] = [undefined, ""];
  showAge();
}

/** A tab that nobody sees asks nothing. */
async function nextTurn() {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (!document.hidden) return;
  await new Promise((resolve) =>
    document.addEventListener("visibilitychange", resolve, { once: true }),
  );
}

function showAge() {
  const ageMs = loadedMs === undefined ? 0 : Date.now() - loadedMs;
  const isOld = loadedMs !== undefined && (failure !== "" || ageMs > OLD_AFTER_MS);
  const loadedAt = moment(nowMs() - ageMs);
  const cause = failure ? `Cannot load: ${failure}. Trying again.` : "Waiting for the server.";
  const notice = isOld ? `This is old data, from ${loadedAt}. ${cause}` : failure && cause;
  const age = !isOld && ageMs < 2 * PAUSE_MS ? "just now" : `${duration(ageMs)} ago`;
  document.body.classList.toggle("old", isOld);
  setText(required("#trouble"), notice);
  setText(required("#age"), loadedMs === undefined ? "" : `Updated ${age}`);
}

setInterval(showAge, 1000);
