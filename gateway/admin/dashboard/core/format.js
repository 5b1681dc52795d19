// Numbers and times as text.

import { clockZone } from "./range.js";

export const LOCALE = "en-US";
export const ABSENT = "–";

/** @param {number} value */
export const count = (value) => value.toLocaleString(LOCALE);

/** @param {number} value */
export function compact(value) {
  if (value < 100_000) return count(value);
  return value.toLocaleString(LOCALE, { notation: "compact", maximumSignificantDigits: 3 });
}

/**
 * @param {number} value
 * @param {string} one
 * @param {string} [many]
 */
export function plural(value, one, many = `${one}s`) {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/** @param {number | null} share */
export function percent(share) {
  if (share === null || !Number.isFinite(share)) return ABSENT;
  return share.toLocaleString(LOCALE, { style: "percent", minimumFractionDigits: 1 });
}

/** @param {number | null} value */
export const score = (value) => value?.toFixed(2) ?? ABSENT;

/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return ABSENT;
  const [value, unit] = ms < 1000 ? [ms, "ms"] : [ms / 1000, "s"];
  return `${value.toLocaleString(LOCALE, { maximumSignificantDigits: 3 })} ${unit}`;
}

/**
 * Dollars to read at a glance: to the cent, or to three digits when under a dollar.
 * @param {string | number} amount
 */
export function roundedUsd(amount) {
  const value = Number(amount);
  if (value !== 0 && Math.abs(value) < 1) return exactUsd(Number(value.toPrecision(3)).toFixed(9));
  return value.toLocaleString(LOCALE, { style: "currency", currency: "USD" });
}

/**
 * Dollars with every digit. The decimal is handled as text, since a float would lose some.
 * @param {string} amount
 */
export function exactUsd(amount) {
  const [whole, fraction = ""] = amount.replace("-", "").split(".");
  const decimals = fraction.replace(/0+$/, "").padEnd(2, "0");
  return `${amount.startsWith("-") ? "−" : ""}$${BigInt(whole).toLocaleString(LOCALE)}.${decimals}`;
}

/**
 * A moment on the clocks of the current zone.
 * @param {string} time
 */
export function wallClock(time) {
  const date = new Date(time);
  return date.toLocaleString(LOCALE, {
    timeZone: clockZone(),
    year: date.getFullYear() === new Date().getFullYear() ? undefined : "numeric",
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
  });
}

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNIT_SECONDS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

/** @type {(seconds: number) => [Intl.RelativeTimeFormatUnit, number]} */
const unitFor = (seconds) =>
  UNIT_SECONDS.find(([, each]) => Math.abs(seconds) >= each) ?? ["second", 1];

/**
 * A length of time in its largest unit, such as "1.5 minutes".
 * @param {number} seconds
 */
export function timeSpan(seconds) {
  const [unit, size] = unitFor(seconds);
  return plural(Number((seconds / size).toFixed(1)), unit);
}

/** @param {string} time */
export function fromNow(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [unit, size] = unitFor(seconds);
  return new Intl.RelativeTimeFormat(LOCALE).format(Math.round(seconds / size), unit);
}

/**
 * An identifier such as `no_route` as words.
 * @param {string} id
 */
export function words(id) {
  return id === "ok" ? "OK" : id.charAt(0).toUpperCase() + id.slice(1).replaceAll("_", " ");
}
