// Charts over time, drawn by plotly. It is large, so it is loaded with the first chart.

import { h } from "../core/dom.js";
import { button } from "./controls.js";
import { loadedRegion } from "./region.js";

/**
 * @typedef {{name: string, values: (number | null)[], isRest?: boolean}} Line
 * @typedef {object} Chart
 * @property {string} label
 * @property {string[]} times The start of each step, with its zone's offset.
 * @property {string} step
 * @property {Line[]} lines
 * @property {boolean} stacked Bars that add up, or else separate lines.
 * @property {(value: number) => string} format
 * @property {object} axis Settings for plotly's y axis.
 * @typedef {{react(element: Element, ...figure: object[]): void, purge(element: Element): void}} Plotly
 */

// These read well on both the light and the dark background.
const COLORS = ["#5b6be8", "#22a99a", "#eda23b", "#d9629b", "#4fb0e8", "#9a6fdc", "#8fb339"];
const REST_COLOR = "#98a0ae";
const GRID_COLOR = "rgba(128, 136, 152, 0.18)";
const LONGEST_HOVER_NAME = 40;
const TICKS = 6;

/** @type {Record<string, string>} */
const HOVER_TIMES = { day: "%a, %b %-d", week: "Week of %b %-d", month: "%B %Y" };

/** @type {Promise<Plotly> | undefined} */
let loading;

function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const onload = () => resolve(Reflect.get(window, "Plotly"));
    const onerror = () => {
      loading = undefined;
      reject(new Error("The chart library did not arrive."));
    };
    document.head.append(h("script", { src: "plotly.js", onload, onerror }));
  });
  return loading;
}

/**
 * plotly reads tags, entities and `%{…}` templates in a name, so those become entities.
 * @param {string} name
 */
function hoverName(name) {
  const letters = [...name];
  const short = letters.slice(0, LONGEST_HOVER_NAME).join("");
  const escaped = short.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  return letters.length > LONGEST_HOVER_NAME ? `${escaped}…` : escaped;
}

/**
 * @param {Line} line
 * @param {number} index
 */
const colorOf = (line, index) => (line.isRest ? REST_COLOR : COLORS[index % COLORS.length]);

/**
 * @param {Chart} chart
 * @param {Set<Line>} hidden
 */
function traces({ times, lines, stacked, format }, hidden) {
  // plotly has no time zones, so it gets the wall-clock part of each time.
  const x = times.map((time) => time.slice(0, "2026-12-01T09:00".length));
  return lines.map((line, index) => ({
    ...(stacked ? { type: "bar" } : { type: "scatter", mode: "lines+markers" }),
    x,
    y: line.values,
    name: hoverName(line.name),
    visible: !hidden.has(line),
    marker: { color: colorOf(line, index), size: 5 },
    customdata: line.values.map((value) => format(value ?? 0)),
    hovertemplate: "%{customdata}",
  }));
}

/**
 * Left to itself, plotly would mark fractions on an axis of small counts.
 * @param {Line[]} lines
 */
function ticks(lines) {
  const values = lines.flatMap((line) => line.values.map((value) => value ?? 0));
  const areSmallCounts = values.every((value) => Number.isInteger(value) && value < TICKS);
  return areSmallCounts ? { dtick: 1 } : { nticks: TICKS };
}

/**
 * @param {Chart} chart
 * @param {HTMLElement} plot Its style gives the colours of the theme.
 */
function layout({ step, axis, lines }, plot) {
  const { color, backgroundColor, fontFamily } = getComputedStyle(plot);
  const fixed = { fixedrange: true, automargin: true, zeroline: false, ticklabelstandoff: 6 };
  const hoverformat = HOVER_TIMES[step] ?? "%b %-d, %H:%M";
  return {
    width: plot.clientWidth,
    height: plot.clientHeight,
    margin: { t: 8, r: 8, b: 28, l: 8 },
    font: { family: fontFamily, size: 12, color },
    paper_bgcolor: backgroundColor,
    plot_bgcolor: backgroundColor,
    showlegend: false,
    barmode: "relative",
    bargap: 0.25,
    hovermode: "x unified",
    hoverlabel: { bgcolor: backgroundColor, bordercolor: REST_COLOR, namelength: -1 },
    xaxis: { ...fixed, type: "date", showgrid: false, hoverformat, showspikes: false },
    yaxis: { ...fixed, rangemode: "tozero", gridcolor: GRID_COLOR, ...ticks(lines), ...axis },
  };
}

/**
 * The legend is made of buttons, since plotly's own cannot be reached by keyboard.
 * @param {Line[]} lines
 * @param {Set<Line>} hidden
 * @param {() => void} redraw
 */
function legend(lines, hidden, redraw) {
  const entries = lines.map((line, index) => {
    const toggle = () => {
      if (!hidden.delete(line)) hidden.add(line);
      entry.ariaPressed = String(!hidden.has(line));
      redraw();
    };
    const style = `--swatch: ${colorOf(line, index)}`;
    const entry = button(line.name, toggle, { class: "quiet", "aria-pressed": "true", style });
    return entry;
  });
  return h("div", { class: "legend", role: "group", "aria-label": "Legend" }, entries);
}

/**
 * @param {Plotly} plotly
 * @param {Chart} chart
 */
function plotWithLegend(plotly, chart) {
  const plot = h("div", { class: "plot", role: "img", "aria-label": chart.label });
  /** @type {Set<Line>} */
  const hidden = new Set();
  const draw = () => {
    plotly.react(plot, traces(chart, hidden), layout(chart, plot), { displayModeBar: false });
  };
  // The size changes when the plot enters the page and when it leaves, too.
  const observer = new ResizeObserver(() => {
    if (plot.isConnected) {
      addEventListener("themechange", draw);
      draw();
    } else {
      removeEventListener("themechange", draw);
      observer.disconnect();
      plotly.purge(plot);
    }
  });
  requestAnimationFrame(() => observer.observe(plot));
  return [plot, legend(chart.lines, hidden, draw)];
}

/** @param {Chart} chart */
export function timeChart(chart) {
  const { element } = loadedRegion(async () => plotWithLegend(await loadPlotly(), chart));
  element.classList.add("chart");
  return element;
}
