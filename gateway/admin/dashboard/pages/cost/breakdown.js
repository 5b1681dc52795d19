// The table of usage, where each row leads one dimension deeper.

import { download } from "../../core/api.js";
import { currentFilters, DIMENSIONS, filtersFor, groupName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { count, duration } from "../../core/format.js";
import { hrefTo, hrefWith } from "../../core/view.js";
import { button } from "../../ui/controls.js";
import { card } from "../../ui/layout.js";
import { table } from "../../ui/table.js";
import { costMarks, meter, money, placesOf } from "../../ui/values.js";
import { tokensOf } from "./metrics.js";

/** @import { Dimension, Figures, Group, Usage } from "../../core/types.js" */

/** @type {Dimension[]} */
const DRILL_ORDER = ["agent", "skill", "caller"];

/**
 * Filters by the row and splits by what is still open. Past the last split come the requests.
 * @param {Group} group
 * @param {Dimension} by
 */
function drillHref(group, by) {
  const filters = { ...currentFilters(), ...filtersFor(group, by) };
  /** @type {Dimension[]} */
  const order = by === "team" ? ["caller", ...DRILL_ORDER] : DRILL_ORDER;
  const next = order.find((dimension) => !(dimension in filters));
  return next ? hrefWith({ ...filters, by: next }) : hrefTo("requests", filters);
}

/**
 * @param {Usage} usage
 * @param {Dimension} by
 * @returns {import("../../ui/table.js").Column<Group & Figures>[]}
 */
function columns({ rows, total }, by) {
  const places = placesOf([total, ...rows]);
  /** @param {Group & Figures} row */
  const name = (row) =>
    row === total ? "Total" : h("a", { href: drillHref(row, by) }, groupName(row, by));
  /** @param {Figures} row */
  const share = (row) =>
    row !== total && row.cost_usd !== null && meter(Number(row.cost_usd) / Number(total.cost_usd));
  return [
    { title: DIMENSIONS[by], cell: (row) => [name(row), costMarks(row)] },
    { title: "Spend", kind: "number", cell: (row) => money(row.cost_usd, places) },
    { title: "Share", kind: "number", cell: share },
    { title: "Requests", kind: "number", cell: (row) => count(row.requests) },
    { title: "Errors", kind: "number", cell: (row) => count(row.errors) },
    { title: "Tokens", kind: "number", cell: (row) => count(tokensOf(row)) },
    { title: "p50", kind: "number", cell: (row) => duration(row.p50_ms) },
    { title: "p95", kind: "number", cell: (row) => duration(row.p95_ms) },
    { title: "p99", kind: "number", cell: (row) => duration(row.p99_ms) },
  ];
}

/**
 * @param {Usage} usage
 * @param {Dimension} by
 * @param {import("../../core/api.js").Query} query The range and filters that `usage` is for.
 */
export function breakdown(usage, by, query) {
  const exportCsv = () => download("usage", { ...query, by, format: "csv" }, `usage-by-${by}.csv`);
  const actions = [
    h("a", { class: "button", href: hrefTo("requests", currentFilters()) }, "View requests"),
    button("Export CSV", exportCsv),
  ];
  return card(
    "Breakdown",
    { about: "Select a row to look inside it.", actions },
    table("Usage", columns(usage, by), usage.rows, { total: usage.total, linked: true }),
  );
}
