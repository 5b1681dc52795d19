// Reads the log of requests, which the list and the review share.

import { get } from "../../core/api.js";
import { ABSENT, words } from "../../core/format.js";
import { badge, tag } from "../../ui/values.js";

/** @import { LoggedRequest } from "../../core/types.js" */

const BATCH_SIZE = 50;

/**
 * @param {import("../../core/api.js").Query} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<import("../../ui/paging.js").Batch<LoggedRequest>>}
 */
export async function requestBatch(query, signal) {
  const { requests, next } = await get("requests", { ...query, limit: BATCH_SIZE }, signal);
  return {
    items: requests,
    next: next === null ? null : () => requestBatch({ ...query, before: next }),
    // A search reads a bounded number of rows, so a short batch need not be the last.
    nextLabel: requests.length < BATCH_SIZE ? "Search further back" : "Show older",
  };
}

/**
 * Usher itself makes these, for a task's caller.
 * @param {LoggedRequest} request
 */
export const isForTask = ({ endpoint }) => ["task", "step"].includes(endpoint);

/** @param {LoggedRequest} request */
export function callerName(request) {
  const meaning = "An agent made this request while it served another";
  const isByAgent = request.parent && !isForTask(request);
  return [request.caller ?? ABSENT, isByAgent && tag("agent", "neutral", meaning)];
}

/** @param {LoggedRequest} request */
export function statusBadge({ status, error }) {
  if (status === 202 && !error) return badge("Accepted", "neutral", "HTTP 202");
  return badge(error ? words(error) : "OK", error ? "bad" : "good", `HTTP ${status}`);
}
