// One task, followed as it runs: its question, facts, result, steps, calls and callbacks.

import { get, hasCode } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { hrefTo, param, watchView } from "../../core/view.js";
import { closeDialogs } from "../../ui/dialog.js";
import { emptyState, pageHeader } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { roleNotice } from "../../ui/notices.js";
import { polledRegion } from "../../ui/polling.js";
import { mayHaveRun, pathOf, taskAction } from "./actions.js";
import { callsCard, callsOf } from "./calls.js";
import { callbackCard, errorNotice, resultCard } from "./outcome.js";
import { questionCard } from "./question.js";
import { hasEnded } from "./states.js";
import { stepsCard } from "./steps.js";
import { summaryCard } from "./summary.js";
import { transcriptCard } from "./transcript.js";

/** @import { TaskDetail } from "../../core/types.js" */

/** An action only sets a task going, and what comes of it is often there a moment later. */
const FOLLOW_UP_MS = 400;

/**
 * @param {AbortSignal} signal
 * @returns {Promise<TaskDetail | null>}
 */
async function readTask(signal) {
  const id = param("id");
  if (!id) return null;
  return get(pathOf(id), {}, signal).catch((error) => {
    if (hasCode(error, "not_found")) return null;
    throw error;
  });
}

/**
 * A dead letter may yet be retried by someone else.
 * @param {TaskDetail | null} task
 */
function isFinal(task) {
  if (!task) return true;
  return hasEnded(task) && task.state !== "failed" && !task.callbacks.some((each) => each.pending);
}

function noSuchTask() {
  const advice = [
    "A task is deleted once it is past its retention time. ",
    h("a", { href: hrefTo("tasks") }, "Show all tasks"),
  ];
  return h("div", { class: "card" }, emptyState("There is no such task", advice));
}

/**
 * Each part is drawn on its own, so that a step's progress does not disturb someone who reads.
 * @param {AbortSignal} signal
 * @param {() => unknown} onChanged
 */
function taskView(signal, onChanged) {
  const part = () => livePart(h("div"));
  const action = part();
  const error = part();
  const question = part();
  const summary = part();
  const result = part();
  const calls = part();
  const callbacks = part();
  const steps = stepsCard();
  const transcript = transcriptCard(signal);
  /** @type {TaskDetail} */
  let shown;
  const page = { current: () => shown, onChanged };

  /** @param {TaskDetail} task */
  function show(task) {
    shown = task;
    const { text, data, result: whole, ...rest } = task;
    const standing = [task.id, task.state, mayHaveRun(task)];
    action.show(standing, () => taskAction(task, page));
    error.show([standing, task.error, task.question], () => errorNotice(task));
    question.show([standing, task.revision, task.question], () => questionCard(task, page));
    summary.show([location.hash, rest], () => summaryCard(task));
    result.show([text, data, whole], () => resultCard(task));
    steps.show(task);
    transcript.show(task);
    calls.show([location.hash, callsOf(task)], () => callsCard(callsOf(task)));
    callbacks.show(task.callbacks, () => callbackCard(task.callbacks));
  }

  const parts = [error, question, summary, result, steps, transcript, calls, callbacks];
  const role = roleNotice("read a task's question and result, or answer, retry and cancel it");
  const elements = parts.map(({ element }) => element);
  return {
    element: h("div", { class: "stack task" }, role, elements),
    action: action.element,
    show,
  };
}

/** @type {import("../../core/view.js").Page} */
export function taskPage(signal) {
  const id = h("code");
  const view = taskView(signal, () => {
    setTimeout(detail.refresh, FOLLOW_UP_MS);
    return detail.refresh();
  });
  const content = livePart(h("div"));
  const detail = polledRegion(signal, {
    content: content.element,
    read: () => readTask(signal),
    isFinal,
    show(task) {
      content.show(task === null, () => (task ? view.element : noSuchTask()));
      view.action.hidden = !task;
      if (task) view.show(task);
    },
  });
  watchView(signal, () => {
    id.textContent = param("id") ?? "";
    // Until this one is loaded, the button is that of the task that was shown before.
    view.action.hidden = true;
    closeDialogs();
    detail.reload();
  });
  return [
    pageHeader("Task", { about: [detail.liveness, id], actions: view.action }),
    detail.staleness,
    detail.element,
  ];
}
