// The range of time and the time zone that the address asks for.

import { session } from "./session.js";
import { currentView, hrefTo, param } from "./view.js";

/** @import { Query } from "./api.js" */

const MINUTE_MS = 60_000;
const QUARTER_MS = 15 * MINUTE_MS;
const DAY_MS = 24 * 60 * 60_000;

export const currentZone = () => param("zone") ?? session.timezone;

/** Browsers also take abbreviations such as JST, which the gateway's list of zones lacks. */
const ABBREVIATION = /^(?!UTC|UCT|GMT|[CEMW]ET|[EHM]ST|PRC|RO[CK])[a-z]{3}$/i;

export const ZONE_ADVICE = "Give a zone such as Asia/Tokyo, or +05:30.";

/** @param {string} zone */
export function isZone(zone) {
  try {
    return !ABBREVIATION.test(zone) && Boolean(new Intl.DateTimeFormat("en", { timeZone: zone }));
  } catch {
    return false;
  }
}

/** The zone that times are shown in, even while the address names a wrong one. */
export const clockZone = () => (isZone(currentZone()) ? currentZone() : "UTC");

/**
 * A moment on a zone's clocks, as 2026-12-01T09:15.
 * @param {string | number} time
 */
export function localTime(time, timeZone = clockZone()) {
  const format = new Intl.DateTimeFormat("sv", {
    timeZone,
    dateStyle: "short",
    timeStyle: "short",
  });
  return format.format(new Date(time)).replace(" ", "T");
}

/** @type {(time: string | number, zone?: string) => string} */
export const localDay = (time, zone) => localTime(time, zone).slice(0, 10);

/**
 * The moment at which a zone's clocks show `local`.
 * @param {string} local Such as 2026-12-01T09:15.
 */
export function instantOf(local, zone = clockZone()) {
  const wanted = Date.parse(`${local}Z`);
  /** @param {number} guess */
  const improve = (guess) => guess + wanted - Date.parse(`${localTime(guess, zone)}Z`);
  // The first guess may be on the other side of a change of the clocks.
  return new Date(improve(improve(wanted))).toJSON();
}

/** Today in the current zone, as 2026-12-01. */
export const today = () => localDay(Date.now());

/**
 * @param {string} day
 * @param {number} days
 */
export function daysBefore(day, days) {
  return new Date(Date.parse(day) - days * DAY_MS).toISOString().slice(0, 10);
}

/** @param {string} day */
const firstOfMonth = (day) => `${day.slice(0, 8)}01`;

/** @param {number} days */
const lastDays = (days) => ({ from: daysBefore(today(), days - 1), to: today() });

/**
 * The ledger is summed by the quarter of an hour, so the range ends with the current one.
 * @param {number} hours
 */
function lastHours(hours) {
  const end = (Math.floor(Date.now() / QUARTER_MS) + 1) * QUARTER_MS;
  return { from: new Date(end - hours * 4 * QUARTER_MS).toJSON(), to: new Date(end).toJSON() };
}

function lastMonth() {
  const to = daysBefore(firstOfMonth(today()), 1);
  return { from: firstOfMonth(to), to };
}

/** @param {number} minutes */
const lastMinutes = (minutes) => ({ from: new Date(Date.now() - minutes * MINUTE_MS).toJSON() });

/** Only the list of requests takes any moment. The other pages read sums. */
export const takesMinutes = () => currentView().page === "requests";

/** For sums, the times are moved outwards to quarters of an hour. */
function exactTimes() {
  /** @type {(time: string | undefined, round: (quarters: number) => number) => string | undefined} */
  const bound = (time, round) => {
    if (!time || takesMinutes()) return time;
    return new Date(round(Date.parse(time) / QUARTER_MS) * QUARTER_MS).toJSON() ?? time;
  };
  return { from: bound(param("from"), Math.floor), to: bound(param("to"), Math.ceil) };
}

