// The figures that the Cost page shows, and how each is charted.

import {
  ABSENT,
  compact,
  count,
  duration,
  LOCALE,
  percent,
  roundedUsd,
} from "../../core/format.js";
import { param } from "../../core/view.js";
import { money } from "../../ui/values.js";

/**
 * @import { Figures } from "../../core/types.js"
 * @typedef {object} Metric
 * @property {string} id
 * @property {string} label
 * @property {string} rank What picks the groups that get a colour of their own.
 * @property {boolean} adds Whether the groups add up to the total.
 * @property {(figures: Figures) => number | null} value
 * @property {(value: number) => string} format
 * @property {(value: number) => string} [brief] A shorter form, for the headline.
 * @property {(total: Figures) => import("../../core/dom.js").Child} detail
 * @property {(value: number) => string} formatTick
 */

/**
 * A round number. The limit on digits drops the errors of floats, but keeps a tiny amount.
 * @param {number} value
 * @param {"standard" | "compact"} [notation]
 */
const round = (value, notation) =>
  value.toLocaleString(LOCALE, { notation, maximumSignificantDigits: 6 });

/**
 * @param {string} id
 * @param {string} label
 * @param {Metric["value"]} value
 * @param {Metric["detail"]} detail
 * @returns {Metric}
 */
function counted(id, label, value, detail) {
  return {
    id,
    label,
    value,
    detail,
    rank: id,
    adds: true,
    format: count,
    brief: compact,
    formatTick: (tick) => round(tick, "compact"),
  };
}

/**
 * @param {"p50" | "p95" | "p99"} id
 * @param {string} meaning
 * @returns {Metric}
 */
function latency(id, meaning) {
  return {
    id,
    label: `${id} latency`,
    rank: "requests",
    adds: false,
    value: (figures) => figures[`${id}_ms`],
    format: duration,
    detail: () => meaning,
    formatTick: (tick) => `${round(tick)} ms`,
  };
}

/** @param {Figures} figures */
export const tokensOf = (figures) => figures.input_tokens + figures.output_tokens;

/** @type {Metric[]} */
export const METRICS = [
  {
    id: "cost",
    label: "Spend",
    rank: "cost",
    adds: true,
    value: ({ cost_usd }) => (cost_usd === null ? null : Number(cost_usd)),
    format: roundedUsd,
    detail: ({ cost_usd }) => (cost_usd === null ? "No call had a price" : money(cost_usd)),
    formatTick: (tick) => `$${round(tick)}`,
  },
  counted("tokens", "Tokens", tokensOf, (total) => `${compact(total.output_tokens)} output`),
  counted(
    "requests",
    "Requests",
    ({ requests }) => requests,
    ({ attempts }) => `Admitted, ${compact(attempts)}\u00a0${attempts === 1 ? "call" : "calls"}`,
  ),
  counted(
    "errors",
    "Failed calls",
    ({ errors }) => errors,
    ({ errors, attempts }) => `${percent(errors / attempts)} of calls`,
  ),
  latency("p50", "Median call"),
  latency("p95", "1 in 20 is slower"),
  latency("p99", "1 in 100 is slower"),
];

export const currentMetric = () => METRICS.find(({ id }) => id === param("metric")) ?? METRICS[0];

/**
 * @param {Metric} metric
 * @param {Figures} total
 */
export function headline(metric, total) {
  const value = metric.value(total);
  return value === null ? ABSENT : (metric.brief ?? metric.format)(value);
}
