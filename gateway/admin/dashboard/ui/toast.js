// Tells the outcome of an action, on screen and to screen readers.

import { h } from "../core/dom.js";
import { phrase } from "./phrase.js";

const SHOWN_MS = 7000;

/**
 * @param {string} message
 * @param {"good" | "bad"} [tone]
 */
export function toast(message, tone = "good") {
  const element = h("div", { class: `toast ${tone}` }, phrase(message));
  document.getElementById("toasts")?.replaceChildren(element);
  setTimeout(() => element.remove(), SHOWN_MS);
}
