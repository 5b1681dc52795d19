// The steps of a workflow's run.

import { h } from "../../core/dom.js";
import { ABSENT } from "../../core/format.js";
import { card, hint } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { table } from "../../ui/table.js";
import { placesOf, timestamp } from "../../ui/values.js";
import { cost } from "./cost.js";
import { errorText, waitText } from "./outcome.js";
import { hasEnded, stateBadge } from "./states.js";
import { timeline } from "./timeline.js";
import { latestMoment, lengthOf, periodOf } from "./timing.js";

/** @import { Step, Task } from "../../core/types.js" */

/** @param {Step} step */
function origin({ source, chosen }) {
  if (source === "agent") return `From ${chosen ?? "its agents"}`;
  if (source === "fallback") return chosen ? `From the fallback, ${chosen}` : "From the fallback";
  if (source === "last_good") return "Its last good output";
  return source === "person" ? "From a person" : null;
}

/** @param {import("../../core/types.js").StepVerdict} verdict */
function verdictText({ approved, by, by_operator, comment, time }) {
  const author = by_operator ? `the operator ${by}` : by;
  return [
    `${approved ? "Approved" : "Rejected"} by ${author}, `,
    timestamp(time),
    comment && hint(comment),
  ];
}

/**
 * Why a step has not gone ahead.
 * @param {Step} step
 * @param {Task} task
 */
function delay({ state, needs, calls }, task) {
  if (hasEnded(task)) return null;
  if (state === "waiting") return "Waiting: its lock is held by another run.";
  const unmet = task.steps.filter(
    (other) => needs.includes(other.name) && other.state !== "completed",
  );
  if (state === "pending" && unmet.length > 0) {
    return `Waiting for ${unmet.map(({ name }) => name).join(", ")}.`;
  }
  return calls.map(waitText).find(Boolean);
}

/**
 * @param {Step} step
 * @param {Task} task
 */
function output(step, task) {
  if (step.verdict) return verdictText(step.verdict);
  const notes = [step.error && errorText(step.error), delay(step, task)].filter(Boolean);
  return notes.length > 0
    ? [origin(step), notes.map((note) => hint(note))]
    : (origin(step) ?? ABSENT);
}

/**
 * @param {Step} step
 * @param {Task} task
 */
function timeTaken(step, task) {
  const period = periodOf(step, latestMoment(task));
  if (!period) return ABSENT;
  return step.ended || hasEnded(task) ? lengthOf(period) : `${lengthOf(period)} so far`;
}

/** @param {Task} task */
function stepTable(task) {
  const places = placesOf(task.steps);
  return table(
    "Steps",
    [
      { title: "Step", kind: "name", cell: ({ name }) => name },
      { title: "State", cell: stateBadge },
      { title: "Needs", kind: "name", cell: ({ needs }) => needs.join(", ") || ABSENT },
      { title: "Output", kind: "prose", cell: (step) => output(step, task) },
      { title: "Started", cell: ({ started }) => (started ? timestamp(started) : ABSENT) },
      { title: "Duration", kind: "number", cell: (step) => timeTaken(step, task) },
      { title: "Cost", kind: "number", cell: (each) => cost(each, places) },
    ],
    // One batch, since each change would fold a longer list up again.
    { items: task.steps, next: null },
  );
}

export function stepsCard() {
  const bars = livePart(h("div", { class: "stack" }));
  const rows = livePart(h("div"));
  const element = card("Steps", {}, bars.element, rows.element);

  /** @param {Task} task */
  function show(task) {
    const data = [
      location.hash,
      task.state,
      task.steps,
      task.steps.map((step) => timeTaken(step, task)),
    ];
    element.hidden = task.steps.length === 0;
    bars.show(data, () => timeline(task));
    rows.show(data, () => stepTable(task));
  }

  return { element, show };
}
