// What an admin can do to a task as a whole: retry it, or cancel it.

import { send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { adminButton } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { notice } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";
import { hasEnded } from "./states.js";

/** @import { Task } from "../../core/types.js" */

/** @param {string} id */
export const pathOf = (id) => `tasks/${encodeURIComponent(id)}`;

export function repeatWarning() {
  const advice = "Check what the agent did first. A retry may make it do the same again.";
  return notice("warn", "The agent may already have acted", advice);
}

/**
 * A retry repeats every step that did not finish, not only the one that the task's error names.
 * @param {Task} task
 */
export function mayHaveRun({ error, steps }) {
  const unfinished = steps.filter(({ state }) => state !== "completed");
  return [error, ...unfinished.map((step) => step.error)].some((each) => each?.may_have_run);
}

/**
 * @param {Task} task
 * @param {() => unknown} onChanged
 */
function confirmRetry(task, onChanged) {
  const terms = `It gets a new deadline and new retries, and ${task.caller} is charged again.`;
  const kept = task.steps.length > 0 && " The steps that had finished are kept.";
  confirmAction({
    title: "Retry this task?",
    body: [h("p", {}, terms, kept), mayHaveRun(task) && repeatWarning()],
    action: "Retry and charge",
    kind: mayHaveRun(task) ? "danger" : "primary",
    run: () => send("POST", `${pathOf(task.id)}/retry`),
    after: () => {
      toast("The task is started again.");
      return onChanged();
    },
  });
}

/**
 * @param {Task} task
 * @param {() => unknown} onChanged
 */
function confirmCancel({ id }, onChanged) {
  confirmAction({
    title: "Cancel this task?",
    body: h("p", {}, "It stops for good, also at its agents. What they have done is not undone."),
    action: "Cancel the task",
    dismissal: "Keep it",
    kind: "danger",
    run: () => send("POST", `${pathOf(id)}/cancel`),
    after: () => {
      toast("The task is cancelled.");
      return onChanged();
    },
  });
}

/**
 * @param {Task} task
 * @param {() => unknown} onChanged
 */
export function taskAction(task, onChanged) {
  if (task.state === "failed") {
    return adminButton("Retry", () => confirmRetry(task, onChanged), { class: "primary" });
  }
  return !hasEnded(task) && adminButton("Cancel task", () => confirmCancel(task, onChanged));
}
