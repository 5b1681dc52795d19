// What a task and each of its steps were asked and answered.

import { get, messageOf } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { isAdmin } from "../../core/session.js";
import { button } from "../../ui/controls.js";
import { card, notice } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { tag } from "../../ui/values.js";
import { pathOf } from "./actions.js";
import { longText } from "./long-text.js";

/** @import { StepTranscript, Task, Transcript } from "../../core/types.js" */

/** @type {(title: string, text: string | null, label?: string) => import("../../core/dom.js").Child} */
const part = (title, text, label = title) => text && [h("h3", {}, title), longText(label, text)];

/**
 * @param {StepTranscript} step
 * @param {Set<string>} opened The steps that are unfolded, which stay so as the run goes on.
 */
function stepPart({ name, input, output, agent_error: error }, opened) {
  if (!input && !output && !error) return null;
  const element = h(
    "details",
    {
      class: "whole",
      open: opened.has(name),
      ontoggle: () => (element.open ? opened.add(name) : opened.delete(name)),
    },
    h("summary", {}, `Step ${name}`, error && tag("agent's error", "bad")),
    part("Asked", input, `Input of ${name}`),
    part("Answered", output, `Output of ${name}`),
    part("The agent's own error", error, `Error of ${name}`),
  );
  return element;
}

/**
 * It is read again only when the task has changed, since it can be large.
 * @param {AbortSignal} signal
 */
export function transcriptCard(signal) {
  const content = livePart(h("div"));
  /** @type {Set<string>} */
  const opened = new Set();
  /** @type {Task | undefined} */
  let latest;

  /** @param {Task} task */
  async function load(task) {
    try {
      /** @type {Transcript} */
      const transcript = await get(`${pathOf(task.id)}/transcript`, {}, signal);
      if (task !== latest) return;
      const { request, agent_error: error, steps } = transcript;
      content.show(transcript, () =>
        card(
          "Transcript",
          {},
          part("Asked", request),
          part("The agent's own error", error),
          steps.map((step) => stepPart(step, opened)),
        ),
      );
    } catch (error) {
      if (task !== latest) return;
      const retry = button("Read it again", () => load(task));
      content.show([task.revision], () =>
        notice("warn", "The transcript could not be read", messageOf(error), retry),
      );
    }
  }

  /** @param {Task} task */
  function show(task) {
    if (!isAdmin() || (task.id === latest?.id && task.revision === latest.revision)) return;
    if (task.id !== latest?.id) content.show(null, () => null);
    latest = task;
    load(task);
  }

  return { element: content.element, show };
}
