// An agent's calls: those under way, the last day's, and the last that failed.

import { sentence } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, duration, percent, roundedUsd, words } from "../../core/format.js";
import { facts, notice } from "../../ui/layout.js";
import { costMarks, requestLink, timestamp } from "../../ui/values.js";

/** @import { Agent, Figures } from "../../core/types.js" */

const HEALTHY = 0.9;

/** @param {Figures} figures */
function spend(figures) {
  if (figures.unpriced > 0 && figures.cost_usd === null) return "Unpriced";
  return [roundedUsd(figures.cost_usd ?? 0), h("div", { class: "marks" }, costMarks(figures))];
}

/** @param {string | null} amount Null if a step had no price. */
const runsSpend = (amount) => (amount === null ? "Unknown" : roundedUsd(amount));

/** @param {Agent} agent */
export function activity({ in_flight, queued, success_rate, last_day, last_error, workflow }) {
  const isFailing = success_rate !== null && success_rate < HEALTHY;
  const figures = {
    "In flight": count(in_flight),
    Queued: count(queued),
    Success: h("span", { class: isFailing && "bad toned" }, percent(success_rate)),
    Calls: count(last_day.attempts),
    p95: duration(last_day.p95_ms),
    Spend: workflow ? runsSpend(workflow.last_day_cost_usd) : spend(last_day),
  };
  const error =
    last_error &&
    notice(
      "warn",
      `Last error: ${words(last_error.code)}`,
      sentence(last_error.message),
      requestLink(last_error.request_id, timestamp(last_error.time)),
    );
  return [facts(figures, "figures"), error];
}
