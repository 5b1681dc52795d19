// Keeps reading what may be wrong. Each check stands alone, so one that fails hides no other.

import { get } from "../../core/api.js";
import { RANGES } from "../../core/range.js";
import { session } from "../../core/session.js";
import { poller } from "../../ui/poller.js";

/** @import { Agent, Budgets, Failures, Overview, TaskList } from "../../core/types.js" */

/**
 * @template Data
 * @typedef {object} Check
 * @property {Data} [data] The last answer.
 * @property {string} [readAt]
 * @property {string} [trouble] Why there is no newer one.
 * @property {boolean} [isPending] Whether the first read is still under way.
 */

/**
 * @typedef {{counts: TaskList["counts"], askingAtWork: number}} TaskCounts
 * @typedef {{from?: string, byTeam: {team?: string, failures: Failures}[]}} RecentFailures
 * @typedef {{
 *   overview: Check<Overview>, agents: Check<Agent[]>, tasks: Check<TaskCounts>,
 *   budgets: Check<Budgets>, failures: Check<RecentFailures>,
 * }} Checks
 */

const REFRESH_MS = 10_000;
const MOST_RUNS_READ = 200;

/** @param {AbortSignal} signal */
async function readTasks(signal) {
  // A run may have an approval open beside a slow step, which its state does not show.
  /** @type {TaskList} */
  const { tasks, counts } = await get("tasks", { state: "working", limit: MOST_RUNS_READ }, signal);
  return { counts, askingAtWork: tasks.filter(({ question }) => question).length };
}

/**
 * A report for a team's role covers one team, so each of its teams is read.
 * @param {AbortSignal} signal
 */
async function readFailures(signal) {
  const { from } = RANGES["1h"].bounds();
  /** @param {string} [team] */
  const read = async (team) => ({ team, failures: await get("failures", { from, team }, signal) });
  return { from, byTeam: await Promise.all((session.teams ?? [undefined]).map(read)) };
}

/**
 * @param {AbortSignal} signal Ends the polling.
 * @param {(checks: Checks) => void} show
 */
export function watchGateway(signal, show) {
  /** @type {Checks} */
  const checks = { overview: {}, agents: {}, tasks: {}, budgets: {}, failures: {} };
  const redraw = () => show(checks);

  /**
   * @template Data
   * @param {Check<Data>} check
   * @param {() => Promise<Data>} read
   */
  function watch(check, read) {
    /** @param {Check<Data>} news */
    function update(news) {
      Object.assign(check, { isPending: false, trouble: undefined }, news);
      redraw();
    }
    check.isPending = true;
    return poller(signal, {
      everyMs: REFRESH_MS,
      read,
      onData: (data) => update({ data, readAt: new Date().toJSON() }),
      onStale: (trouble) => update({ trouble }),
    });
  }

  const pollers = [
    watch(checks.budgets, () => get("budgets", {}, signal)),
    watch(checks.failures, () => readFailures(signal)),
  ];
  if (!session.teams) {
    pollers.push(
      watch(checks.overview, () => get("overview", {}, signal)),
      watch(checks.agents, async () => (await get("agents", {}, signal)).agents),
      watch(checks.tasks, () => readTasks(signal)),
    );
  }
  const refresh = () => Promise.all(pollers.map((each) => each.refresh()));
  refresh();
  return { refresh, redraw };
}
