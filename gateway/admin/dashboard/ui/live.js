// A part of a page that is polled.

import { fill } from "../core/dom.js";

/** @import { Child } from "../core/dom.js" */

/**
 * It is drawn again only when its data changes, so what is open or selected in it stays so.
 * @param {HTMLElement} element
 */
export function livePart(element) {
  let shown = "";

  /**
   * @param {unknown} data All that `render` depends on.
   * @param {() => Child} render
   */
  function show(data, render) {
    const latest = JSON.stringify(data);
    if (latest === shown) return;
    // A wide table that was scrolled sideways would otherwise jump back.
    const left = element.querySelector(".scroller")?.scrollLeft;
    fill(element, render());
    if (left) element.querySelector(".scroller")?.scrollTo({ left });
    shown = latest;
  }

  return { element, show };
}
