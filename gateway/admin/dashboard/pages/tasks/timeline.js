// A bar for each step of a run, on one axis of time, to show which ran at once.

import { h } from "../../core/dom.js";
import { hint } from "../../ui/layout.js";
import { stateName, stateTone, waitsForPerson } from "./states.js";
import { latestMoment, lengthOf, periodOf } from "./timing.js";

/** @import { Task } from "../../core/types.js" */
/** @import { Period } from "./timing.js" */

/** The most room that one wait gets, against all the time in which agents worked. */
const WAIT_SHARE = 0.25;

/**
 * Places each start and end from 0 to 1. A day's wait for a person would leave no room for seconds
 * of work, so time in which no agent worked is shortened.
 * @param {Period[]} periods
 * @param {Period[]} work
 */
function axis(periods, work) {
  const ends = [...periods, ...work].flatMap(({ from, to }) => [from, to]);
  const moments = [...new Set(ends)].sort((one, other) => one - other);
  const stretches = moments.slice(1).map((to, index) => {
    const from = moments[index];
    return { to, ms: to - from, isWork: work.some((each) => each.from < to && each.to > from) };
  });
  const worked = stretches.reduce((sum, { ms, isWork }) => sum + (isWork ? ms : 0), 0);
  const offsets = new Map([[moments[0], 0]]);
  let length = 0;
  for (const { to, ms, isWork } of stretches) {
    length += isWork || worked === 0 ? ms : Math.min(ms, worked * WAIT_SHARE);
    offsets.set(to, length);
  }
  return {
    place: (/** @type {number} */ moment) => (offsets.get(moment) ?? 0) / (length || 1),
    isShortened: length < moments[moments.length - 1] - moments[0],
  };
}

/** @param {Task} task */
export function timeline(task) {
  const now = latestMoment(task);
  const lanes = task.steps.flatMap((step) => {
    const period = periodOf(step, now);
    return period ? [{ step, period }] : [];
  });
  if (lanes.length === 0) return null;

  const work = task.steps.flatMap((step) => {
    const end = waitsForPerson(step) ? Date.parse(task.updated) : now;
    return (step.calls.length > 0 && periodOf(step, end)) || [];
  });
  const periods = lanes.map(({ period }) => period);
  const { place, isShortened } = axis(periods, work);

  /** @param {(typeof lanes)[number]} lane */
  function item({ step, period }) {
    const beside = lanes
      .filter((other) => other.step !== step)
      .filter((other) => other.period.from < period.to && other.period.to > period.from)
      .map((other) => other.step.name);
    const company = beside.length > 0 ? `, at the same time as ${beside.join(", ")}` : "";
    const meaning = `${stateName(step.state)}, ${lengthOf(period)}${company}`;
    const bar = h("span", {
      class: `bar ${stateTone(step.state)}`,
      style: { "--from": place(period.from), "--to": place(period.to) },
      role: "img",
      title: meaning,
    });
    const name = h("span", { title: step.name }, step.name);
    return h("li", {}, name, h("span", { class: "track" }, bar));
  }

  return [
    h("ol", { class: "timeline", "aria-label": "Timeline" }, lanes.map(item)),
    isShortened && hint("Time in which no agent was working is drawn shorter."),
  ];
}
