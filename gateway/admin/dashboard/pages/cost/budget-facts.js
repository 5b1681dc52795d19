// What is said of one budget, in its table and among what needs attention.

import { count, roundedUsd } from "../../core/format.js";
import { between, localDay } from "../../core/range.js";
import { hrefTo } from "../../core/view.js";

/** @import { Agent, Budget, Budgets } from "../../core/types.js" */

/**
 * @typedef {object} Spenders
 * @property {Record<string, string | null>} filters Those that select what it was spent on.
 * @property {string} by What tells who spent it.
 * @typedef {Budget & Spenders} LinkedBudget
 */

export const NEARLY_SPENT = 0.8;

/** @type {Record<string, string | undefined>} */
export const NAMELESS = { gateway: "Whole gateway", judge: "The judge" };

/** @param {Budget} budget */
export const isSpent = ({ spent, limit }) => Number(spent) >= Number(limit);

/** @type {(budget: Budget, amount: string) => string} */
export const inUnit = ({ unit }, amount) =>
  unit === "tokens" ? `${count(Number(amount))} tokens` : roundedUsd(amount);

/** @param {Budget} budget */
export const periodOf = ({ per }) => (per === "lifetime" ? " in all" : ` / ${per}`);

/**
 * @param {Budget} budget
 * @param {Agent[]} agents
 * @returns {Spenders}
 */
function spendersOf({ scope, name }, agents) {
  if (scope === "gateway") return { filters: {}, by: "caller" };
  if (scope === "judge") return { filters: { stage: "judge" }, by: "agent,caller" };
  // A workflow's steps are charged to their own agents, under a stage that names it.
  if (scope === "agent" && agents.some((agent) => agent.name === name && agent.workflow)) {
    return { filters: { stage: `workflow/${name}` }, by: "caller" };
  }
  return { filters: { [scope]: name }, by: scope === "caller" ? "user" : "caller" };
}

/** @type {(one: Budget, other: Budget) => number} */
const worstFirst = (one, other) =>
  Number(other.refusing) - Number(one.refusing) || other.share - one.share;

/**
 * Each list of budgets, with those that refuse first, and then the fullest.
 * @param {Budgets} answer
 * @param {Agent[]} [agents]
 */
export function linkBudgets({ budgets, per_user }, agents = []) {
  return {
    shared: budgets
      .map((budget) => ({ ...budget, ...spendersOf(budget, agents) }))
      .sort(worstFirst),
    perUser: per_user.map(({ top, ...group }) => ({
      ...group,
      top: top
        .map((budget) => ({
          ...budget,
          filters: { caller: group.caller, user: budget.user },
          by: "agent",
        }))
        .sort(worstFirst),
    })),
  };
}

/**
 * The parameters of a view of its current window, in its own zone.
 * @param {Budget} budget
 */
function windowOf({ per, starts, resets, timezone: zone }) {
  if (!starts || !resets) return { range: "all", from: null, to: null };
  if (per === "hour" || !zone) return { ...between(starts, resets), ...(zone && { zone }) };
  const to = localDay(Date.parse(resets) - 1, zone);
  return { range: "custom", from: localDay(starts, zone), to, zone };
}

/** @param {LinkedBudget} budget */
export function spendersHref(budget) {
  const metric = budget.unit === "tokens" ? "tokens" : null;
  return hrefTo("cost", { ...windowOf(budget), ...budget.filters, by: budget.by, metric });
}

/** @param {LinkedBudget} budget */
export function refusalsHref(budget) {
  // A request that was refused took no step, so it has its workflow as its agent.
  const filters = budget.scope === "agent" ? { agent: budget.name } : budget.filters;
  return hrefTo("requests", { ...windowOf(budget), ...filters, status: "budget_exceeded" });
}
