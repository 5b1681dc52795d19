// What an editor sees when the policy changed under their draft.

import { get } from "../../core/api.js";
import { button } from "../../ui/controls.js";
import { notice, row } from "../../ui/layout.js";
import { diffView } from "./diff.js";
import { authorOf } from "./history.js";
import { diffOf } from "./merge.js";

/** @import { Policy, Version } from "../../core/types.js" */

/**
 * @param {string} baseText What the draft started from.
 * @param {{merge: (current: Policy) => void, discard: () => void}} waysForward
 * @param {AbortSignal} signal
 */
export async function loadConflict(baseText, { merge, discard }, signal) {
  /** @type {[Policy, {versions: Version[]}]} */
  const [current, { versions }] = await Promise.all([
    get("policy", {}, signal),
    get("policy/versions", { limit: 1 }, signal),
  ]);
  const latest = versions.map((version) => ` Latest author: ${authorOf(version)}.`).join("");
  return notice(
    "bad",
    "The policy changed while you were editing",
    `Your draft is kept, and has not been applied.${latest} This is what changed:`,
    diffView(diffOf(baseText, current.text)),
    row(
      button("Merge into my draft", () => merge(current), { class: "primary" }),
      button("Discard my draft", discard),
    ),
  );
}
