// Text from an agent, which may be megabytes long.

import { fill, h } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { button } from "../../ui/controls.js";
import { codeBlock } from "../../ui/layout.js";

const FIRST_CHARACTERS = 50_000;

/**
 * Only its start is drawn at first, since laying out all of it could freeze the page.
 * @param {string} label
 * @param {string} text
 */
export function longText(label, text) {
  const block = codeBlock(label, text.slice(0, FIRST_CHARACTERS));
  if (text.length <= FIRST_CHARACTERS) return block;
  const more = button(`Show all ${count(text.length)} characters`, () => {
    fill(block, text);
    block.focus();
    footer.remove();
  });
  const footer = h("div", { class: "more" }, more);
  return [block, footer];
}
