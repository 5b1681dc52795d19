// An edit that is not applied yet. It outlives a change of page, a reload and an expired token.

import { session } from "../../core/session.js";

/** @typedef {{text: string, base: {text: string, version: string}}} Draft */

const slot = () => `usher.draft.${session.name}`;

export const savedDraft = {
  /** @returns {Draft | null} */
  get: () => JSON.parse(sessionStorage.getItem(slot()) ?? "null"),
  clear: () => sessionStorage.removeItem(slot()),

  /** @param {Draft} draft */
  set(draft) {
    if (draft.text === draft.base.text) savedDraft.clear();
    else sessionStorage.setItem(slot(), JSON.stringify(draft));
  },
};
