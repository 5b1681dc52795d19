// Tasks: background requests and runs of workflows, by state, caller and agent.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { isAdmin } from "../../core/session.js";
import { currentView, param, watchView } from "../../core/view.js";
import { filterButton, filterChips } from "../../ui/filters.js";
import { hint, pageHeader } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { polledRegion } from "../../ui/polling.js";
import { deadLetterActions } from "./dead-letters.js";
import { taskList } from "./list.js";
import { STATES, statePicker } from "./state-picker.js";

/** @import { Dimension, TaskList } from "../../core/types.js" */

const PAGE_SIZE = 50;

/** @type {Dimension[]} */
const FILTERS = ["agent", "caller"];

/** @type {import("../../core/view.js").Page} */
export function tasksPage(signal) {
  const states = statePicker(signal);
  const scope = hint("The counts cover every agent and caller.");
  const list = livePart(h("div", { class: "stack task-list" }));

  const bulk = deadLetterActions(() => results.refresh());

  async function read() {
    const { state, agent, caller, before } = currentView().params;
    if (state !== undefined && !STATES.includes(state)) {
      throw new Error(`No task has the state \`${state}\`. Choose one of those above.`);
    }
    return get("tasks", { state, agent, caller, before, limit: PAGE_SIZE }, signal);
  }

  /** @param {TaskList} answer */
  function show(answer) {
    states.show(answer.counts);
    const { tasks, next } = answer;
    const canSelect = isAdmin() && param("state") === "failed";
    bulk.show(canSelect ? tasks : []);
    list.show([location.hash, tasks.length > 0 ? [tasks, next] : answer], () =>
      taskList(answer, canSelect ? bulk.checkbox : undefined),
    );
  }

  const results = polledRegion(signal, { content: list.element, read, show });
  let page = param("before");
  watchView(signal, () => {
    // The links to other pages are at the foot of the list.
    if (page !== param("before")) scrollTo(0, 0);
    page = param("before");
    scope.hidden = FILTERS.every((id) => param(id) === undefined);
    results.reload();
  });

  const about = [results.liveness, "Background requests and runs of workflows, newest first."];
  return [
    pageHeader("Tasks", { about, actions: filterButton(FILTERS) }),
    filterChips(signal, FILTERS),
    results.staleness,
    h("div", { class: "card" }, states.element, scope, bulk.element, results.element),
  ];
}
