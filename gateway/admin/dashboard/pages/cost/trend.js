// The headline figures, and the chart of the chosen one over time.

import { groupName, nounOf } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { compact } from "../../core/format.js";
import { currentZone } from "../../core/range.js";
import { hrefWith } from "../../core/view.js";
import { timeChart } from "../../ui/chart.js";
import { card, hint } from "../../ui/layout.js";
import { errorCount } from "./errors.js";
import { splitPicker } from "./grouping.js";
import { currentMetric, headline, METRICS } from "./metrics.js";
import { chartedOf } from "./report.js";

/** @import { Dimension, Series } from "../../core/types.js" */
/** @import { Report } from "./report.js" */

/** Less than the ledger can count, so a smaller remainder is an error of floats. */
const NEGLIGIBLE = 5e-10;

/**
 * The ledger knows only the calls that failed, and an agent that is out gets none. So the errors
 * are those that callers saw, wherever those are counted.
 * @param {import("./metrics.js").Metric} metric
 * @param {Report} report
 */
function tileOf(metric, { total, failures }) {
  if (metric.id !== "errors" || !failures) {
    return { label: metric.label, figure: headline(metric, total), detail: metric.detail(total) };
  }
  const detail = `${compact(failures.failed)}\u00a0failed, ${compact(failures.refused)}\u00a0refused`;
  return { label: "Errors", figure: compact(errorCount(failures)), detail };
}

/** @param {Report} report */
export function headlines(report) {
  const tiles = METRICS.map((metric) => {
    const { label, figure, detail } = tileOf(metric, report);
    return h(
      "a",
      { href: hrefWith({ metric: metric.id }), "aria-current": `${metric === currentMetric()}` },
      h("span", { class: "hint" }, label),
      h("strong", {}, figure),
      h("span", { class: "hint" }, detail),
    );
  });
  return h("nav", { class: "tiles", "aria-label": "Figure to chart" }, tiles);
}

/**
 * @param {Series} series
 * @param {Dimension | undefined} by
 * @returns {import("../../ui/chart.js").Line[]}
 */
function linesOf({ groups, total }, by) {
  const { value, adds } = currentMetric();
  if (!by) return [{ name: "All", values: total.map(value) }];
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

/** @param {Report} report */
export function trend({ series, by }) {
  const { id, label, adds, format, formatTick } = currentMetric();
  const { times, step } = series;
  const charted = chartedOf(by);
  const title = `${label} by ${nounOf(charted ?? "month")}`;
  const about = `Each ${step === "quarter" ? "quarter of an hour" : step}, in ${currentZone()}`;
  const lines = linesOf(series, charted);
  const chart = timeChart({ label: title, times, step, lines, stacked: adds, format, formatTick });
  const scope =
    id === "errors" &&
    hint("A request that was turned away made no call, so it is not in this chart.");
  return card(title, { about, actions: splitPicker(by) }, chart, scope);
}
