// How a task ended: its result or its error, and the callbacks that tell of it.

import { sentence } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { ABSENT, count, words } from "../../core/format.js";
import { card, notice } from "../../ui/layout.js";
import { phrase } from "../../ui/phrase.js";
import { table } from "../../ui/table.js";
import { badge } from "../../ui/values.js";
import { longText } from "./long-text.js";

/** @import { Callback, Task, TaskError } from "../../core/types.js" */

const SHORTFALLS = {
  length: "The agent reached its limit of tokens.",
  content_filter: "The agent's content filter stopped it.",
  refusal: "The agent refused.",
};

/**
 * The read-only role may get only the code as the message.
 * @param {TaskError} error
 */
export const errorText = ({ code, message }) =>
  phrase(sentence(message === code ? words(code) : message));

/** @param {{waiting_for: string | null}} subject */
export const waitText = ({ waiting_for }) =>
  waiting_for && phrase(sentence(`Waiting: ${waiting_for}`));

/** @param {Task} task */
export function errorNotice({ error, state, question }) {
  // The text of a decision tells of the error itself.
  if (!error || (question?.kind === "decision" && question.text)) return null;
  return notice(
    state === "failed" ? "bad" : "neutral",
    `${words(error.code)}${error.step ? ` at the step ${error.step}` : ""}`,
    error.message !== error.code && sentence(error.message),
    error.may_have_run && "The call may have run, so the agent may have acted.",
  );
}

/** @param {Task} task */
export function resultCard({ text, data, result, incomplete }) {
  if (!text && data === null && result === null) return null;
  /** @param {unknown} value */
  const json = (value) => JSON.stringify(value, null, 2);
  /** @type {(title: string, content: string) => import("../../core/dom.js").Child} */
  const part = (title, content) => [h("h3", {}, title), longText(title, content)];
  const whole = "As the caller gets it";
  return card(
    "Result",
    {},
    incomplete && notice("warn", "This is not a whole answer", SHORTFALLS[incomplete]),
    text && part("Text", text),
    data !== null && part("Data", json(data)),
    result !== null &&
      h("details", { class: "whole" }, h("summary", {}, whole), longText(whole, json(result))),
  );
}

/** @param {Callback} callback */
function delivery({ pending, tries, last_error }) {
  if (pending) return last_error ? badge("Retrying", "warn") : badge("Sending", "active");
  if (last_error) return badge("Not delivered", "bad");
  return tries > 0 ? badge("Delivered", "good") : badge("Nothing to send");
}

/** @type {import("../../ui/table.js").Column<Callback>[]} */
const CALLBACK_COLUMNS = [
  { title: "To", kind: "name", cell: ({ origin }) => origin },
  { title: "Delivery", cell: delivery },
  { title: "Tries", kind: "number", cell: ({ tries }) => count(tries) },
  { title: "Last error", kind: "prose", cell: ({ last_error }) => last_error ?? ABSENT },
];

/** @param {Callback[]} callbacks */
export function callbackCard(callbacks) {
  if (callbacks.length === 0) return null;
  return card("Callbacks", {}, table("Callbacks", CALLBACK_COLUMNS, callbacks));
}
