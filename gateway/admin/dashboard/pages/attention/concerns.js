// Turns what the checks have read into what an operator should look at.

import { sentence } from "../../core/api.js";
import { count, fromNow, percent, plural, wallClock } from "../../core/format.js";
import { between } from "../../core/range.js";
import { hrefTo } from "../../core/view.js";
import { isUnwell } from "../agents/health.js";
import {
  inUnit,
  linkBudgets,
  NAMELESS,
  NEARLY_SPENT,
  periodOf,
  refusalsHref,
  spendersHref,
} from "../cost/budget-facts.js";

/** @import { Agent, Overview } from "../../core/types.js" */
/** @import { LinkedBudget } from "../cost/budget-facts.js" */
/** @import { Checks, RecentFailures, TaskCounts } from "./checks.js" */

/** @typedef {{tone: "bad" | "warn", title: string, detail?: string, href?: string}} Concern */

const DAY_MS = 24 * 60 * 60_000;

/** @type {(tone: Concern["tone"], title: string, detail?: string, href?: string) => Concern} */
const concern = (tone, title, detail, href) => ({ tone, title, detail, href });

/** @param {Overview} overview */
function ofGateway({ is_store_up, is_redis_up, is_policy_refused, dead_replicas: dead }) {
  return [
    !is_store_up &&
      concern(
        "bad",
        "The store is not answering",
        "Reports and tasks cannot be read, and calls that need the store are refused.",
      ),
    is_redis_up === false &&
      concern(
        "bad",
        "Redis is not answering",
        "The replicas cannot share their limits through it.",
      ),
    is_policy_refused &&
      concern(
        "warn",
        "An edit of the policy file was refused",
        "The policy before it is still in force.",
        hrefTo("policy"),
      ),
    dead > 0 &&
      concern(
        "warn",
        `${plural(dead, "replica is", "replicas are")} dead`,
        "`usher replicas` names each.",
      ),
  ];
}

/** @param {Overview} overview */
function ofRouting({ is_indexing, unrouted }) {
  if (is_indexing) {
    const detail = "Until that is done, only names and rules route.";
    return concern("warn", "The triggers are still being embedded", detail);
  }
  if (!unrouted?.is_rising) return null;
  const { since, recent, earlier } = unrouted;
  const usual =
    earlier.requests > 0
      ? `, against ${percent(earlier.unrouted / earlier.requests)} in the week before`
      : "";
  const detail = `${count(recent.unrouted)} of ${count(recent.requests)} fitted no skill since ${wallClock(since)}${usual}.`;
  return concern("warn", "Unrouted requests are rising", detail, hrefTo("routing", between(since)));
}

/** @param {Agent} agent */
function ofAgent(agent) {
  const { name, health, endpoints } = agent;
  const unwell = endpoints.filter(isUnwell);
  if (unwell.length === 0) return null;
  const problem = unwell.find((endpoint) => endpoint.problem)?.problem;
  const detail = problem ? sentence(`it ${problem}`) : undefined;
  const href = hrefTo("agents", { show: name });
  if (!isUnwell(agent)) {
    return concern(
      "warn",
      `Agent ${name} has ${plural(unwell.length, "endpoint")} in trouble`,
      detail,
      href,
    );
  }
  const isDown = health === "out" || health === "unsupported";
  return concern(
    isDown ? "bad" : "warn",
    `Agent ${name} is ${health === "out" ? "down" : health}`,
    detail,
    href,
  );
}

/** @param {RecentFailures} recent */
function ofFailures({ from, byTeam }) {
  return byTeam.map(({ team, failures: { rows, total } }) => {
    if (total.failed === 0) return null;
    const worst = rows
      .filter(({ failed }) => failed > 0)
      .sort((one, other) => other.failed - one.failed);
    const places = worst
      .slice(0, 3)
      .map(({ agent, failed }) => `${count(failed)} ${agent ? `for ${agent}` : "before routing"}`);
    const title = `${plural(total.failed, "request")}${team ? ` of ${team}` : ""} failed in the last hour`;
    const href = hrefTo("requests", { ...between(from), team, status: "failed" });
    return concern("warn", title, `${places.join(", ")}.`, href);
  });
}

