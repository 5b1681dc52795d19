// One page of the list of tasks.

import { targetName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { ABSENT, count, plural, words } from "../../core/format.js";
import { hrefTo, hrefWith, param } from "../../core/view.js";
import { emptyState, hint } from "../../ui/layout.js";
import { phrase } from "../../ui/phrase.js";
import { table } from "../../ui/table.js";
import { placesOf, taskLink, timestamp } from "../../ui/values.js";
import { cost, taskCostMarks } from "./cost.js";
import { waitText } from "./outcome.js";
import { mayHaveRunTag, openQuestion, stateBadge } from "./states.js";

/** @import { Task, TaskList } from "../../core/types.js" */

/** @typedef {(task: Task) => HTMLElement} Checkbox */

const AWAITED = {
  approval: "approval",
  decision: "a decision",
  lock: "a decision about a lock",
  agent: "an answer",
};

/** @param {Task} task */
function progress(task) {
  const { error, steps } = task;
  const question = openQuestion(task);
  /** @param {{step: string | null}} subject */
  const place = ({ step }) => (step ? ` at the step ${step}` : "");
  if (question) {
    return h(
      "strong",
      { class: "awaited" },
      `Waits for ${AWAITED[question.kind]}`,
      place(question),
    );
  }
  // A dead letter that was dismissed keeps its error.
  if (error && ["failed", "canceled"].includes(task.state))
    return [words(error.code), place(error)];
  const wait =
    waitText(task) ?? (steps.some(({ state }) => state === "waiting") && "Waiting for a lock.");
  if (steps.length === 0) return wait || ABSENT;
  const done = steps.filter(({ state }) => state === "completed").length;
  return [`${count(done)} of ${plural(steps.length, "step")} done`, wait && hint(wait)];
}

/** @param {Task} task */
function subject({ id, summary }) {
  return [summary && h("span", { class: "clamped" }, summary), hint(h("code", {}, id))];
}

/**
 * @param {number} places Of the costs, so that their decimal points line up.
 * @param {Checkbox} [checkbox]
 * @returns {import("../../ui/table.js").Column<Task>[]}
 */
function columns(places, checkbox) {
  return [
    {
      title: "Created",
      cell: (task) => [checkbox?.(task), taskLink(task.id, timestamp(task.created))],
    },
    { title: "Task", kind: "prose", cell: subject },
    { title: "State", cell: stateBadge },
    { title: "Caller", kind: "name", cell: ({ caller }) => caller },
    { title: "Agent", kind: "name", cell: targetName },
    { title: "Progress", kind: "prose", cell: (task) => [progress(task), mayHaveRunTag(task)] },
    {
      title: "Cost",
      kind: "number",
      cell: (each) => [taskCostMarks(each), " ", cost(each, places)],
    },
  ];
}

/** @param {TaskList["counts"]} counts */
function nothingListed(counts) {
  if (Object.values(counts).every((amount) => amount === 0)) {
    const advice =
      "Send a request with the header `Prefer: respond-async`, or call a workflow, and it will appear here.";
    return emptyState("No tasks yet", phrase(advice));
  }
  const everything = h("a", { href: hrefTo("tasks") }, "Show all tasks");
  if (param("state") === "failed" && !counts.failed) {
    return emptyState("No dead letters", ["A task that fails is kept here to retry. ", everything]);
  }
  return emptyState(param("before") ? "No older tasks" : "No tasks match", everything);
}

/**
 * Pages replace each other, since a list that grew would be ever more to poll.
 * @param {TaskList["next"]} next
 */
function pager(next) {
  /** @type {(label: string, before: string | null) => HTMLElement} */
  const link = (label, before) => h("a", { class: "button", href: hrefWith({ before }) }, label);
  const links = [param("before") && link("Newest", null), next && link("Older", next)];
  return links.some(Boolean) && h("nav", { class: "row pager", "aria-label": "Paging" }, links);
}

/**
 * @param {TaskList} list
 * @param {Checkbox} [checkbox] If tasks can be selected.
 */
export function taskList({ tasks, next, counts }, checkbox) {
  if (tasks.length === 0) return [nothingListed(counts), pager(next)];
  const batch = { items: tasks, next: null };
  return [table("Tasks", columns(placesOf(tasks), checkbox), batch, { linked: true }), pager(next)];
}
