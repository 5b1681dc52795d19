// Reads what the Cost page shows: usage by group, with the errors that callers saw beside it.

import { get } from "../../core/api.js";
import {
  countsFailures,
  currentFilters,
  DIMENSION_IDS,
  isDimension,
} from "../../core/dimensions.js";
import { loadKeyNames } from "../../core/key-names.js";
import { rangeQuery } from "../../core/range.js";
import { param } from "../../core/view.js";
import { currentMetric } from "./metrics.js";

/** @import { CacheHits, Dimension, FailureCounts, Failures, Figures, Group, Series, Usage } from "../../core/types.js" */

/**
 * @typedef {Group & Figures & {failed?: number, refused?: number}} Row
 * @typedef {object} Report
 * @property {Dimension[]} by
 * @property {ReturnType<typeof rangeQuery>} range
 * @property {ReturnType<typeof currentFilters>} filters
 * @property {string} asOf
 * @property {Row[]} rows
 * @property {Row} total
 * @property {FailureCounts | null} failures Null under a filter that they are not counted by.
 * @property {boolean} hasFailuresByRow
 * @property {Series} series
 * @property {CacheHits[]} cache
 */

/** @type {Figures} */
const NO_USAGE = {
  requests: 0,
  attempts: 0,
  errors: 0,
  estimated: 0,
  unpriced: 0,
  input_tokens: 0,
  output_tokens: 0,
  cached_input_tokens: 0,
  cache_write_tokens: 0,
  cost_usd: "0",
  p50_ms: null,
  p95_ms: null,
  p99_ms: null,
};

function currentGrouping() {
  const by = [...new Set((param("by") || "agent").split(","))];
  const unknown = by.find((id) => !isDimension(id));
  if (unknown === undefined) return by;
  const known = `${DIMENSION_IDS.join(", ")} or tag:NAME`;
  throw new Error(`Usage cannot be split by \`${unknown}\`. It can be by ${known}.`);
}

/**
 * A skill's name is unique only within its agent.
 * @param {Dimension[]} by
 */
export const qualified = (by) => [
  ...new Set(by.flatMap((id) => (id === "skill" ? ["agent", id] : id))),
];

/**
 * The chart is over time already, and has a line for each name of one dimension.
 * @param {Dimension[]} by
 */
export const chartedOf = (by) => by.find((id) => id !== "month");

/**
 * A group whose every request was turned away has no usage, and still gets a row.
 * @param {Usage} usage
 * @param {Failures} failures
 * @param {Dimension[]} by
 */
function withFailures(usage, failures, by) {
  const ids = qualified(by);
  /** @param {Group} group */
  const keyOf = (group) => JSON.stringify(ids.map((id) => group[id]));
  /** @type {Map<string, Row>} */
  const rows = new Map(usage.rows.map((row) => [keyOf(row), { ...row, failed: 0, refused: 0 }]));
  for (const group of failures.rows.filter(({ failed, refused }) => failed + refused > 0)) {
    rows.set(keyOf(group), { ...NO_USAGE, ...rows.get(keyOf(group)), ...group });
  }
  return { rows: [...rows.values()], total: { ...usage.total, ...failures.total } };
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Report>}
 */
export async function readReport(signal) {
  const by = currentGrouping();
  const range = rangeQuery();
  const filters = currentFilters();
  const query = { ...range, ...filters };
  const hasFailures = Object.keys(filters).every(countsFailures);
  const hasFailuresByRow = hasFailures && by.every(countsFailures);
  const step = by.includes("month") ? "month" : null;
  const asOf = new Date().toJSON();
  /** @type {[Usage, Series, {rows: CacheHits[]}, Failures | null, unknown]} */
  const [usage, series, cache, failures] = await Promise.all([
    get("usage", { ...query, by: by.join() }, signal),
    get("series", { ...query, split: chartedOf(by), rank: currentMetric().rank, step }, signal),
    get("cache", query, signal),
    hasFailures
      ? get("failures", { ...query, by: hasFailuresByRow ? by.join() : null }, signal)
      : null,
    by.includes("key") && loadKeyNames(signal),
  ]);
  const { rows, total } = failures && hasFailuresByRow ? withFailures(usage, failures, by) : usage;
  return {
    by,
    range,
    filters,
    asOf,
    rows,
    total,
    failures: failures?.total ?? null,
    hasFailuresByRow,
    series,
    cache: cache.rows,
  };
}
