// The headline figures, and the chart of the chosen one over time.

import { DIMENSION_IDS, DIMENSIONS, groupName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { currentZone } from "../../core/range.js";
import { hrefWith } from "../../core/view.js";
import { timeChart } from "../../ui/chart.js";
import { card } from "../../ui/layout.js";
import { currentMetric, headline, METRICS } from "./metrics.js";

/** @import { Dimension, Figures, Series } from "../../core/types.js" */

/** Less than the ledger can count, so a smaller remainder is an error of floats. */
const NEGLIGIBLE = 5e-10;

/** @param {Figures} total */
export function headlines(total) {
  const tiles = METRICS.map((metric) =>
    h(
      "a",
      { href: hrefWith({ metric: metric.id }), "aria-current": `${metric === currentMetric()}` },
      h("span", { class: "hint" }, metric.label),
      h("strong", {}, headline(metric, total)),
      h("span", { class: "hint" }, metric.detail(total)),
    ),
  );
  return h("nav", { class: "tiles", "aria-label": "Figure to chart" }, tiles);
}

/**
 * @param {Series} series
 * @param {Dimension} by
 * @returns {import("../../ui/chart.js").Line[]}
 */
function linesOf({ groups, total }, by) {
  const { value, adds } = currentMetric();
  const lines = groups.map((group) => ({
    name: groupName(group, by),
    // A gap, unlike a zero, stays out of the tooltip.
    values: group.points.map((point) => value(point) || null),
  }));
  if (!adds) return [...lines, { name: "All", values: total.map(value), isRest: true }];

  const rest = total.map((figures, step) => {
    const named = lines.reduce((sum, { values }) => sum + (values[step] ?? 0), 0);
    const remainder = (value(figures) ?? 0) - named;
    return remainder > NEGLIGIBLE ? remainder : null;
  });
  return rest.some(Boolean) ? [...lines, { name: "Others", values: rest, isRest: true }] : lines;
}

/** @param {Dimension} by */
function splitPicker(by) {
  const links = DIMENSION_IDS.map((id) =>
    h("a", { href: hrefWith({ by: id }), "aria-current": `${id === by}` }, DIMENSIONS[id]),
  );
  return h("nav", { class: "segments", "aria-label": "Split by" }, links);
}

/**
 * @param {Series} series
 * @param {Dimension} by
 */
export function trend(series, by) {
  const { label, adds, format, formatTick } = currentMetric();
  const { times, step } = series;
  const title = `${label} by ${by}`;
  const about = `Each ${step === "quarter" ? "quarter of an hour" : step}, in ${currentZone()}`;
  const lines = linesOf(series, by);
  const chart = timeChart({ label: title, times, step, lines, stacked: adds, format, formatTick });
  return card(title, { about, actions: splitPicker(by) }, chart);
}
