// Reads a key's expiry as the gateway will, so that it can be shown before the key is made.

import { daysBefore, instantOf } from "./range.js";
import { session } from "./session.js";

/** @type {[name: string, spellings: RegExp, seconds: number][]} */
const UNITS = [
  ["second", /^(s|secs?|seconds?)$/, 1],
  ["minute", /^(m|mins?|minutes?)$/, 60],
  ["hour", /^(h|hrs?|hours?)$/, 3600],
  ["day", /^(d|days?)$/, 86_400],
  ["week", /^(w|wks?|weeks?)$/, 604_800],
  ["month", /^(M|months?)$/, 2_630_016],
  ["year", /^(y|yrs?|years?)$/, 31_557_600],
];

const TERM = /(\d+(?:\.\d+)?)\s*([a-zA-Z]+)\s*/g;

/**
 * @param {string} text Such as `90d` or `1h 30m`.
 * @returns {{amount: number, unit: string, seconds: number}[] | null}
 */
export function termsOf(text) {
  if (text === "" || text.replace(TERM, "") !== "") return null;
  const terms = [];
  for (const [, digits, spelling] of text.matchAll(TERM)) {
    const unit = UNITS.find(([, spellings]) => spellings.test(spelling));
    if (!unit) return null;
    terms.push({ amount: Number(digits), unit: unit[0], seconds: Number(digits) * unit[2] });
  }
  return terms;
}

/**
 * A day lasts to its end, in the policy's zone.
 * @param {string} text A length, a day or a time.
 * @returns {string | null}
 */
export function expiryOf(text) {
  const seconds = termsOf(text)?.reduce((sum, term) => sum + term.seconds, 0);
  if (seconds !== undefined) return new Date(Date.now() + seconds * 1000).toJSON();
  if (/^\d{4}-\d\d-\d\d[T ].*(Z|[+-]\d\d:\d\d)$/i.test(text)) return new Date(text).toJSON();
  const isDay = /^[1-8]\d{3}-\d\d-\d\d$/.test(text) && new Date(text).toJSON()?.startsWith(text);
  return isDay ? instantOf(`${daysBefore(text, -1)}T00:00`, session.timezone) : null;
}
