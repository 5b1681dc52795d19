// The steps of a chart as text, and which of them get a label on the axis.

import { LOCALE } from "../../core/format.js";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const A_MONDAY = Date.UTC(1970, 0, 5);

/**
 * A time carries the report's offset, so its clock is read as UTC and shown as UTC.
 * @param {string} time
 */
const clockOf = (time) => new Date(`${time.slice(0, "2026-12-01T09:00".length)}Z`);

/** @type {(options: Intl.DateTimeFormatOptions) => (date: Date) => string} */
const formatter = (options) =>
  new Intl.DateTimeFormat(LOCALE, { ...options, timeZone: "UTC" }).format;

const hour = formatter({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const day = formatter({ month: "short", day: "numeric" });
const year = formatter({ year: "numeric" });

/** @type {(ms: number) => (date: Date) => number} */
const countOf = (ms) => (date) => Math.floor((date.getTime() - A_MONDAY) / ms);

/**
 * @typedef {object} Step
 * @property {(date: Date) => number} count Steps since a round moment.
 * @property {number[]} strides The round numbers of steps from one label to the next.
 * @property {(date: Date) => string} label
 * @property {(date: Date) => string} context Goes under a label, when it changes.
 * @property {(date: Date) => string} title
 */

/** @type {Pick<Step, "label" | "context" | "title">} */
const WITHIN_A_DAY = { label: hour, context: day, title: (date) => `${day(date)}, ${hour(date)}` };

/** @type {Record<string, Step>} */
const STEPS = {
  quarter: { ...WITHIN_A_DAY, count: countOf(HOUR_MS / 4), strides: [1, 2, 4, 8, 12, 24, 48] },
  hour: { ...WITHIN_A_DAY, count: countOf(HOUR_MS), strides: [1, 2, 3, 6, 12, 24, 48] },
  day: {
    count: countOf(DAY_MS),
    strides: [1, 2, 7, 14, 28, 56],
    label: day,
    context: year,
    title: formatter({ weekday: "short", month: "short", day: "numeric" }),
  },
  week: {
    count: countOf(7 * DAY_MS),
    strides: [1, 2, 4, 8, 13, 26, 52],
    label: day,
    context: year,
    title: (date) => `Week of ${day(date)}`,
  },
  month: {
    count: (date) => date.getUTCFullYear() * 12 + date.getUTCMonth(),
    strides: [1, 2, 3, 6, 12, 24, 60],
    label: formatter({ month: "short" }),
    context: year,
    title: formatter({ month: "long", year: "numeric" }),
  },
};

/** @type {(time: string, step: string) => string} */
export const timeTitle = (time, step) => STEPS[step].title(clockOf(time));

/**
 * Labels for round times such as midnights and Mondays.
 * @param {string[]} times
 * @param {string} step
 * @param {number} leastApart In steps.
 */
export function timeTicks(times, step, leastApart) {
  const { count, strides, label, context } = STEPS[step];
  const stride = strides.find((each) => each >= leastApart) ?? Math.ceil(leastApart);
  const all = times.map((time, index) => ({ index, date: clockOf(time) }));
  const round = all
    .filter(({ date }) => count(date) % stride === 0)
    // A change of the clocks can bring two round times closer together.
    .filter(({ index }, at, others) => at === 0 || index - others[at - 1].index >= leastApart);
  return (round.length > 0 ? round : all.slice(0, 1)).map(({ index, date }, at, ticks) => {
    const isNew = at === 0 || context(date) !== context(ticks[at - 1].date);
    return { index, label: label(date), context: isNew ? context(date) : null };
  });
}
