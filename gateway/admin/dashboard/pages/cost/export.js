// The Cost page as files: its table, and the calls behind it.

import { download, saveFile } from "../../core/api.js";
import { keyNames } from "../../core/key-names.js";
import { localTime, today } from "../../core/range.js";
import { qualified } from "./report.js";

/** @import { Report, Row } from "./report.js" */
/** @typedef {[heading: string, cell: (row: Row) => string]} Column */

/** Excel reads a file as UTF-8 only if it starts with this. */
const BYTE_ORDER_MARK = "\ufeff";

/** In the order of `usher usage --csv`. */
const FIGURES = [
  "requests",
  "input_tokens",
  "output_tokens",
  "cost_usd",
  "cached_input_tokens",
  "cache_write_tokens",
  "attempts",
  "errors",
  "estimated",
  "unpriced",
  "p50_ms",
  "p95_ms",
  "p99_ms",
];

/**
 * A spreadsheet would run a name that starts like a formula.
 * @param {string | null | undefined} text
 */
function textCell(text) {
  const safe = (text ?? "").replace(/^[=+\-@\t\r]/, "'$&");
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/**
 * What the report is of goes on every row, so that the file is one table, and files can be joined.
 * @param {Report} report
 * @returns {Column[]}
 */
function columns({ by, range, filters, asOf, hasFailuresByRow }) {
  const figures = [...FIGURES, ...(hasFailuresByRow ? ["failed", "refused"] : [])];
  const selection = Object.entries(filters).map(([id, name]) => `${id}=${name}`);
  const context = {
    from: range.from,
    to: range.to,
    timezone: range.timezone,
    filters: selection.join(" "),
    as_of: asOf,
  };
  /** @type {(heading: string, cell: Column[1]) => Column} */
  const column = (heading, cell) => [heading, cell];
  return [
    ...qualified(by).map((id) => column(id, (row) => textCell(row[id]))),
    ...(by.includes("key") ? [column("key_name", (row) => textCell(keyNames.get(row.key)))] : []),
    ...figures.map((name) => column(name, (row) => `${row[name] ?? ""}`)),
    ...Object.entries(context).map(([name, text]) => column(name, () => textCell(text))),
  ];
}

/**
 * @param {string} subject
 * @param {Report["range"]} range
 */
function fileName(subject, { from, to }) {
  /** @param {string} bound */
  const local = (bound) => (bound.includes(":") ? localTime(bound).replace(":", "") : bound);
  const period = `${from ? local(from) : "start"}-to-${to ? local(to) : today()}`;
  return `${subject}-${period}.csv`.replace(/[^\w.-]/g, "-");
}

/**
 * Saves the rows that the page has, since asking again would give other figures under traffic.
 * @param {Report} report
 */
export function exportTable(report) {
  const all = columns(report);
  const lines = [
    all.map(([heading]) => textCell(heading)),
    ...report.rows.map((row) => all.map(([, cell]) => cell(row))),
  ];
  const text = BYTE_ORDER_MARK + lines.map((cells) => `${cells.join()}\n`).join("");
  const name = fileName(`usage-by-${report.by.join("-")}`, report.range);
  saveFile(new Blob([text], { type: "text/csv;charset=utf-8" }), name);
}

/** @param {Report} report */
export function exportCalls({ range, filters }) {
  return download(
    "calls",
    { ...range, ...filters, format: "csv", bom: true },
    fileName("calls", range),
  );
}
