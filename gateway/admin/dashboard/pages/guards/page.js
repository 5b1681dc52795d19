// Guards: what they have found, and the agents that have changed what they offer.

import { get } from "../../core/api.js";
import { currentFilters } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { rangeQuery, requestsHref } from "../../core/range.js";
import { session } from "../../core/session.js";
import { watchView } from "../../core/view.js";
import { button } from "../../ui/controls.js";
import { filterButton, filterChips } from "../../ui/filters.js";
import { card, emptyState, pageHeader } from "../../ui/layout.js";
import { rangePicker } from "../../ui/range-picker.js";
import { region } from "../../ui/region.js";
import { table } from "../../ui/table.js";
import { actionBadge } from "../../ui/values.js";
import { loadChanges } from "./changes.js";

/** @import { GuardHits } from "../../core/types.js" */

/** @type {import("../../ui/table.js").Column<GuardHits>[]} */
const COLUMNS = [
  { title: "Guard", kind: "name", cell: ({ guard }) => guard },
  { title: "Found", cell: ({ detector }) => detector },
  { title: "In", cell: ({ direction }) => `${direction}s` },
  { title: "Action", cell: ({ action }) => actionBadge(action) },
  {
    title: "Caller",
    kind: "name",
    cell: ({ caller }) => h("a", { href: requestsHref({ caller }) }, caller),
  },
  { title: "Requests", kind: "number", cell: (row) => count(row.count) },
];

/** @param {AbortSignal} signal */
async function loadHits(signal) {
  /** @type {{guards: number, rows: GuardHits[]}} */
  const { guards, rows } = await get(
    "guards",
    { ...rangeQuery(), team: currentFilters().team },
    signal,
  );
  if (rows.length > 0) return table("Hits", COLUMNS, rows);
  if (guards > 0) return emptyState("No hits in this range", "The guards have found nothing.");
  const example = h("code", {}, "guards: [{name: private, detect: [card, secret]}]");
  return emptyState("No guards", ["In the policy, add ", example, "."]);
}

/** @type {import("../../core/view.js").Page} */
export function guardsPage(signal) {
  const hits = region(loadHits);
  /** @type {ReturnType<typeof region>} */
  const changes = region((signal) => loadChanges(signal, changes.refresh));
  const seesAgents = !session.teams;
  const refresh = () => Promise.all([hits.refresh(), seesAgents && changes.refresh()]);
  watchView(signal, refresh);

  const actions = [rangePicker(signal), filterButton(["team"]), button("Refresh", refresh)];
  return [
    pageHeader("Guards", { actions }),
    filterChips(signal, ["team"]),
    card("Hits", { about: "What was found is never kept, only that it was." }, hits.element),
    seesAgents &&
      card(
        "Changed agents",
        { about: "Tools and cards that differ from the pinned ones." },
        changes.element,
      ),
  ];
}
