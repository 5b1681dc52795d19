// Audit: the log of admin actions, tool calls and refusals, and the check of its chain.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { ABSENT, plural } from "../../core/format.js";
import { button } from "../../ui/controls.js";
import { emptyState, hint, notice, pageHeader } from "../../ui/layout.js";
import { numberedBatch } from "../../ui/paging.js";
import { loadedRegion, region } from "../../ui/region.js";
import { table } from "../../ui/table.js";
import { timestamp } from "../../ui/values.js";
import { details } from "./details.js";

/** @import { AuditEntry } from "../../core/types.js" */

const ENTRIES = {
  path: "audit",
  field: "entries",
  limit: 50,
  numberOf: (/** @type {AuditEntry} */ { seq }) => seq,
};

/** @type {import("../../ui/table.js").Column<AuditEntry>[]} */
const COLUMNS = [
  { title: "Entry", cell: ({ seq }) => `#${seq}` },
  { title: "Time", cell: ({ time }) => timestamp(time) },
  { title: "Actor", kind: "name", cell: ({ actor }) => actor || ABSENT },
  { title: "Action", cell: ({ action }) => h("code", {}, action) },
  { title: "Details", kind: "prose", cell: details },
];

/** @param {AbortSignal} signal */
async function loadEntries(signal) {
  const batch = await numberedBatch(ENTRIES, signal);
  if (batch.items.length > 0) return table("Audit entries", COLUMNS, batch);
  return emptyState("No entries yet", "Admin actions and refused requests will appear here.");
}

/** @param {AbortSignal} signal */
async function verify(signal) {
  /** @type {{entries: number, head: string | null, problems: string[]}} */
  const { entries, head, problems } = await get("audit/verify", {}, signal);
  if (problems.length > 0) return notice("bad", "The log fails its check", ...problems);
  const checked = `${plural(entries, "entry", "entries")} checked.`;
  return notice("good", "The log is intact", checked, head && hint("Head: ", h("code", {}, head)));
}

/** @type {import("../../core/view.js").Page} */
export function auditPage() {
  const verdict = region(verify);
  const about =
    "Admin actions, tool calls and refusals, chained so that an edited or removed entry shows.";
  return [
    pageHeader("Audit", { about, actions: button("Verify the log", verdict.refresh) }),
    h("div", { role: "status" }, verdict.element),
    h("div", { class: "card" }, loadedRegion(loadEntries).element),
  ];
}
