// Calls the server's HTTP API.

import { noteTime } from "./clock.js";
import { savedToken } from "./token.js";

export const [BAD_REQUEST, UNAUTHORIZED, FORBIDDEN, NOT_FOUND] = [400, 401, 403, 404];
const PATIENCE_MS = 60_000;

/** The server has answered with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @type {(error: unknown, ...statuses: number[]) => error is Refusal} */
export const isRefusal = (error, ...statuses) =>
  error instanceof Refusal && statuses.includes(error.status);

/**
 * The whole answer, or an error: half a fleet must not pass for the whole.
 * @param {string} route
 * @param {Record<string, string | string[] | number | boolean | undefined>} parameters
 * @param {AbortSignal} signal
 * @returns {Promise<{body: any, headers: Headers}>}
 */
export async function get(route, parameters, signal) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    for (const item of [value].flat()) {
      if (item !== undefined && item !== "") query.append(name, String(item));
    }
  }
  const token = savedToken();
  const headers = new Headers(token === null ? {} : { authorization: `Bearer ${token}` });
  const limited = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
  const answer = await fetch(`v1/${route}?${query}`, { headers, signal: limited }).catch(
    (cause) => {
      throw new Error("the server does not answer", { cause });
    },
  );
  noteTime(answer.headers);
  const body = await answer.json().catch(() => undefined);
  if (answer.ok && body !== undefined) return { body, headers: answer.headers };
  if (answer.ok) throw new Error("the server's answer broke off");
  // A proxy in front of the server has errors of its own.
  if (!body?.error) throw new Error(`the server answered with HTTP status ${answer.status}`);
  throw new Refusal(answer.status, body.error);
}
