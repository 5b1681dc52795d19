// Calls to the admin API. Its URLs are relative, so the dashboard works behind a path prefix.

import { credential } from "./credential.js";

/** @import { Problem } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const READ_TIMEOUT_SECONDS = 60;

export class ApiError extends Error {
  /** @param {{code: string, message: string, problems?: Problem[]}} error */
  constructor({ code, message, problems }) {
    super(message);
    this.code = code;
    this.problems = problems ?? [];
  }
}

/**
 * @param {unknown} error
 * @param {string} code
 */
export const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/**
 * An error as sentences for the operator.
 * @param {unknown} error
 */
export function messageOf(error) {
  const problems = error instanceof ApiError ? error.problems : [];
  const messages = [error instanceof Error ? error : { message: String(error) }, ...problems];
  return messages.map(({ message }) => sentence(message)).join(" ");
}

/**
 * Only a plain first word gets a capital, since one such as `usher.yaml` is a name.
 * @param {string} phrase
 */
export function sentence(phrase) {
  const capitalized = phrase.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  return /[.?!]$/.test(phrase) ? capitalized : `${capitalized}.`;
}

const events = new EventTarget();

/**
 * @param {() => void} listener
 * @param {AbortSignal} signal
 */
export function onUnauthenticated(listener, signal) {
  events.addEventListener("unauthenticated", listener, { signal });
}

/**
 * Leaves out absent values. An empty string stays, since as a filter it means "none".
 * @param {Query} query
 */
export function queryString(query) {
  const present = Object.entries(query).filter(([, value]) => (value ?? null) !== null);
  const text = new URLSearchParams(present.map(([name, value]) => [name, `${value}`])).toString();
  return text && `?${text}`;
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options) {
  const headers = new Headers({ authorization: `Bearer ${credential.get()}` });
  if (options.body) headers.set("content-type", "application/json");
  const response = await fetch(`api/${path}`, { ...options, headers }).catch((error) => {
    if (options.signal?.aborted) throw error;
    throw new ApiError({ code: "unreachable", message: "Usher could not be reached." });
  });
  if (response.ok) return response;

  if (response.status === 401) events.dispatchEvent(new Event("unauthenticated"));
  // A proxy in front of Usher may answer with something other than JSON.
  const body = await response.json().catch(() => null);
  const fallback = { code: "http", message: `The server answered ${response.status}.` };
  throw new ApiError(body?.error?.message ? body.error : fallback);
}

/**
 * Gives up on a gateway that hangs, so that no page is left loading for ever.
 * @param {string} path
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 */
export async function get(path, query = {}, signal) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_SECONDS * 1000);
  const either = signal ? AbortSignal.any([signal, timeout]) : timeout;
  try {
    return await (await call(path + queryString(query), { signal: either })).json();
  } catch (error) {
    if (!timeout.aborted) throw error;
    const message = `Usher did not answer within ${READ_TIMEOUT_SECONDS} seconds.`;
    throw new ApiError({ code: "unreachable", message });
  }
}

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 */
export async function send(method, path, body, signal) {
  const response = await call(path, { method, body: body && JSON.stringify(body), signal });
  return response.status === 204 ? null : response.json();
}

/**
 * Saves an answer as a file. A plain link could not carry the credential.
 * @param {string} path
 * @param {Query} query
 * @param {string} fileName
 */
export async function download(path, query, fileName) {
  const response = await call(path + queryString(query), {});
  saveFile(await response.blob(), fileName);
}

/**
 * @param {Blob} content
 * @param {string} fileName
 */
export function saveFile(content, fileName) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(content);
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
