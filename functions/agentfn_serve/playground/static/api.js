// Calling the server's routes.

import { readExactly } from "./data.js";

export const base = location.origin + location.pathname.replace(/\/+$/, "");
export const { userHeader } = document.documentElement.dataset;

export const STORAGE_PREFIX = `agentfn ${base} `;
const CREDENTIALS = `${STORAGE_PREFIX}credentials`;

/** The token and user. They outlive a reload, but not the tab. */
export const credentials = JSON.parse(storage()?.getItem(CREDENTIALS) ?? "{}");

/** What the server says of the caller, once it has been asked: its `id`, and what the page can offer it. */
export const caller = {};

export function keepCredentials() {
  storage()?.setItem(CREDENTIALS, JSON.stringify(credentials));
}

/** Forgets the credentials, and every draft. */
export function forgetAll() {
  for (const key of Object.keys(storage() ?? {})) if (key.startsWith(STORAGE_PREFIX)) storage().removeItem(key);
}

export function storage() {
  try {
    return sessionStorage;
  } catch {
    return null; // The browser is set to block site data.
  }
}

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(message, status = 0, code = null) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

export const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A template tag that escapes each value as one part of a URL. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** With `exact`, the `arguments`, `data` and `answer` of a request for approval keep every digit, as text if need be. */
export async function call(route, options) {
  const text = await (await request(route, options)).text();
  const answer = JSON.parse(text);
  if (!options?.exact) return answer;
  const restore = (rounded, { arguments: given, data, answer }) => ({ ...rounded, arguments: given, data, answer });
  const exact = readExactly(text);
  if (answer.object !== "list") return restore(answer, exact);
  return { ...answer, data: answer.data.map((each, index) => restore(each, exact.data[index])) };
}

/** The events of a Responses stream. */
export async function* stream(route, options) {
  const reader = (await request(route, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  const lost = () => Promise.reject(new ApiError("The connection was lost before the turn ended."));
  for (let unfinished = ""; ;) {
    const { value, done } = await reader.read().catch(lost);
    if (done) await lost();
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

async function request(route, { method = "GET", body, json = JSON.stringify(body), key, signal } = {}) {
  const headers = {};
  if (credentials.token) headers.authorization = `Bearer ${headerValue(credentials.token)}`;
  if (credentials.user) headers[userHeader] = headerValue(credentials.user);
  if (json) headers["content-type"] = "application/json";
  if (key) headers["idempotency-key"] = key;
  const options = { method, headers, signal, body: json, cache: "no-store" };
  const response = await fetch(base + route, options).catch(() => {
    throw new ApiError("The server could not be reached. Check that it is running.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null); // A gateway's own errors are not JSON.
  const message = answer?.error?.message ?? `The server answered with status ${response.status}.`;
  if (response.status === 401) dispatchEvent(new CustomEvent("unauthenticated", { detail: message }));
  throw new ApiError(message, response.status, answer?.error?.code);
}

/** `fetch` sends each character as one byte, and the server reads UTF-8. */
function headerValue(text) {
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}
