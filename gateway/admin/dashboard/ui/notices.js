// Says why something is unavailable, and what would make it available.

import { isAdmin, session } from "../core/session.js";
import { codeBlock, notice } from "./layout.js";

/** @param {string} actions Such as "create or revoke keys". */
export function roleNotice(actions) {
  return !isAdmin() && notice("neutral", "Your role is read-only", `Only admins can ${actions}.`);
}

/** @param {string} purpose Such as "replay requests". */
export function recordingNotice(purpose) {
  if (session.recording) return null;
  return notice(
    "neutral",
    "Recording is off",
    `To ${purpose}, add this to the policy. Usher then keeps the text of new requests and replies.`,
    codeBlock("Policy setting", "recording: {enabled: true, retention: 7d}"),
  );
}
