// What an admin can do to a task as a whole: retry it, or cancel it.

import { get, hasCode, send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { adminButton, field } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { notice } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";
import { hasEnded, waitsForPerson } from "./states.js";

/** @import { Task, Transcript } from "../../core/types.js" */

/** @param {string} id */
export const pathOf = (id) => `tasks/${encodeURIComponent(id)}`;

/**
 * @typedef {object} Page The page of a task, which goes on changing behind a dialog.
 * @property {() => Task} current The task as the page shows it now.
 * @property {() => unknown} onChanged
 */

/**
 * Acts on the task as it was when the dialog opened, or fails with a reason if it has changed.
 * @param {Task} seen
 * @param {Page} page
 * @param {"retry" | "cancel" | "input"} action
 * @param {object} [body]
 */
export async function act(seen, page, action, body) {
  const cause =
    action === "input" ? "The task no longer asks this" : "The task has changed meanwhile";
  const stale = new Error(`${cause}, so nothing was sent. Close this to see how it stands now.`);
  const isRunning = !hasEnded(seen) && !waitsForPerson(seen);
  if (!isRunning && page.current().revision !== seen.revision) throw stale;
  // A run's other steps keep changing its revision, so there the step alone names the question.
  const step = action === "input" ? (seen.question?.step ?? undefined) : undefined;
  const revision = isRunning && step ? undefined : seen.revision;
  try {
    await send("POST", `${pathOf(seen.id)}/${action}`, { ...body, step, revision });
  } catch (error) {
    if (!hasCode(error, "task_conflict")) throw error;
    await page.onChanged();
    throw page.current().revision === seen.revision ? error : stale;
  }
}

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
 * Fields for the results that a person typed, since a later step may have failed to read one.
 * @param {Task} task
 */
async function typedResults({ id, steps }) {
  const names = steps
    .filter(({ source, verdict }) => source === "person" && !verdict)
    .map(({ name }) => name);
  /** @type {Pick<Transcript, "steps">} */
  const transcript = names.length > 0 ? await get(`${pathOf(id)}/transcript`) : { steps: [] };
  const typed = transcript.steps
    .filter(({ name }) => names.includes(name))
    .map(({ name, output }) => {
      const control = h("textarea", { rows: 4, required: true }, output);
      return { name, control, original: control.value };
    });
  const help = "A person typed this. Change it if a later step could not use it.";
  const changed = () => typed.filter(({ control, original }) => control.value !== original);
  return {
    fields: typed.map(({ name, control }) => field(`Result of ${name}`, control, help)),
    results: () => Object.fromEntries(changed().map(({ name, control }) => [name, control.value])),
  };
}

/** @param {Page} page */
async function confirmRetry(page) {
  const task = page.current();
  const { fields, results } = await typedResults(task);
  const terms = `It gets a new deadline and new retries, and ${task.caller} is charged again.`;
  const kept = task.steps.length > 0 && " The steps that had finished are kept.";
  confirmAction({
    title: "Retry this task?",
    body: [h("p", {}, terms, kept), mayHaveRun(task) && repeatWarning(), fields],
    action: "Retry and charge",
    kind: mayHaveRun(task) ? "danger" : "primary",
    run: () => act(task, page, "retry", { results: results() }),
    after: () => {
      toast("The task is started again.");
      return page.onChanged();
    },
  });
}

/** @param {Page} page */
function confirmCancel(page) {
  const task = page.current();
  confirmAction({
    title: "Cancel this task?",
    body: h("p", {}, "It stops for good, also at its agents. What they have done is not undone."),
    action: "Cancel the task",
    dismissal: "Keep it",
    kind: "danger",
    run: () => act(task, page, "cancel"),
    after: () => {
      toast("The task is cancelled.");
      return page.onChanged();
    },
  });
}

/**
 * @param {Task} task
 * @param {Page} page
 */
export function taskAction(task, page) {
  if (task.state === "failed") {
    return adminButton("Retry", () => confirmRetry(page), { class: "primary" });
  }
  return !hasEnded(task) && adminButton("Cancel task", () => confirmCancel(page));
}