/** @param {LinkedBudget} budget */
function ofBudget(budget) {
  const { scope, name, refusing, refused, last_needed: needed, share, runs_out, resets } = budget;
  const subject = `The budget of ${NAMELESS[scope] ? `the ${scope}` : `${scope} ${name}`}`;
  const left = `${inUnit(budget, budget.left)} left of ${inUnit(budget, budget.limit)}${periodOf(budget)}`;
  const reset = resets ? ` It resets ${fromNow(resets)}.` : "";
  if (refusing && refused > 0 && needed) {
    const detail = `${count(refused)} refused. The last needed ${inUnit(budget, needed)}, with ${left}.${reset}`;
    return concern("bad", `${subject} is refusing calls`, detail, refusalsHref(budget));
  }
  const href = spendersHref(budget);
  if (refusing)
    return concern("bad", `${subject} is used up`, `It will refuse every call.${reset}`, href);
  const endsSoon = runs_out && Date.parse(runs_out) - Date.now() < DAY_MS;
  if (share < NEARLY_SPENT && !endsSoon) return null;
  const standing = share < NEARLY_SPENT ? "is being spent fast" : `is ${percent(share)} spent`;
  const end = runs_out ? ` At this pace it runs out ${fromNow(runs_out)}.` : reset;
  return concern("warn", `${subject} ${standing}`, `It has ${left}.${end}`, href);
}

/** @param {ReturnType<typeof linkBudgets>["perUser"][number]} group */
function ofEndUsers({ caller, budget, near_limit, top }) {
  const refusing = top.filter((each) => each.refusing).length;
  const amount = Math.max(near_limit, refusing);
  if (amount === 0) return null;
  const title = `${plural(amount, "end user")} of ${caller} ${amount === 1 ? "is" : "are"} at or near their budget`;
  const detail = `Each has ${budget}.${refusing > 0 ? ` It is refusing calls for at least ${refusing}.` : ""}`;
  return concern(
    "warn",
    title,
    detail,
    spendersHref({ ...top[0], filters: { caller }, by: "user" }),
  );
}

/** @param {TaskCounts} tasks */
function ofTasks({ counts, askingAtWork }) {
  /** @type {(amount: number, state: string, one: string, many: string) => Concern | false} */
  const waiting = (amount, state, one, many) =>
    amount > 0 && concern("warn", plural(amount, one, many), undefined, hrefTo("tasks", { state }));
  return [
    waiting(
      counts.input_required,
      "input_required",
      "task waits for approval or an answer",
      "tasks wait for approval or an answer",
    ),
    waiting(
      askingAtWork,
      "working",
      "run that is still working waits for approval",
      "runs that are still working wait for approval",
    ),
    waiting(
      counts.needs_decision,
      "needs_decision",
      "task waits for a decision",
      "tasks wait for a decision",
    ),
    waiting(counts.failed, "failed", "task has failed", "tasks have failed"),
  ];
}

/**
 * What could not be read must not pass for well.
 * @param {Checks} checks
 */
function ofChecks(checks) {
  const failed = Object.entries(checks).filter(([, { trouble }]) => trouble);
  if (failed.length === 0) return null;
  const names = failed.map(([name]) => (name === "overview" ? "the gateway" : name));
  const times = failed.flatMap(([, { readAt }]) => readAt ?? []).sort();
  const age = times.length > 0 ? ` What is shown of them is from ${wallClock(times[0])}.` : "";
  const title = `Stale: ${new Intl.ListFormat("en-GB").format(names)} could not be checked`;
  return concern("bad", title, `${failed[0][1].trouble}${age}`);
}

/**
 * Those that stop calls come first.
 * @param {Checks} checks
 */
export function concernsOf(checks) {
  const { overview, agents, failures, tasks } = checks;
  const budgets = checks.budgets.data && linkBudgets(checks.budgets.data, agents.data);
  const all = [
    overview.data && ofGateway(overview.data),
    ofChecks(checks),
    agents.data?.map(ofAgent),
    failures.data && ofFailures(failures.data),
    budgets?.shared.map(ofBudget),
    tasks.data && ofTasks(tasks.data),
    overview.data && ofRouting(overview.data),
    budgets?.perUser.map(ofEndUsers),
  ];
  const found = all.flat().flatMap((each) => each || []);
  return found.sort((one, other) => Number(other.tone === "bad") - Number(one.tone === "bad"));
}
