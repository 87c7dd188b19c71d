// The server's time. It dates all data, so a wrong clock in the browser must not shift a period.

/** @type {number | undefined} */
let offsetMs;

export const knowsTime = () => offsetMs !== undefined;

export const nowMs = () => Date.now() + (offsetMs ?? 0);

/** @param {Headers} headers Those of an answer that has just come. */
export function noteTime(headers) {
  const serverMs = headers.get("gpuinv-time");
  if (serverMs !== null) offsetMs = Number(serverMs) - Date.now();
}