/**
 * @typedef {{from?: string, to?: string}} Bounds Each a day, or a moment.
 * @type {Record<string, {label: string, bounds: () => Bounds, inMinutes?: boolean}>}
 */
export const RANGES = {
  "5m": { label: "Last 5 minutes", bounds: () => lastMinutes(5), inMinutes: true },
  "15m": { label: "Last 15 minutes", bounds: () => lastMinutes(15), inMinutes: true },
  "30m": { label: "Last 30 minutes", bounds: () => lastMinutes(30), inMinutes: true },
  "1h": { label: "Last hour", bounds: () => lastHours(1) },
  "3h": { label: "Last 3 hours", bounds: () => lastHours(3) },
  "24h": { label: "Last 24 hours", bounds: () => lastHours(24) },
  today: { label: "Today", bounds: () => lastDays(1) },
  "7d": { label: "Last 7 days", bounds: () => lastDays(7) },
  "30d": { label: "Last 30 days", bounds: () => lastDays(30) },
  month: { label: "This month", bounds: () => ({ from: firstOfMonth(today()), to: today() }) },
  "last-month": { label: "Last month", bounds: lastMonth },
  all: { label: "All time", bounds: () => ({}) },
  custom: { label: "Custom", bounds: () => ({ from: param("from"), to: param("to") }) },
  exact: { label: "Exact times", bounds: exactTimes },
};

export function currentRange() {
  const range = Object.keys(RANGES).find((id) => id === param("range")) ?? "7d";
  return RANGES[range].inMinutes && !takesMinutes() ? "1h" : range;
}

export const currentBounds = () => RANGES[currentRange()].bounds();

export const FIRST_DAY = "2000-01-01";
export const LAST_DAY = "2099-12-31";
export const DAY_ADVICE = "Give a day from 2000 to 2099, such as 2026-12-01.";

/** @param {string} bound */
export function isBound(bound) {
  const day = bound.slice(0, 10);
  // A day such as February 30 is read as one in March.
  const exists = new Date(day).toJSON()?.startsWith(day) && !Number.isNaN(Date.parse(bound));
  return Boolean(exists) && day >= FIRST_DAY && day <= LAST_DAY;
}

/** The range as the API's parameters. It fails, in plain words, if the address has a wrong one. */
export function rangeQuery() {
  const timezone = currentZone();
  if (!isZone(timezone)) throw new Error(`\`${timezone}\` is not a time zone. ${ZONE_ADVICE}`);
  const bounds = currentBounds();
  const wrong = [bounds.from, bounds.to].find((bound) => bound !== undefined && !isBound(bound));
  if (wrong !== undefined) throw new Error(`The range cannot have \`${wrong}\`. ${DAY_ADVICE}`);
  return { ...bounds, timezone };
}

/**
 * The parameters of a view from one moment to another, or to now.
 * @param {string | undefined} from
 * @param {string | null} [to]
 */
export const between = (from, to = null) => ({ range: "exact", from, to });

/**
 * The parameters of a view of as much of a month as the current range covers.
 * @param {string} month Such as 2026-12.
 */
export function withinMonth(month) {
  const { from, to } = currentBounds();
  const first = `${month}-01`;
  const next = firstOfMonth(daysBefore(first, -31));
  if (!from?.includes(":") && !to?.includes(":")) {
    const last = to?.startsWith(month) ? to : daysBefore(next, 1);
    return { range: "custom", from: from?.startsWith(month) ? from : first, to: last };
  }
  /** @type {(time: string | undefined, day: string) => string} */
  const clipped = (time, day) =>
    time && localDay(time).startsWith(month) ? time : instantOf(`${day}T00:00`);
  return between(clipped(from, first), clipped(to, next));
}

/**
 * A link to the requests behind a sum, in the very range that was summed.
 * @param {Query} params
 */
export function requestsHref(params) {
  const range = currentRange();
  const summed = range === "exact" ? currentBounds() : { range: param("range") && range };
  return hrefTo("requests", { ...summed, ...params });
}
