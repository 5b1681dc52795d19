// The blocks that pages are made of.

import { h } from "../core/dom.js";
import { phrase } from "./phrase.js";

/** @import { Child } from "../core/dom.js" */
/** @typedef {"neutral" | "active" | "good" | "warn" | "bad"} Tone */

export function brand() {
  const mark = h("img", { src: "icon.svg", alt: "", width: 24, height: 24 });
  return h("div", { class: "brand" }, mark, "Usher");
}

/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, children);

/** @param {Child[]} children */
export const stack = (...children) => h("div", { class: "stack" }, children);

/** @param {Child[]} children */
export const hint = (...children) => h("p", { class: "hint" }, children);

/**
 * @typedef {{about?: Child, actions?: Child}} Extras
 * @param {HTMLElement} heading
 * @param {Extras} extras
 */
function titleBar(heading, { about, actions }) {
  const titles = h("div", {}, heading, about && hint(about));
  return h("div", { class: "title-bar" }, titles, actions && row(actions));
}

/**
 * @param {string} title
 * @param {Extras} [extras]
 */
export const pageHeader = (title, extras = {}) => titleBar(h("h1", {}, title), extras);

/**
 * @param {string} title
 * @param {Extras} extras
 * @param {Child[]} children
 */
export function card(title, extras, ...children) {
  const header = titleBar(h("h2", {}, title), extras);
  return h("section", { class: "card", "aria-label": title }, header, children);
}

/**
 * @param {string} title
 * @param {Child} advice What would make something appear here.
 */
export function emptyState(title, advice) {
  return h("div", { class: "empty" }, h("strong", {}, title), hint(advice));
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Child[]} children
 */
export function notice(tone, title, ...children) {
  const attributes = { class: `notice ${tone}`, role: tone === "bad" && "alert" };
  const parts = children.map((child) =>
    typeof child === "string" ? h("p", {}, phrase(child)) : child,
  );
  return h("div", attributes, h("strong", {}, title), parts);
}

/**
 * Labelled values. Those that are absent are left out.
 * @param {Record<string, Child>} values
 * @param {"facts" | "figures"} [look] A list to read, or numbers side by side.
 */
export function facts(values, look = "facts") {
  const pairs = Object.entries(values).map(
    ([label, value]) => value && h("div", {}, h("dt", {}, label), h("dd", {}, value)),
  );
  return h("dl", { class: look }, pairs);
}

/**
 * Preformatted text. It is a tab stop so that a keyboard can scroll it.
 * @param {string} label
 * @param {Child} content
 */
export function codeBlock(label, content) {
  return h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": label }, content);
}
