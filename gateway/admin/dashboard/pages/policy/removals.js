// What a change of policy takes away, said before it is made.

import { notice } from "../../ui/layout.js";

/** @typedef {{limits: string[], secrets: string[], keys: string[]}} Removals */

/** @param {string} text */
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

/**
 * Whether it takes away something that no rollback brings back.
 * @param {Removals} removals
 */
export const isIrreversible = ({ secrets, keys }) => secrets.length + keys.length > 0;

/** @param {Removals} removals */
export function removalNotices({ limits, secrets, keys }) {
  return [
    limits.length > 0 && notice("warn", "This removes limits", ...limits.map(sentence)),
    secrets.length > 0 &&
      notice(
        "bad",
        "This loses secrets",
        ...secrets.map((place) => `The secret at ${place}.`),
        "The history keeps no copy. If you may need one again, save it from the file first.",
      ),
    keys.length > 0 &&
      notice(
        "bad",
        "This ends keys",
        ...keys.map(sentence),
        "They stay ended, even if their caller comes back.",
      ),
  ];
}
