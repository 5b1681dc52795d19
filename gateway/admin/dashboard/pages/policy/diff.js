// Shows a unified diff.

import { h } from "../../core/dom.js";
import { codeBlock, hint } from "../../ui/layout.js";

/** @param {string} line */
function diffLine(line) {
  if (line.startsWith("+")) return h("ins", {}, line);
  if (line.startsWith("-")) return h("del", {}, line);
  return h("span", { class: line.startsWith("@@") && "muted" }, line);
}

/** @param {string | null} diff */
export function diffView(diff) {
  if (!diff) return hint("There is no difference.");
  const lines = diff.trimEnd().split("\n");
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  const hunks = lines.slice(Math.max(0, firstHunk));
  return codeBlock("Diff", h("span", { class: "diff" }, hunks.map(diffLine)));
}
