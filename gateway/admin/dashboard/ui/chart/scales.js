// Where steps and values fall in a plot, in pixels, and the round values that its axis marks.

/**
 * @import { Chart, Line } from "../chart.js"
 * @typedef {ReturnType<typeof scalesFor>} Scales
 */

const MOST_INTERVALS = 6;
const MARGIN = { top: 10, right: 8, bottom: 40, left: 4 };
/** Enough for a digit of the widest font in the stack. */
const LETTER_WIDTH = 7.7;
export const LABEL_GAP = 8;

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/**
 * From zero until all values are covered, in steps of 1, 2 or 5 times a power of ten.
 * @param {number[]} values
 */
function roundTicks(values) {
  const highest = Math.max(0, ...values) || 1;
  // Counts have no fractions, so neither has their axis.
  const least = Math.max(highest / MOST_INTERVALS, values.every(Number.isInteger) ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(least));
  const interval = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  // An error of floats must not add an interval.
  const intervals = Math.ceil(highest / interval - 1e-9);
  return Array.from({ length: intervals + 1 }, (_, index) => index * interval);
}

/**
 * The height of some lines' bars at a step, one on top of the other.
 * @param {Line[]} lines
 * @param {number} index
 */
export const sumAt = (lines, index) =>
  lines.reduce((sum, { values }) => sum + (values[index] ?? 0), 0);

/**
 * Each step gets a band of the same width, though months and some days differ in length.
 * @param {Chart} chart
 * @param {Line[]} shown
 * @param {number} width
 * @param {number} height
 */
export function scalesFor({ times, stacked, formatTick }, shown, width, height) {
  const heights = stacked
    ? times.map((_, index) => sumAt(shown, index))
    : shown.flatMap(({ values }) => values.map((value) => value ?? 0));
  const ticks = roundTicks(heights).map((value) => ({ value, label: formatTick(value) }));
  const letters = Math.max(...ticks.map(({ label }) => label.length));
  const left = MARGIN.left + letters * LETTER_WIDTH + LABEL_GAP;
  const [top, right, bottom] = [MARGIN.top, width - MARGIN.right, height - MARGIN.bottom];
  const band = Math.max(1, right - left) / Math.max(1, times.length);
  return {
    width,
    top,
    right,
    bottom,
    left,
    band,
    ticks,
    /** @type {(index: number) => number} */
    x: (index) => left + (index + 0.5) * band,
    /** @type {(value: number) => number} */
    y: (value) => bottom - (value / ticks[ticks.length - 1].value) * (bottom - top),
    /** @type {(x: number) => number} */
    indexAt: (x) => Math.floor((x - left) / band),
  };
}
