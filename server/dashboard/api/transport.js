// Calls the server by gRPC-Web.

import { savedToken } from "./token.js";

export const [INVALID_ARGUMENT, NOT_FOUND, PERMISSION_DENIED, UNAUTHENTICATED] = [3, 5, 7, 16];
const HEAD_BYTES = 5;
const TRAILERS = 0x80;
const PATIENCE_MS = 60_000;

/** The server has answered, with a gRPC status that is not OK. */
export class Refusal extends Error {
  /**
   * @param {number} code
   * @param {string} reason
   */
  constructor(code, reason) {
    super(reason);
    this.code = code;
  }
}

/** @type {(error: unknown, ...codes: number[]) => error is Refusal} */
export const isRefusal = (error, ...codes) =>
  error instanceof Refusal && codes.includes(error.code);

/**
 * All parts of the answer, or an error: half a fleet must not pass for the whole.
 * @template T
 * @param {string} method
 * @param {number[]} request
 * @param {import("./wire.js").Type<T>} response
 * @param {AbortSignal} signal
 * @returns {Promise<T[]>}
 */
export async function call(method, request, response, signal) {
  const { answer, bytes } = await post(method, request, signal);
  if (!answer.ok) throw new Error(`the server answered with HTTP status ${answer.status}`);
  const view = new DataView(bytes.buffer);
  const parts = [];
  let status = answer.headers;
  for (let start = 0; start + HEAD_BYTES <= bytes.length; ) {
    const at = start + HEAD_BYTES;
    const end = at + view.getUint32(start + 1);
    if (end > bytes.length) break;
    if (bytes[start] & TRAILERS) status = trailers(bytes.subarray(at, end));
    else parts.push(response.read({ bytes, at }, end));
    start = end;
  }
  const code = status.get("grpc-status");
  if (code === null) throw new Error("the server's answer broke off");
  if (code === "0") return parts;
  // Unlike decodeURIComponent, this takes a "%" that begins no escape.
  const encoded = (status.get("grpc-message") ?? "").replace(/[+&]/g, encodeURIComponent);
  throw new Refusal(Number(code), new URLSearchParams(`reason=${encoded}`).get("reason") ?? "");
}

/**
 * @param {string} method
 * @param {number[]} request
 * @param {AbortSignal} signal
 */
async function post(method, request, signal) {
  const body = new Uint8Array(HEAD_BYTES + request.length);
  new DataView(body.buffer).setUint32(1, request.length);
  body.set(request, HEAD_BYTES);
  const headers = new Headers({ "content-type": "application/grpc-web+proto" });
  const token = savedToken();
  if (token !== null) headers.set("authorization", `Bearer ${token}`);
  try {
    const limited = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
    const answer = await fetch(`gpuinv.v1.${method}`, {
      method: "POST",
      headers,
      body,
      signal: limited,
    });
    return { answer, bytes: new Uint8Array(await answer.arrayBuffer()) };
  } catch (cause) {
    throw new Error("the server does not answer", { cause });
  }
}

/** @param {Uint8Array} bytes */
function trailers(bytes) {
  const lines = new TextDecoder().decode(bytes).matchAll(/^([\w-]+):(.*)$/gm);
  return new Headers(Object.fromEntries([...lines].map(([, name, value]) => [name, value])));
}
