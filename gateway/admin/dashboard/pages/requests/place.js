// Keeps the list of requests as it was left, so that Back returns to the same place.

import { session } from "../../core/session.js";

/**
 * @typedef {object} Place
 * @property {string} entry Names its entry in the browser's history.
 * @property {unknown} session What one operator read is not shown to the next.
 * @property {import("./tally.js").Results} results
 * @property {number} top
 */

/** @type {Place | undefined} */
let kept;

export const place = {
  /** @param {Place["results"]} results */
  keep(results) {
    kept = { entry: `${Date.now()}`, session, results, top: 0 };
    history.replaceState({ requests: kept.entry }, "");
  },

  noteScroll() {
    if (kept) kept.top = scrollY;
  },

  /** A link makes a new entry, which has no state, so only Back and Forward find one. */
  find: () => (kept?.session === session && kept.entry === history.state?.requests ? kept : null),
};
