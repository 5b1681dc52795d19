// Picks one step of a plot, by pointer or by keyboard, and shows its values in a tooltip.

import { fill, h } from "../../core/dom.js";
import { swatch } from "./legend.js";
import { clamp } from "./scales.js";
import { timeTitle } from "./times.js";

/**
 * @import { Chart, ColoredLine } from "../chart.js"
 * @import { Scales } from "./scales.js"
 */

const TOOLTIP_GAP = 6;
const NOTHING = "Nothing to show";

/** @type {Record<string, number>} */
const KEY_MOVES = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -7,
  PageUp: 7,
  Home: -Infinity,
  End: Infinity,
};

/**
 * A step's values, to see and to hear.
 * @param {Chart} chart
 * @param {ColoredLine[]} shown
 * @param {number} index
 */
function reading({ times, step, format }, shown, index) {
  const title = timeTitle(times[index], step);
  const entries = shown.flatMap(({ name, color, values }) =>
    values[index] === null ? [] : [{ name, color, value: format(values[index]) }],
  );
  const rows = entries.map(({ name, color, value }) =>
    h("p", {}, swatch(color), h("span", { class: "name" }, name), " ", h("strong", {}, value)),
  );
  const spoken = entries.map(({ name, value }) => `${name} ${value}`).join(", ");
  return {
    content: [h("p", {}, title), rows.length > 0 ? rows : h("p", { class: "muted" }, NOTHING)],
    text: `${title}: ${spoken || NOTHING}`,
  };
}

/**
 * Puts the marker on a step, and the tooltip on its roomier side.
 * @param {HTMLElement} marker
 * @param {HTMLElement} tooltip
 * @param {Scales} scales
 * @param {number} index
 */
function place(marker, tooltip, { width, top, bottom, band, x }, index) {
  marker.style.left = `${x(index) - band / 2}px`;
  marker.style.top = `${top}px`;
  marker.style.width = `${band}px`;
  marker.style.height = `${bottom - top}px`;
  const [size, gap] = [tooltip.offsetWidth, band / 2 + TOOLTIP_GAP];
  const left = x(index) > width / 2 ? x(index) - gap - size : x(index) + gap;
  tooltip.style.left = `${clamp(left, 0, width - size)}px`;
}

/**
 * Makes the plot a slider over its steps: one tab stop, whose values a screen reader reads out.
 * @param {HTMLElement} plot
 * @param {Chart} chart
 * @returns {(shown: ColoredLine[], scales: Scales) => void} To call after each drawing.
 */
export function addCursor(plot, chart) {
  const last = chart.times.length - 1;
  if (last < 0) return () => {};
  const marker = h("div", { class: "marker" });
  const tooltip = h("div", { class: "tooltip" });
  const cursor = h("div", { hidden: true, "aria-hidden": "true" }, marker, tooltip);
  let index = last;
  /** @type {{shown: ColoredLine[], scales: Scales} | undefined} */
  let drawn;

  function update() {
    if (!drawn) return;
    const { content, text } = reading(chart, drawn.shown, index);
    plot.ariaValueNow = `${index}`;
    plot.ariaValueText = text;
    fill(tooltip, content);
    place(marker, tooltip, drawn.scales, index);
  }

  /** @param {number} wanted */
  function show(wanted) {
    index = clamp(wanted, 0, last);
    cursor.hidden = false;
    update();
  }

  function hide() {
    cursor.hidden = true;
  }

  /** @param {PointerEvent} event */
  function point({ clientX }) {
    if (drawn) show(drawn.scales.indexAt(clientX - plot.getBoundingClientRect().left));
  }

  /** @param {KeyboardEvent} event */
  function press(event) {
    if (event.key === "Escape") hide();
    // Alt and an arrow is the browser's Back or Forward.
    if (!(event.key in KEY_MOVES) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    show(index + KEY_MOVES[event.key]);
  }

  plot.role = "slider";
  plot.tabIndex = 0;
  plot.ariaLabel = chart.label;
  plot.ariaValueMin = "0";
  plot.ariaValueMax = `${last}`;
  plot.append(cursor);
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("pointermove", point);
  plot.addEventListener("pointercancel", hide);
  plot.addEventListener("pointerleave", ({ pointerType }) => {
    // A finger leaves as it lifts, before the tooltip can be read.
    if (pointerType !== "touch") hide();
  });
  plot.addEventListener("keydown", press);
  plot.addEventListener("focus", () => show(index));
  plot.addEventListener("blur", hide);

  return (shown, scales) => {
    drawn = { shown, scales };
    update();
  };
}
