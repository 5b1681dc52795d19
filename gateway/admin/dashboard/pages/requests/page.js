// Requests: the log, with search and filters.

import { currentFilters, targetName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { ABSENT, duration, words } from "../../core/format.js";
import { protocolName } from "../../core/protocols.js";
import { rangeQuery } from "../../core/range.js";
import { isAdmin, session } from "../../core/session.js";
import { changeView, param, watchView } from "../../core/view.js";
import { field, form, select, submitButton } from "../../ui/controls.js";
import { filterButton, filterChips } from "../../ui/filters.js";
import { emptyState, pageHeader } from "../../ui/layout.js";
import { recordingNotice } from "../../ui/notices.js";
import { rangePicker } from "../../ui/range-picker.js";
import { region } from "../../ui/region.js";
import { table } from "../../ui/table.js";
import { costMarks, money, placesOf, requestLink, timestamp } from "../../ui/values.js";
import { callerName, requestBatch, statusBadge } from "./log.js";

/** @typedef {import("../../ui/table.js").Column<import("../../core/types.js").LoggedRequest>} Column */

const ERROR_CODES = [
  "no_route",
  "rate_limited",
  "budget_exceeded",
  "forbidden",
  "invalid_request",
  "schema_mismatch",
  "not_found",
  "too_large",
  "idempotency_conflict",
  "loop_detected",
  "caller_left",
  "unavailable",
  "agent_refused",
  "agent_error",
  "agent_timeout",
  "agent_unreachable",
  "agent_unavailable",
  "agent_busy",
  "stopped",
  "no_answer",
];

/** @type {Column} */
const TEXT_COLUMN = {
  title: "Text",
  kind: "prose",
  cell: ({ text }) => h("span", { class: "clamped" }, text ?? ABSENT),
};

/**
 * @param {number} places Of the costs, so that their decimal points line up.
 * @returns {Column[]}
 */
function columns(places) {
  return [
    { title: "Time", cell: ({ id, time }) => requestLink(id, timestamp(time)) },
    { title: "Status", cell: statusBadge },
    { title: "Caller", cell: callerName },
    { title: "Protocol", cell: ({ endpoint }) => protocolName(endpoint) },
    ...(session.recording && isAdmin() ? [TEXT_COLUMN] : []),
    { title: "Routed to", cell: (request) => targetName(request) || ABSENT },
    { title: "Stage", cell: ({ stage }) => (stage ? words(stage) : ABSENT) },
    { title: "Duration", kind: "number", cell: (request) => duration(request.duration_ms) },
    {
      title: "Cost",
      kind: "number",
      cell: (each) => [costMarks(each), " ", money(each.cost_usd, places)],
    },
  ];
}

/** @param {AbortSignal} signal */
async function loadRequests(signal) {
  const query = { ...rangeQuery(), ...currentFilters(), q: param("q"), status: param("status") };
  const batch = await requestBatch(query, signal);
  if (batch.items.length === 0 && !batch.next) {
    return emptyState("No requests match", "Widen the range, or clear the search and the filters.");
  }
  return table("Requests", columns(placesOf(batch.items)), batch, { linked: true });
}

/**
 * @param {AbortSignal} signal
 * @param {() => void} refresh
 */
function searchForm(signal, refresh) {
  const text = h("input", {
    type: "search",
    placeholder: "Text, id, trace, caller, user or agent",
  });
  const codes = ERROR_CODES.map((code) => [code, words(code)]);
  const status = select([["", "Any"], ["ok", "OK"], ["error", "Any error"], ...codes], {
    onchange: search,
  });

  function search() {
    const before = location.hash;
    changeView({ q: text.value.trim() || null, status: status.value || null });
    if (location.hash === before) refresh();
  }

  watchView(signal, () => {
    text.value = param("q") ?? "";
    status.value = param("status") ?? "";
  });
  const fields = [field("Search", text), field("Status", status)];
  return form("row lead", search, fields, submitButton("Search"));
}

/** @type {import("../../core/view.js").Page} */
export function requestsPage(signal) {
  const results = region(loadRequests);
  watchView(signal, results.refresh);
  return [
    pageHeader("Requests", { actions: [rangePicker(signal), filterButton()] }),
    filterChips(signal),
    recordingNotice("see and search what was asked"),
    h("div", { class: "card" }, searchForm(signal, results.refresh), results.element),
  ];
}
