// The links that filter tasks by state, each with its count.

import { h } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { hrefWith, param, watchView } from "../../core/view.js";
import { stateName, stateTone, waitsForPerson } from "./states.js";

/** Those that ask something of an operator come first. */
export const STATES = [
  "input_required",
  "needs_decision",
  "failed",
  "queued",
  "working",
  "completed",
  "canceled",
  "rejected",
];

/** @param {string} state */
const labelOf = (state) => (state === "failed" ? "Dead letters" : stateName(state));

/**
 * The links are changed in place, so that one keeps the focus as its count moves.
 * @param {AbortSignal} signal
 */
export function statePicker(signal) {
  const choices = [undefined, ...STATES].map((state) => {
    const figure = h("span", { class: "count" });
    return { state, figure, link: h("a", {}, state ? labelOf(state) : "All", " ", figure) };
  });
  watchView(signal, () => {
    for (const { state, link } of choices) {
      link.href = hrefWith({ state, before: null });
      link.ariaCurrent = `${state === param("state")}`;
    }
  });

  /** @param {Record<string, number>} counts */
  function show(counts) {
    const total = Object.values(counts).reduce((sum, each) => sum + each, 0);
    for (const { state, figure } of choices) {
      const amount = state ? (counts[state] ?? 0) : total;
      const isUrgent = state && amount > 0 && (state === "failed" || waitsForPerson({ state }));
      figure.textContent = count(amount);
      figure.className = isUrgent ? `count urgent ${stateTone(state)}` : "count";
    }
  }

  const links = choices.map(({ link }) => link);
  return { element: h("nav", { class: "segments states", "aria-label": "State" }, links), show };
}
