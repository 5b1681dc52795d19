// The colour of each line, and the buttons that hide and show it.

import { h } from "../../core/dom.js";
import { button } from "../controls.js";

/** @import { ColoredLine, Line } from "../chart.js" */

// These read well on both the light and the dark background.
const COLORS = ["#5b6be8", "#22a99a", "#eda23b", "#d9629b", "#4fb0e8", "#9a6fdc", "#8fb339"];
const REST_COLOR = "#98a0ae";

/** @type {(lines: Line[]) => ColoredLine[]} */
export const colored = (lines) =>
  lines.map((line, index) => ({
    ...line,
    color: line.isRest ? REST_COLOR : COLORS[index % COLORS.length],
  }));

/** @param {string} color */
export const swatch = (color) => h("span", { class: "swatch", style: { background: color } });

/**
 * @param {ColoredLine[]} lines
 * @param {Set<Line>} hidden
 * @param {() => void} redraw
 */
export function legend(lines, hidden, redraw) {
  const entries = lines.map((line) => {
    const toggle = () => {
      if (!hidden.delete(line)) hidden.add(line);
      entry.ariaPressed = String(!hidden.has(line));
      redraw();
    };
    const label = [swatch(line.color), line.name];
    const entry = button(label, toggle, { class: "quiet", "aria-pressed": "true" });
    return entry;
  });
  return h("div", { class: "legend", role: "group", "aria-label": "Legend" }, entries);
}
