// A text area with line numbers, and with problems shown at their lines.

import { fill, h } from "../../core/dom.js";
import { button } from "../../ui/controls.js";
import { phrase } from "../../ui/phrase.js";

/**
 * @import { Problem } from "../../core/types.js"
 * @typedef {Problem & {tone: "bad" | "warn"}} Finding
 */

/**
 * Starts a new line under the text of the one before, as YAML mostly needs.
 * @param {Event} event
 */
function keepIndent(event) {
  if (!(event instanceof InputEvent) || event.inputType !== "insertLineBreak") return;
  const { value, selectionStart } = /** @type {HTMLTextAreaElement} */ (event.target);
  const before = value.slice(0, selectionStart);
  const indent = before.slice(before.lastIndexOf("\n") + 1).match(/^ +/)?.[0];
  // No newer API inserts text and keeps it undoable.
  if (indent && document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
}

/**
 * The text area never scrolls. An unseen copy of its text gives it its size, so it scrolls as one
 * with the numbers and the marks.
 * @param {{readOnly: boolean, onEdit: () => void}} options
 */
export function codeEditor({ readOnly, onEdit }) {
  const input = h("textarea", {
    "aria-label": "Policy text",
    "aria-describedby": "findings",
    readonly: readOnly,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    onbeforeinput: keepIndent,
    oninput: () => {
      resize();
      onEdit();
    },
  });
  const numbers = h("pre", { class: "numbers", "aria-hidden": "true" });
  const copy = h("pre", { class: "unseen" });
  const marks = h("div", { "aria-hidden": "true" });
  const sheet = h("div", { class: "sheet" }, marks, copy, input);
  const frame = h("div", { class: "editor", tabindex: -1 }, numbers, sheet);
  const list = h("ul", { class: "findings" });
  // A text area turns every line ending into "\n", so the file's own is put back.
  let lineEnding = "\n";

  const lines = () => input.value.split("\n");

  function resize() {
    copy.textContent = `${input.value}\n`;
    numbers.textContent = Array.from(lines().keys(), (index) => index + 1).join("\n");
  }

  /** @param {Problem} problem */
  function goTo({ line, column }) {
    const above = lines().slice(0, Math.max(0, line - 1));
    const offset = above.reduce((sum, each) => sum + each.length + 1, Math.max(0, column - 1));
    input.setSelectionRange(offset, offset);
    input.focus({ preventScroll: true });
    marks.querySelector(`[data-line="${line}"]`)?.scrollIntoView({ block: "center" });
  }

  /** @param {Finding} finding */
  function mark({ line, message, tone }) {
    const attributes = {
      class: `mark ${tone}`,
      "data-line": line,
      style: { "--line-number": line },
    };
    return h("div", attributes, h("span", { class: "unseen" }, lines()[line - 1]), message);
  }

  /** @param {Finding} finding */
  function listItem(finding) {
    const { line, path, message, tone } = finding;
    const place = line > 0 ? `Line ${line}` : "File";
    const label = h("strong", { class: "toned" }, tone === "bad" ? "Error" : "Warning");
    const jump = button(place, () => goTo(finding), { class: "link" });
    return h(
      "li",
      { class: tone },
      label,
      jump,
      path && h("code", { class: "muted" }, path),
      h("span", {}, phrase(message)),
    );
  }

  return {
    element: [frame, h("div", { id: "findings", "aria-live": "polite" }, list)],
    getText: () => lines().join(lineEnding),
    focus: () => input.focus(),

    /** @param {string} text */
    setText(text) {
      lineEnding = text.includes("\r\n") ? "\r\n" : "\n";
      input.value = text;
      resize();
    },

    /**
     * @param {Problem[]} problems
     * @param {Problem[]} warnings
     */
    showFindings(problems, warnings) {
      /** @type {(found: Problem[], tone: Finding["tone"]) => Finding[]} */
      const toned = (found, tone) => found.map((each) => ({ ...each, tone }));
      const findings = [...toned(problems, "bad"), ...toned(warnings, "warn")];
      const byLine = Map.groupBy(findings, ({ line }) => line);
      byLine.delete(0);
      const firstOfEachLine = Array.from(byLine.values(), ([first]) => mark(first));
      input.ariaInvalid = String(problems.length > 0);
      fill(marks, firstOfEachLine);
      fill(list, findings.map(listItem));
    },
  };
}
