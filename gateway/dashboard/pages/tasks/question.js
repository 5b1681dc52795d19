// The question that a task waits on, and the ways to answer it.

import { get, send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { adminButton, field } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { card, row } from "../../ui/layout.js";
import { phrase } from "../../ui/phrase.js";
import { toast } from "../../ui/toast.js";
import { mayHaveRun, pathOf, repeatWarning } from "./actions.js";
import { longText } from "./long-text.js";
import { waitsForPerson } from "./states.js";

/** @import { Question, Task } from "../../core/types.js" */

/**
 * @typedef {object} Reply
 * @property {string} label Of its button.
 * @property {string} title
 * @property {string} effect
 * @property {string} done
 * @property {(typed: string) => string} text What is sent.
 * @property {{label: string, required: boolean}} [input]
 * @property {"primary" | "danger"} [kind]
 * @property {boolean} [repeats] Whether it sends the call again.
 */

const COMMENT = { label: "Comment (optional)", required: false };

/** @type {Record<Question["kind"], {title: string, replies: Reply[]}>} */
const KINDS = {
  approval: {
    title: "Waiting for approval",
    replies: [
      {
        label: "Approve",
        title: "Approve this step?",
        effect: "The run goes on.",
        done: "The step is approved.",
        text: (comment) => (comment ? `approve: ${comment}` : "approve"),
        input: COMMENT,
      },
      {
        label: "Reject",
        title: "Reject this step?",
        effect: "The run ends as rejected, and cannot be retried.",
        done: "The step is rejected.",
        text: (comment) => (comment ? `reject: ${comment}` : "reject"),
        input: COMMENT,
        kind: "danger",
      },
    ],
  },
  decision: {
    title: "Waiting for a decision",
    replies: [
      {
        label: "Retry",
        title: "Send the call again?",
        effect: "It goes to a real agent, and the task's caller is charged again.",
        done: "The call is sent again.",
        text: () => "retry",
        repeats: true,
      },
      {
        label: "Use a result",
        title: "Use a result of your own?",
        effect: "The call is not sent again. The task goes on as if the agent had answered this.",
        done: "The result is used.",
        text: (result) => `use: ${result}`,
        input: { label: "Result", required: true },
      },
      {
        label: "Stop",
        title: "Stop this task?",
        effect: "The call is not sent again, and the task ends without a result.",
        done: "The task is stopped.",
        text: () => "stop",
        kind: "danger",
      },
    ],
  },
  agent: {
    title: "Waiting for an answer",
    replies: [
      {
        label: "Answer",
        title: "Answer the agent",
        effect: "The agent gets this as its caller's next message.",
        done: "The answer is sent.",
        text: (answer) => answer,
        input: { label: "Your answer", required: true },
      },
    ],
  },
};

/**
 * The gateway checks the step, but one step may ask a second question that the operator has not read.
 * @param {Task} task
 * @param {string} text
 */
async function answer({ id, question }, text) {
  /** @type {Task} */
  const latest = await get(pathOf(id));
  if (JSON.stringify(latest.question) !== JSON.stringify(question)) {
    throw new Error("The task no longer asks this, so nothing was sent.");
  }
  await send("POST", `${pathOf(id)}/input`, { text, step: question?.step ?? undefined });
}

/**
 * @param {Task} task
 * @param {Reply} reply
 * @param {() => unknown} onAnswered
 */
function confirmReply(task, reply, onAnswered) {
  const { input } = reply;
  const typed = h("textarea", { rows: input?.required ? 5 : 2, required: input?.required });
  const isRisky = reply.repeats && (task.state === "needs_decision" || mayHaveRun(task));
  confirmAction({
    title: reply.title,
    body: [
      h("p", {}, reply.effect),
      isRisky && repeatWarning(),
      input && field(input.label, typed),
    ],
    action: reply.label,
    kind: isRisky ? "danger" : reply.kind,
    run() {
      const text = typed.value.trim();
      if (input?.required && !text) throw new Error(`${input.label} cannot be blank.`);
      return answer(task, reply.text(text));
    },
    after: () => {
      toast(reply.done);
      return onAnswered();
    },
  });
}

/**
 * A decision is put in Usher's words. Any other question is an agent's text, and is shown as it is.
 * @param {Question} question
 */
function wording({ kind, text }) {
  if (!text) return null;
  return kind === "decision" ? h("p", {}, phrase(text)) : longText("Question", text);
}

/**
 * @param {Task} task
 * @param {() => unknown} onAnswered
 */
export function questionCard(task, onAnswered) {
  const { question } = task;
  if (!question || !waitsForPerson(task)) return null;
  const { title, replies } = KINDS[question.kind];
  const buttons = replies.map((reply, index) =>
    adminButton(reply.label, () => confirmReply(task, reply, onAnswered), {
      class: index === 0 && !reply.repeats && "primary",
    }),
  );
  const element = card(
    title,
    { about: question.step && `At the step ${question.step}` },
    wording(question),
    row(buttons),
  );
  element.classList.add("question");
  return element;
}
