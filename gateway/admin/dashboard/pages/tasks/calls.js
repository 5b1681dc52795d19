// The calls that a task has made to agents, with links to their requests.

import { h } from "../../core/dom.js";
import { ABSENT, count } from "../../core/format.js";
import { card, hint } from "../../ui/layout.js";
import { table } from "../../ui/table.js";
import { placesOf, requestLink, tag } from "../../ui/values.js";
import { cost } from "./cost.js";
import { errorText, waitText } from "./outcome.js";
import { mayHaveRunTag, stateBadge } from "./states.js";

/** @import { Task, TaskCall } from "../../core/types.js" */
/** @typedef {TaskCall & {step?: string}} Call */
/** @typedef {import("../../ui/table.js").Column<Call>} Column */

/** @param {Call} call */
function requests(call) {
  const { request_ids, state, error } = call;
  // A request is logged only when it ends, so a link to one in flight would lead nowhere.
  const ids = state === "working" ? request_ids.slice(0, -1) : request_ids;
  const links = ids.map((id, index) =>
    h("span", { class: "pair" }, requestLink(id, `Request ${index + 1}`)),
  );
  const notes = [error && errorText(error), waitText(call)].flatMap((note) =>
    note ? hint(note) : [],
  );
  return links.length + notes.length > 0 ? [links, notes] : ABSENT;
}

/** @type {Column} */
const STEP_COLUMN = { title: "Step", kind: "name", cell: ({ step }) => step };

/**
 * @param {number} places Of the costs, so that their decimal points line up.
 * @returns {Column[]}
 */
function columns(places) {
  return [
    {
      title: "Agent",
      kind: "name",
      cell: ({ agent, role }) => [agent, role !== "agent" && tag(role)],
    },
    { title: "State", cell: (call) => [stateBadge(call), mayHaveRunTag(call)] },
    { title: "Failures", kind: "number", cell: ({ failures }) => count(failures) },
    { title: "Requests", kind: "prose", cell: requests },
    { title: "Cost", kind: "number", cell: (each) => cost(each, places) },
  ];
}

/**
 * @param {Task} task
 * @returns {Call[]}
 */
export function callsOf({ calls, steps }) {
  const ofSteps = steps.flatMap((step) => step.calls.map((call) => ({ ...call, step: step.name })));
  return [...calls, ...ofSteps];
}

/** @param {Call[]} calls */
export function callsCard(calls) {
  if (calls.length === 0) return null;
  const shown = [...(calls[0].step ? [STEP_COLUMN] : []), ...columns(placesOf(calls))];
  return card("Calls", {}, table("Calls", shown, { items: calls, next: null }));
}
