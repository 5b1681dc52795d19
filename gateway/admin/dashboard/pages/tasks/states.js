// The states of tasks, steps and calls, in words and shapes, so that none rests on colour.

import { words } from "../../core/format.js";
import { badge, tag } from "../../ui/values.js";

/** @import { Tone } from "../../ui/layout.js" */

/** @type {Record<string, {label?: string, shape: string, tone: Tone} | undefined>} */
const LOOKS = {
  pending: { label: "Not started", shape: "○", tone: "neutral" },
  queued: { shape: "○", tone: "neutral" },
  waiting: { label: "Waits for its lock", shape: "○", tone: "neutral" },
  working: { shape: "●", tone: "active" },
  input_required: { label: "Needs input", shape: "?", tone: "warn" },
  needs_decision: { label: "Needs a decision", shape: "!", tone: "warn" },
  completed: { shape: "✓", tone: "good" },
  failed: { shape: "✕", tone: "bad" },
  canceled: { label: "Cancelled", shape: "–", tone: "neutral" },
  rejected: { shape: "✕", tone: "neutral" },
};

/** @param {string} state */
export const stateName = (state) => LOOKS[state]?.label ?? words(state);

/** @param {string} state */
export const stateTone = (state) => LOOKS[state]?.tone ?? "neutral";

/** @param {{state: string}} subject */
export function stateBadge({ state }) {
  const element = badge(stateName(state), stateTone(state));
  element.dataset.shape = LOOKS[state]?.shape ?? "○";
  return element;
}

/** @param {{state: string}} subject */
export const waitsForPerson = ({ state }) => ["input_required", "needs_decision"].includes(state);

/** @param {{state: string}} subject */
export const hasEnded = ({ state }) =>
  ["completed", "failed", "canceled", "rejected"].includes(state);

/**
 * A run that is still working has a question if an approval is open beside a slow step.
 * @param {import("../../core/types.js").Task} task
 */
export const openQuestion = (task) => (hasEnded(task) ? null : task.question);

/** @param {{may_have_run: boolean}} subject */
export const mayHaveRunTag = ({ may_have_run }) =>
  may_have_run &&
  tag("may have run", "warn", "The agent may have acted on a call that gave no answer");
