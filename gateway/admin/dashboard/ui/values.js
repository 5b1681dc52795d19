// Single values as elements: badges, money, times and meters.

import { h } from "../core/dom.js";
import { ABSENT, count, exactUsd, fromNow, percent, wallClock } from "../core/format.js";
import { currentZone } from "../core/range.js";
import { hrefTo } from "../core/view.js";

/** @import { Tone } from "./layout.js" */

/**
 * @param {string} text
 * @param {Tone} [tone]
 * @param {string} [title]
 */
export function badge(text, tone = "neutral", title) {
  return h("span", { class: `badge ${tone}`, title }, text);
}

/**
 * A badge that follows a name or an amount.
 * @type {typeof badge}
 */
export function tag(text, tone, title) {
  const element = badge(text, tone, title);
  element.classList.add("after");
  return element;
}

/**
 * An exact amount, with the fractions of a cent set lighter.
 * @param {string | null} amount
 * @param {number} [places] The decimal places to leave room for, so that a column lines up.
 */
export function money(amount, places = 0) {
  if (amount === null) return ABSENT;
  const [dollars, decimals] = exactUsd(amount).split(".");
  const style = { "--spare-places": Math.max(0, places - decimals.length) };
  const fine = h("span", { class: "muted" }, decimals.slice(2));
  return h("span", { class: "money", style }, `${dollars}.${decimals.slice(0, 2)}`, fine);
}

/**
 * The most decimal places that any of these costs has.
 * @param {{cost_usd: string | null}[]} rows
 */
export function placesOf(rows) {
  return rows.reduce((most, row) => Math.max(most, row.cost_usd?.split(".")[1]?.length ?? 0), 0);
}

/**
 * Marks a cost that is not wholly known. A number says for how many calls.
 * @param {{estimated: number | boolean, unpriced: number | boolean}} usage
 */
export function costMarks({ estimated, unpriced }) {
  /** @type {(calls: number | boolean, word: string, meaning: string) => HTMLElement | null} */
  const mark = (calls, word, meaning) =>
    calls ? tag(calls === true ? word : `${calls} ${word}`, "warn", meaning) : null;
  return [
    mark(estimated, "estimated", "The agent reported no usage, so Usher counted the tokens"),
    mark(unpriced, "unpriced", "The agent has no price, so the cost leaves it out"),
  ];
}

/** @param {string} time */
export function timestamp(time) {
  return h("time", { datetime: time, title: currentZone() }, wallClock(time));
}

/** @param {string} time */
export function relativeTime(time) {
  const title = `${wallClock(time)} (${currentZone()})`;
  return h("time", { datetime: time, title }, fromNow(time));
}

/**
 * A share as a bar and a figure.
 * @param {number} share
 * @param {object} [options]
 * @param {string} [options.label] The figure, if it is not a percentage.
 * @param {Tone} [options.tone]
 * @param {number} [options.pending] A further share, drawn lighter.
 */
export function meter(share, { label = percent(share), tone = "neutral", pending = 0 } = {}) {
  const parts = [share, pending].map((part) =>
    h("span", { style: { width: `${Math.min(1, Math.max(0, part || 0)) * 100}%` } }),
  );
  return h("span", { class: "gauge" }, h("span", { class: `meter ${tone}` }, parts), label);
}

/**
 * @param {string} id
 * @param {import("../core/dom.js").Child} label
 */
export const requestLink = (id, label) => h("a", { href: hrefTo("request", { id }) }, label);

/** @type {typeof requestLink} */
export const taskLink = (id, label) => h("a", { href: hrefTo("task", { id }) }, label);

/**
 * A count that leads to what it counts, unless that is nothing.
 * @param {number} amount
 * @param {string} href
 */
export const countLink = (amount, href) => (amount > 0 ? h("a", { href }, count(amount)) : "0");

/** @param {string} version A policy's hash. */
export const versionLink = (version) =>
  h("a", { href: hrefTo("policy", { version }) }, h("code", {}, version));

/** @type {Record<string, [string, import("./layout.js").Tone]>} */
const GUARD_ACTIONS = {
  redact: ["Redacted", "active"],
  block: ["Blocked", "bad"],
  flag: ["Flagged", "warn"],
};

/** @param {string} action */
export const actionBadge = (action) => badge(...GUARD_ACTIONS[action]);
