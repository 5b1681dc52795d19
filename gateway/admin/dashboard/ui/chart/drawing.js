// A chart's axes, bars and lines as SVG. The style sheet gives the colours of the theme.

import { svg } from "../../core/dom.js";
import { clamp, LABEL_GAP, sumAt } from "./scales.js";
import { timeTicks } from "./times.js";

/**
 * @import { Chart, ColoredLine } from "../chart.js"
 * @import { Scales } from "./scales.js"
 */

const BAR_SHARE = 0.75;
const WIDEST_BAR = 120;
const DOT_RADIUS = 2.5;
const LINE_HEIGHT = 16;
const TIME_LABEL_WIDTH = 44;
const TIME_LABEL_SPACING = 64;

/** @param {Scales} scales */
function valueAxis({ ticks, left, right, y }) {
  const marks = ticks.map(({ value, label }) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - LABEL_GAP, y: y(value) }, label),
  ]);
  return svg("g", { class: "value-axis" }, marks);
}

/**
 * @param {Chart} chart
 * @param {Scales} scales
 */
function timeAxis({ times, step }, { width, bottom, band, x }) {
  const marks = timeTicks(times, step, TIME_LABEL_SPACING / band).map((tick) => {
    const middle = clamp(x(tick.index), TIME_LABEL_WIDTH / 2, width - TIME_LABEL_WIDTH / 2);
    return [tick.label, tick.context].map(
      (text, row) => text && svg("text", { x: middle, y: bottom + (row + 1) * LINE_HEIGHT }, text),
    );
  });
  return svg("g", { class: "time-axis" }, marks);
}

/**
 * @param {ColoredLine} line
 * @param {ColoredLine[]} below
 * @param {Scales} scales
 */
function bars({ values, color }, below, { band, x, y }) {
  const width = Math.min(band * BAR_SHARE, WIDEST_BAR);
  const boxes = values.map((value, index) => {
    if (!value) return null;
    const base = sumAt(below, index);
    const top = y(base + value);
    return svg("rect", { x: x(index) - width / 2, y: top, width, height: y(base) - top });
  });
  return svg("g", { class: "trace bars", fill: color }, boxes);
}

/**
 * The dots show a value that stands alone between gaps, where there is no line.
 * @param {ColoredLine} line
 * @param {Scales} scales
 */
function curve({ values, color }, { x, y }) {
  const moves = values.map((value, index) => {
    const command = (values[index - 1] ?? null) === null ? "M" : "L";
    return value === null ? "" : `${command}${x(index)},${y(value)}`;
  });
  const dots = values.map(
    (value, index) =>
      value !== null && svg("circle", { cx: x(index), cy: y(value), r: DOT_RADIUS }),
  );
  const path = svg("path", { d: moves.join(""), stroke: color });
  return svg("g", { class: "trace", fill: color }, path, dots);
}

/**
 * @param {Chart} chart
 * @param {ColoredLine[]} shown
 * @param {Scales} scales
 */
export function drawing(chart, shown, scales) {
  const traces = shown.map((line, index) =>
    chart.stacked ? bars(line, shown.slice(0, index), scales) : curve(line, scales),
  );
  return svg("svg", {}, valueAxis(scales), timeAxis(chart, scales), traces);
}
