// What a task, a step or a call has cost.

import { badge, costMarks, money, tag } from "../../ui/values.js";

/**
 * @param {{cost_usd: string | null, unpriced: boolean}} subject
 * @param {number} [places] The decimal places to leave room for, so that a column lines up.
 */
export function cost({ cost_usd, unpriced }, places) {
  if (!unpriced) return money(cost_usd, places);
  return badge("Unknown", "warn", "An agent that was called has no price");
}

/** @param {import("../../core/types.js").Task} task */
export function taskCostMarks({ estimated, corrected }) {
  const correction = corrected && tag("corrected", "neutral", "A charge was corrected afterwards");
  return [costMarks({ estimated, unpriced: false }), correction];
}
