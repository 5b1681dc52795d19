// Requests: the log, with search and filters.

import { sentence } from "../../core/api.js";
import { currentFilters, targetName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { ABSENT, duration, words } from "../../core/format.js";
import { protocolName } from "../../core/protocols.js";
import { rangeQuery } from "../../core/range.js";
import { isAdmin, session } from "../../core/session.js";
import { changeView, param, watchView } from "../../core/view.js";
import { field, form, select, submitButton } from "../../ui/controls.js";
import { filterButton, filterChips } from "../../ui/filters.js";
import { emptyState, hint, pageHeader } from "../../ui/layout.js";
import { recordingNotice } from "../../ui/notices.js";
import { phrase } from "../../ui/phrase.js";
import { rangePicker } from "../../ui/range-picker.js";
import { region } from "../../ui/region.js";
import { table } from "../../ui/table.js";
import { costMarks, money, placesOf, requestLink, tag, timestamp } from "../../ui/values.js";
import { batchOf, callerName, statusBadge } from "./log.js";
import { place } from "./place.js";
import { readResults, tally } from "./tally.js";

/** @import { LoggedRequest } from "../../core/types.js" */
/** @typedef {import("../../ui/table.js").Column<LoggedRequest>} Column */

const ERROR_CODES = [
  "no_route",
  "rate_limited",
  "budget_exceeded",
  "forbidden",
  "guard_blocked",
  "connection_required",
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

const STATUSES = [
  ["", "Any"],
  ["ok", "OK"],
  ["admitted", "Admitted"],
  ["error", "Any error"],
  ["failed", "Failed"],
  ["refused", "Refused"],
  ...ERROR_CODES.map((code) => [code, words(code)]),
];

/** @param {LoggedRequest} request */
function outcome(request) {
  const { cause } = request;
  return [
    statusBadge(request),
    cause && hint(h("span", { class: "clamped", title: cause }, phrase(sentence(cause)))),
  ];
}

/** @param {LoggedRequest} request */
const sender = (request) => [callerName(request), request.user && hint(`for ${request.user}`)];

/** @param {LoggedRequest} request */
function destination(request) {
  const meaning = "Its own agent was out of service, or had no room in its budget";
  const { instead_of: replaced } = request;
  return [
    targetName(request) || ABSENT,
    replaced && [tag("fallback", "warn", meaning), hint(`instead of ${replaced}`)],
  ];
}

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
    { title: "Status", kind: "name", cell: outcome },
    { title: "Caller", kind: "name", cell: sender },
    { title: "Protocol", cell: ({ endpoint }) => protocolName(endpoint) },
    ...(session.recording && isAdmin() ? [TEXT_COLUMN] : []),
    { title: "Routed to", kind: "name", cell: destination },
    { title: "Stage", cell: ({ stage }) => (stage ? words(stage) : ABSENT) },
    { title: "Duration", kind: "number", cell: (request) => duration(request.duration_ms) },
    {
      title: "Cost",
      kind: "number",
      cell: (each) => [costMarks(each), " ", money(each.cost_usd, places)],
    },
  ];
}

/** @param {import("./tally.js").Results} results */
function resultList(results) {
  const { listing } = results;
  if (listing.requests.length === 0 && !listing.next) {
    const advice = "Widen the range, or clear the search and the filters.";
    return listing.unlisted ? tally(results) : emptyState("No requests match", advice);
  }
  const shown = columns(placesOf(listing.requests));
  return [tally(results), table("Requests", shown, batchOf(listing), { linked: true })];
}

/** @param {AbortSignal} signal */
async function loadRequests(signal) {
  const query = { ...rangeQuery(), ...currentFilters(), q: param("q"), status: param("status") };
  const address = location.hash;
  const results = await readResults(query, signal);
  if (location.hash === address) place.keep(results);
  return resultList(results);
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
  const status = select(STATUSES, { onchange: search });

  function search() {
    const before = location.hash;
    changeView({ q: text.value.trim() || null, status: status.value || null });
    if (location.hash === before) refresh();
  }

  watchView(signal, () => {
    text.value = param("q") ?? "";
    const value = param("status") ?? "";
    // A link may name a rarer error than those that are offered.
    const isOffered = [...status.options].some((option) => option.value === value);
    if (!isOffered) status.append(h("option", { value }, words(value)));
    status.value = value;
  });
  const fields = [field("Search", text), field("Status", status)];
  return form("row lead", search, fields, submitButton("Search"));
}

/** @type {import("../../core/view.js").Page} */
export function requestsPage(signal) {
  const results = region(loadRequests);
  watchView(signal, () => {
    const kept = place.find();
    if (!kept) return results.refresh();
    results.show(resultList(kept.results));
    // The page is not in the document yet.
    requestAnimationFrame(() => scrollTo(0, kept.top));
  });
  signal.addEventListener("abort", place.noteScroll);
  return [
    pageHeader("Requests", { actions: [rangePicker(signal), filterButton()] }),
    filterChips(signal),
    recordingNotice("see and search what was asked"),
    h("div", { class: "card request-list" }, searchForm(signal, results.refresh), results.element),
  ];
}
