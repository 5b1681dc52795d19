// When a task and its steps ran.

import { duration, timeSpan } from "../../core/format.js";
import { hasEnded } from "./states.js";

/** @import { Step, Task } from "../../core/types.js" */
/** @typedef {{from: number, to: number}} Period In milliseconds since 1970. */

/**
 * The browser's clock may be behind the gateway's.
 * @param {Task} task
 */
export function latestMoment(task) {
  return Math.max(Date.parse(task.updated), hasEnded(task) ? 0 : Date.now());
}

/**
 * @param {Step} step
 * @param {number} now The end of a step that has none yet.
 * @returns {Period | null}
 */
export function periodOf({ started, ended }, now) {
  if (!started) return null;
  const from = Date.parse(started);
  return { from, to: Math.max(from, ended ? Date.parse(ended) : now) };
}

/** @param {Period} period */
export function lengthOf({ from, to }) {
  return to - from < 60_000 ? duration(to - from) : timeSpan((to - from) / 1000);
}
