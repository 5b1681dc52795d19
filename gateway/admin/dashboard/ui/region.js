// A part of a page that is loaded from the API, with its loading and error states.

import { messageOf } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { button } from "./controls.js";
import { notice } from "./layout.js";

/** @import { Child } from "../core/dom.js" */

/**
 * Each refresh cancels the one before, so a slow answer never replaces a newer one. The old
 * content stays, dimmed, until the new is ready.
 * @param {(signal: AbortSignal) => Promise<Child>} load
 */
export function region(load) {
  const element = h("div", { class: "stack region" });
  let latest = new AbortController();

  /** @param {Child} content */
  function show(content) {
    latest.abort();
    element.ariaBusy = null;
    fill(element, content);
  }

  /** @param {unknown} error */
  function failure(error) {
    return notice("bad", "This could not be loaded", messageOf(error), button("Retry", refresh));
  }

  async function refresh() {
    latest.abort();
    latest = new AbortController();
    const { signal } = latest;
    element.ariaBusy = "true";
    if (!element.hasChildNodes()) element.append(h("p", { class: "empty hint" }, "Loading…"));
    const content = await load(signal).catch(failure);
    if (!signal.aborted) show(content);
  }

  return { element, refresh, show };
}

/**
 * A region that starts loading at once.
 * @type {typeof region}
 */
export function loadedRegion(load) {
  const loaded = region(load);
  loaded.refresh();
  return loaded;
}
