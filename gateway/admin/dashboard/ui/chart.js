// A chart over time: stacked bars or separate lines, with a legend and a tooltip.

import { h } from "../core/dom.js";
import { addCursor } from "./chart/cursor.js";
import { drawing } from "./chart/drawing.js";
import { colored, legend } from "./chart/legend.js";
import { scalesFor } from "./chart/scales.js";

/**
 * @typedef {{name: string, values: (number | null)[], isRest?: boolean}} Line
 * @typedef {Line & {color: string}} ColoredLine
 * @typedef {object} Chart
 * @property {string} label
 * @property {string[]} times The start of each step, with its zone's offset.
 * @property {string} step
 * @property {Line[]} lines No value is negative, and `null` is a gap.
 * @property {boolean} stacked Bars that add up, or else separate lines.
 * @property {(value: number) => string} format A value in the tooltip.
 * @property {(value: number) => string} formatTick A round value on the axis.
 */

/** @param {Chart} chart */
export function timeChart(chart) {
  const lines = colored(chart.lines);
  /** @type {Set<Line>} */
  const hidden = new Set();
  const canvas = h("div", { class: "canvas", "aria-hidden": "true" });
  const plot = h("div", { class: "plot" }, canvas);
  const updateCursor = addCursor(plot, chart);

  function draw() {
    const shown = lines.filter((line) => !hidden.has(line));
    const scales = scalesFor(chart, shown, plot.clientWidth, plot.clientHeight);
    canvas.replaceChildren(drawing(chart, shown, scales));
    updateCursor(shown, scales);
  }

  // The size changes when the plot enters the page and when it leaves, too.
  const observer = new ResizeObserver(() => (plot.isConnected ? draw() : observer.disconnect()));
  requestAnimationFrame(() => observer.observe(plot));
  return h("div", { class: "stack" }, plot, legend(lines, hidden, draw));
}
