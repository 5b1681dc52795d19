// Reads the log of requests, and names what is in it.

import { get } from "../../core/api.js";
import { ABSENT, words } from "../../core/format.js";
import { badge, tag } from "../../ui/values.js";

/** @import { LoggedRequest } from "../../core/types.js" */

const BATCH_SIZE = 50;

/**
 * The requests that have been read so far, which grow as older ones are asked for.
 * @typedef {object} Listing
 * @property {import("../../core/api.js").Query} query
 * @property {LoggedRequest[]} requests
 * @property {string | null} next
 * @property {{listed: number, is_partial: boolean}} count
 * @property {number | null} unlisted
 */

/**
 * @param {import("../../core/api.js").Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<Listing>}
 */
export async function readListing(query, signal) {
  return {
    query,
    ...(await get("requests", { ...query, limit: BATCH_SIZE, count: true }, signal)),
  };
}

/**
 * @param {Listing} listing
 * @returns {import("../../ui/paging.js").Batch<LoggedRequest>}
 */
export function batchOf(listing, items = listing.requests) {
  async function older() {
    const query = { ...listing.query, limit: BATCH_SIZE, before: listing.next };
    const { requests, next } = await get("requests", query);
    listing.requests = [...listing.requests, ...requests];
    listing.next = next;
    return batchOf(listing, requests);
  }
  return {
    items,
    next: listing.next === null ? null : older,
    // A search reads a bounded number of rows, so a short batch need not be the last.
    nextLabel: items.length < BATCH_SIZE ? "Search further back" : "Show older",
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
