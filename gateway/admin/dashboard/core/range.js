// The range of time and the time zone that the address asks for.

import { session } from "./session.js";
import { param } from "./view.js";

const QUARTER_MS = 15 * 60_000;
const DAY_MS = 24 * 60 * 60_000;

export const currentZone = () => param("zone") ?? session.timezone;

/** @param {string} zone */
export function isZone(zone) {
  try {
    return Boolean(new Intl.DateTimeFormat("en", { timeZone: zone }));
  } catch {
    return false;
  }
}

/** Today in the current zone, as 2026-12-01. */
export function today() {
  return new Intl.DateTimeFormat("sv", { timeZone: currentZone() }).format();
}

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

/** @type {Record<string, {label: string, bounds: () => {from?: string, to?: string}}>} */
export const RANGES = {
  "3h": { label: "Last 3 hours", bounds: () => lastHours(3) },
  "24h": { label: "Last 24 hours", bounds: () => lastHours(24) },
  today: { label: "Today", bounds: () => lastDays(1) },
  "7d": { label: "Last 7 days", bounds: () => lastDays(7) },
  "30d": { label: "Last 30 days", bounds: () => lastDays(30) },
  month: { label: "This month", bounds: () => ({ from: firstOfMonth(today()), to: today() }) },
  "last-month": { label: "Last month", bounds: lastMonth },
  all: { label: "All time", bounds: () => ({}) },
  custom: { label: "Custom", bounds: () => ({ from: param("from"), to: param("to") }) },
};

export const currentRange = () => Object.keys(RANGES).find((id) => id === param("range")) ?? "7d";

/** The range as the API's parameters. */
export const rangeQuery = () => ({ ...RANGES[currentRange()].bounds(), timezone: currentZone() });
