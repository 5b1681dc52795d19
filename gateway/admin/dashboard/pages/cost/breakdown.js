// The table of usage, where each row leads one dimension deeper, and each count to its requests.

import { filtersFor, groupName, labelOf } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { count, duration, plural } from "../../core/format.js";
import { requestsHref, withinMonth } from "../../core/range.js";
import { hrefWith } from "../../core/view.js";
import { button } from "../../ui/controls.js";
import { card } from "../../ui/layout.js";
import { table } from "../../ui/table.js";
import { costMarks, countLink, meter, money, placesOf, timestamp } from "../../ui/values.js";
import { exportCalls, exportTable } from "./export.js";
import { tokensOf } from "./metrics.js";

/** @import { Report, Row } from "./report.js" */
/** @typedef {import("../../ui/table.js").Column<Row>} Column */

const DRILL_ORDER = ["agent", "skill", "caller"];

/**
 * The parameters of a view of one row alone.
 * @param {Row} row
 * @param {Report} report
 * @returns {import("../../core/api.js").Query}
 */
function selectionOf(row, { by, filters, total }) {
  if (row === total) return filters;
  const own = by.map((id) => (id === "month" ? withinMonth(row.month) : filtersFor(row, id)));
  return Object.assign({}, filters, ...own);
}

/**
 * Filters by the row and splits by what is still open. Past the last split come the requests.
 * @param {Row} row
 * @param {Report} report
 */
function drillHref(row, report) {
  const selection = selectionOf(row, report);
  const order = report.by.includes("team") ? ["caller", ...DRILL_ORDER] : DRILL_ORDER;
  const next = order.find((dimension) => !(dimension in selection));
  return next ? hrefWith({ ...selection, by: next }) : requestsHref(selection);
}

/**
 * @param {Report} report
 * @returns {Column[]}
 */
function nameColumns(report) {
  return report.by.map((id, index) => ({
    title: labelOf(id),
    kind: "name",
    cell(row) {
      if (index > 0) return row !== report.total && groupName(row, id);
      if (row === report.total) return ["Total", costMarks(row)];
      return [h("a", { href: drillHref(row, report) }, groupName(row, id)), costMarks(row)];
    },
  }));
}

/**
 * @param {Report} report
 * @returns {Column[]}
 */
function columns(report) {
  const { rows, total } = report;
  const places = placesOf([total, ...rows]);
  /** @param {Row} row */
  const share = (row) =>
    row !== total && row.cost_usd !== null && meter(Number(row.cost_usd) / Number(total.cost_usd));
  /** @type {(title: string, figure: string, status: string) => Column} */
  const counted = (title, figure, status) => ({
    title,
    kind: "number",
    cell: (row) => countLink(row[figure], requestsHref({ ...selectionOf(row, report), status })),
  });
  /** @type {Column[]} */
  const errors = report.hasFailuresByRow
    ? [counted("Failed", "failed", "failed"), counted("Refused", "refused", "refused")]
    : [{ title: "Failed calls", kind: "number", cell: (row) => count(row.errors) }];
  return [
    ...nameColumns(report),
    { title: "Spend", kind: "number", cell: (row) => money(row.cost_usd, places) },
    { title: "Share", kind: "number", cell: share },
    counted("Requests", "requests", "admitted"),
    ...errors,
    { title: "Tokens", kind: "number", cell: (row) => count(tokensOf(row)) },
    { title: "p50", kind: "number", cell: (row) => duration(row.p50_ms) },
    { title: "p95", kind: "number", cell: (row) => duration(row.p95_ms) },
    { title: "p99", kind: "number", cell: (row) => duration(row.p99_ms) },
  ];
}

/** @param {Report} report */
export function breakdown(report) {
  const { rows, total, filters, asOf } = report;
  const actions = [
    h("a", { class: "button", href: requestsHref(filters) }, "View requests"),
    button("Export CSV", () => exportTable(report)),
    button("Export calls", () => exportCalls(report), { title: "Every call, as it is now" }),
  ];
  const about = [
    `${plural(rows.length, "row")}, as of `,
    timestamp(asOf),
    ". Requests are those that were admitted. Select a row to look inside it.",
  ];
  return card(
    "Breakdown",
    { about, actions },
    table("Usage", columns(report), rows, { total, linked: true }),
  );
}
