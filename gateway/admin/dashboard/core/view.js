// What is on screen lives in the address, as `#/page?name=value`, so that links and Back work.

import { queryString } from "./api.js";

/** @import { Query } from "./api.js" */
/** @typedef {(signal: AbortSignal) => import("./dom.js").Child} Page The signal ends with it. */

/** @returns {{page: string, params: Record<string, string | undefined>}} */
export function currentView() {
  const [, page, query] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { page: page || "cost", params: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} name */
export const param = (name) => currentView().params[name];

/**
 * A link to a page. The range and the time zone follow the operator from page to page.
 * @param {string} page
 * @param {Query} [params]
 */
export function hrefTo(page, params = {}) {
  const { range, from, to, zone } = currentView().params;
  return `#/${page}${queryString({ range, from, to, zone, ...params })}`;
}

/**
 * A link to this view with some parameters changed. `null` removes one.
 * @param {Query} changes
 */
export function hrefWith(changes) {
  const { page, params } = currentView();
  return hrefTo(page, { ...params, ...changes });
}

/** @param {Query} changes */
export function changeView(changes) {
  location.hash = hrefWith(changes);
}

/**
 * Calls `listener` now, and whenever the parameters of this page change.
 * @param {AbortSignal} signal
 * @param {() => void} listener
 */
export function watchView(signal, listener) {
  addEventListener("hashchange", listener, { signal });
  listener();
}
