// The question that a task waits on, and the ways to answer it.

import { h } from "../../core/dom.js";
import { adminButton, field } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { card, row } from "../../ui/layout.js";
import { phrase } from "../../ui/phrase.js";
import { toast } from "../../ui/toast.js";
import { act, mayHaveRun, repeatWarning } from "./actions.js";
import { longText } from "./long-text.js";
import { openQuestion } from "./states.js";

/** @import { Question, Task } from "../../core/types.js" */
/** @import { Page } from "./actions.js" */

/**
 * @typedef {object} Reply
 * @property {string} label Of its button.
 * @property {string} title
 * @property {string} effect
 * @property {string} done
 * @property {(typed: string) => object} answer What is sent. A decision is data, never text.
 * @property {{label: string, required: boolean}} [input]
 * @property {"primary" | "danger"} [kind]
 * @property {boolean} [repeats] Whether it sends the call again.
 */

const COMMENT = { label: "Comment (optional)", required: false };

/** @type {Reply} */
const STOP = {
  label: "Stop",
  title: "Stop this task?",
  effect: "Nothing more is sent, and the task ends without a result.",
  done: "The task is stopped.",
  answer: () => ({ data: { decision: "stop" } }),
  kind: "danger",
};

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
        answer: (comment) => ({ data: { approved: true, comment } }),
        input: COMMENT,
      },
      {
        label: "Reject",
        title: "Reject this step?",
        effect: "The run ends as rejected, and cannot be retried.",
        done: "The step is rejected.",
        answer: (comment) => ({ data: { approved: false, comment } }),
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
        answer: () => ({ data: { decision: "retry" } }),
        repeats: true,
      },
      {
        label: "Use a result",
        title: "Use a result of your own?",
        effect: "The call is not sent again. This takes the place of what the question names.",
        done: "The result is used.",
        answer: (result) => ({ data: { use: result } }),
        input: { label: "Result", required: true },
      },
      STOP,
    ],
  },
  lock: {
    title: "Waiting for a decision about a lock",
    replies: [
      {
        label: "Wait again",
        title: "Wait again?",
        effect: "The step starts once the earlier holder's task has ended.",
        done: "The step waits again.",
        answer: () => ({ data: { decision: "retry" } }),
      },
      {
        label: "Unlock",
        title: "Take the lock?",
        effect: "Check first that the earlier holder's work has ended. If not, both run at once.",
        done: "The lock is released.",
        answer: () => ({ data: { decision: "unlock" } }),
        kind: "danger",
      },
      STOP,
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
        answer: (text) => ({ text }),
        input: { label: "Your answer", required: true },
      },
    ],
  },
};

/**
 * @param {Task} task
 * @param {Reply} reply
 * @param {Page} page
 */
function confirmReply(task, reply, page) {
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
      return act(task, page, "input", reply.answer(text));
    },
    after: () => {
      toast(reply.done);
      return page.onChanged();
    },
  });
}

/**
 * A decision is put in Usher's words. Any other question is an agent's text, and is shown as it is.
 * @param {Question} question
 */
function wording({ kind, text }) {
  if (!text) return null;
  const isOwn = kind === "decision" || kind === "lock";
  return isOwn ? h("p", {}, phrase(text)) : longText("Question", text);
}

/**
 * @param {Task} task
 * @param {Page} page
 */
export function questionCard(task, page) {
  const question = openQuestion(task);
  if (!question) return null;
  const { title, replies } = KINDS[question.kind];
  const buttons = replies.map((reply, index) =>
    adminButton(reply.label, () => confirmReply(task, reply, page), {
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
