// How many requests a selection has, and how that stands to the sums that lead to it.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, plural } from "../../core/format.js";
import { hint } from "../../ui/layout.js";
import { money, timestamp } from "../../ui/values.js";
import { readListing } from "./log.js";

/**
 * @typedef {object} Results
 * @property {import("./log.js").Listing} listing
 * @property {import("../../core/types.js").Figures | undefined} usage
 * @property {string} asOf
 */

const QUARTER_MS = 15 * 60_000;

/** @param {import("../../core/api.js").Query} query */
function isInQuarters({ from, to }) {
  return [from, to].every((bound) => !bound || Date.parse(`${bound}`) % QUARTER_MS === 0);
}

/**
 * @param {import("../../core/api.js").Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<Results>}
 */
export async function readResults(query, signal) {
  const hasSum = !query.q && (!query.status || query.status === "admitted") && isInQuarters(query);
  const asOf = new Date().toJSON();
  const [listing, usage] = await Promise.all([
    readListing(query, signal),
    // The list is of use without its sum.
    hasSum ? get("usage", { ...query, status: undefined }, signal).catch(() => null) : null,
  ]);
  return { listing, usage: usage?.total, asOf };
}

/** @param {Results} results */
export function tally({ listing, usage, asOf }) {
  const { listed, is_partial } = listing.count;
  const isExact = isInQuarters(listing.query);
  const unlisted = listing.unlisted ?? 0;
  const amount = plural(listed + (isExact ? unlisted : 0), "request");
  const flood = isExact
    ? ` ${count(listed)} are listed. The other ${count(unlisted)} were turned away in a flood, and only counted.`
    : ` Up to ${count(unlisted)} more were turned away in a flood, and only counted, by the quarter of an hour.`;
  const spend = usage?.cost_usd && [", for ", money(usage.cost_usd)];
  const element = hint(
    h("strong", {}, is_partial ? `At least ${amount}` : amount),
    ", as of ",
    timestamp(asOf),
    ".",
    unlisted > 0 && flood,
    listing.unlisted === null &&
      " Any that were turned away in a flood are not counted under this search or filter.",
    usage && [` The Cost page counts ${count(usage.requests)} as admitted`, spend, "."],
  );
  element.classList.add("tally");
  return element;
}
