// Cost: what needs attention, what was spent and by whom, and how the budgets stand.

import { watchView } from "../../core/view.js";
import { button } from "../../ui/controls.js";
import { filterButton, filterChips } from "../../ui/filters.js";
import { card, emptyState, pageHeader } from "../../ui/layout.js";
import { rangePicker } from "../../ui/range-picker.js";
import { region } from "../../ui/region.js";
import { watchGateway } from "../attention/checks.js";
import { attentionPanel } from "../attention/panel.js";
import { breakdown } from "./breakdown.js";
import { budgetsCard } from "./budgets.js";
import { errorsCard } from "./errors.js";
import { currentMetric } from "./metrics.js";
import { readReport } from "./report.js";
import { savings } from "./savings.js";
import { headlines, trend } from "./trend.js";

/** @param {AbortSignal} signal */
async function loadReport(signal) {
  const report = await readReport(signal);
  const errors = errorsCard(report);
  if (report.rows.length === 0) {
    const advice = "Calls show here as soon as they end. Try a wider range, or fewer filters.";
    return [
      card("Usage", {}, emptyState("No usage in this range", advice)),
      errors,
      savings(report.cache),
    ];
  }
  const usage = [trend(report), breakdown(report)];
  const parts = currentMetric().id === "errors" ? [errors, usage] : [usage, errors];
  return [headlines(report), parts, savings(report.cache)];
}

/** @type {import("../../core/view.js").Page} */
export function costPage(signal) {
  const report = region(loadReport);
  const attention = attentionPanel();
  const budgets = budgetsCard();
  const gateway = watchGateway(signal, (checks) => {
    attention.show(checks);
    budgets.show(checks);
  });
  watchView(signal, () => {
    report.refresh();
    gateway.redraw();
  });
  const refresh = button("Refresh", () => Promise.all([report.refresh(), gateway.refresh()]));
  return [
    attention.element,
    pageHeader("Cost", { actions: [rangePicker(signal), filterButton(), refresh] }),
    filterChips(signal),
    report.element,
    budgets.element,
  ];
}
