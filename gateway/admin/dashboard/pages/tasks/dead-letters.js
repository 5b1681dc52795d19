// Retries or dismisses many dead letters at once: those that are ticked, or all that match.

import { get, send, sentence } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, plural } from "../../core/format.js";
import { currentView } from "../../core/view.js";
import { adminButton } from "../../ui/controls.js";
import { confirmAction, showDialog } from "../../ui/dialog.js";
import { hint, notice } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { phrase } from "../../ui/phrase.js";
import { toast } from "../../ui/toast.js";
import { taskLink } from "../../ui/values.js";
import { mayHaveRun } from "./actions.js";

/** @import { Task, TaskList } from "../../core/types.js" */

const MOST_AT_ONCE = 500;

const ACTIONS = {
  retry: {
    verb: "Retry",
    done: "started again",
    effect: "Each gets a new deadline and new retries, and its caller is charged again.",
  },
  dismiss: {
    verb: "Dismiss",
    done: "dismissed",
    effect: "Each becomes cancelled and keeps its error. It can then no longer be retried.",
  },
};

/**
 * @param {{done: number, refused: Record<string, string>}} result
 * @param {string} outcome
 */
function report({ done, refused }, outcome) {
  const summary = `${plural(done, "task is", "tasks are")} ${outcome}.`;
  const causes = Object.entries(refused).map(([id, cause]) =>
    h("p", {}, taskLink(id, id), ": ", phrase(sentence(cause))),
  );
  if (causes.length === 0) toast(summary);
  else
    showDialog(`${plural(causes.length, "task was", "tasks were")} left out`, [
      hint(summary),
      causes,
    ]);
}

/** @returns {Promise<Omit<TaskList, "counts">>} */
function allThatMatch() {
  const { agent, caller } = currentView().params;
  return get("tasks", { state: "failed", agent, caller, limit: MOST_AT_ONCE });
}

/** @param {() => unknown} onChanged */
export function deadLetterActions(onChanged) {
  const bar = livePart(h("div", { class: "row" }));
  /** @type {Set<string>} */
  const ticked = new Set();
  /** @type {Task[]} */
  let listed = [];
  const chosen = () => listed.filter(({ id }) => ticked.has(id));

  /** @param {keyof typeof ACTIONS} action */
  async function confirm(action) {
    const { verb, done, effect } = ACTIONS[action];
    const { tasks, next } =
      chosen().length > 0 ? { tasks: chosen(), next: null } : await allThatMatch();
    const risky = action === "retry" ? tasks.filter(mayHaveRun).length : 0;
    const advice = `That is so for ${count(risky)} of them. A retry may make an agent do the same again.`;
    confirmAction({
      title: `${verb} ${plural(tasks.length, "task")}?`,
      body: [
        h("p", {}, effect, next && ` These are the newest ${MOST_AT_ONCE}, and there are more.`),
        risky > 0 && notice("warn", "The agent may already have acted", advice),
      ],
      action: action === "retry" ? "Retry and charge" : verb,
      kind: action === "retry" && risky === 0 ? "primary" : "danger",
      run: () => send("POST", `tasks/${action}`, { ids: tasks.map(({ id }) => id) }),
      after(result) {
        for (const box of document.querySelectorAll("main input:checked")) {
          if (box instanceof HTMLInputElement) box.checked = false;
        }
        ticked.clear();
        report(result, done);
        return onChanged();
      },
    });
  }

  /** @param {Task[]} tasks The dead letters that are listed. */
  function show(tasks) {
    listed = tasks;
    const which = chosen().length > 0 ? `${chosen().length} selected` : "all";
    bar.show(
      [which, tasks.length > 0],
      () =>
        tasks.length > 0 && [
          adminButton(`Retry ${which}…`, () => confirm("retry")),
          adminButton(`Dismiss ${which}…`, () => confirm("dismiss")),
        ],
    );
  }

  /** @param {Task} task */
  function checkbox({ id }) {
    function onchange() {
      if (!ticked.delete(id)) ticked.add(id);
      show(listed);
    }
    return h("input", {
      type: "checkbox",
      "aria-label": `Select ${id}`,
      checked: ticked.has(id),
      onchange,
    });
  }

  return { element: bar.element, show, checkbox };
}
