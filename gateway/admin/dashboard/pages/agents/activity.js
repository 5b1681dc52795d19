// An agent's calls: those under way, the last day's, and the last that failed.

import { sentence } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, duration, percent, roundedUsd, words } from "../../core/format.js";
import { between } from "../../core/range.js";
import { hrefTo } from "../../core/view.js";
import { facts, hint, notice } from "../../ui/layout.js";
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

/**
 * Rounding must not hide the last failures.
 * @param {number | null} rate
 */
const success = (rate) => percent(rate !== null && rate < 1 ? Math.min(rate, 0.999) : rate);

/**
 * How its requests ended for their callers, each count with a link to them.
 * @param {Agent} agent
 */
function endings({ name: agent, since, requests }) {
  if (!requests) return hint("The store does not answer, so the last day's figures are missing.");
  /** @type {(amount: number, ending: string, status: string) => import("../../core/dom.js").Child} */
  const link = (amount, ending, status) =>
    amount > 0 &&
    h(
      "a",
      { class: "pair", href: hrefTo("requests", { ...between(since), agent, status }) },
      `${count(amount)} ${ending}`,
    );
  return hint(
    link(requests.served, "served", "served"),
    link(requests.failed, "failed", "failed"),
    link(requests.handed_over, "handed to a fallback", "handed_over"),
    link(requests.refused, "refused", "refused"),
  );
}

/** @param {Agent} agent */
export function activity(agent) {
  const { in_flight, queued, success_rate, last_day, last_error, workflow } = agent;
  const isFailing = success_rate !== null && success_rate < HEALTHY;
  const figures = {
    "In flight": count(in_flight),
    Queued: count(queued),
    ...(last_day && {
      Success: h("span", { class: isFailing && "bad toned" }, success(success_rate)),
      Calls: count(last_day.attempts),
      p95: duration(last_day.p95_ms),
      Spend: workflow ? runsSpend(workflow.last_day_cost_usd) : spend(last_day),
    }),
  };
  const error =
    last_error &&
    notice(
      "warn",
      `Last error: ${words(last_error.code)}`,
      sentence(last_error.message),
      requestLink(last_error.request_id, timestamp(last_error.time)),
    );
  return [facts(figures, "figures"), endings(agent), error];
}
