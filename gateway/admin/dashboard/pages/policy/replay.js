// Runs recorded requests through a draft, and shows what would change.

import { hasCode, send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, plural, roundedUsd, words } from "../../core/format.js";
import { button } from "../../ui/controls.js";
import { card, emptyState, facts, hint } from "../../ui/layout.js";
import { recordingNotice } from "../../ui/notices.js";
import { region } from "../../ui/region.js";
import { table } from "../../ui/table.js";
import { badge, money, requestLink } from "../../ui/values.js";

/** @import { Effect, Replay, ReplayChange } from "../../core/types.js" */

/** @type {Record<Effect, import("../../ui/layout.js").Tone>} */
const EFFECT_TONES = {
  changed_agent: "warn",
  changed_skill: "neutral",
  lost_access: "bad",
  lost_route: "bad",
  gained_route: "good",
};

/** @type {import("../../ui/table.js").Column<ReplayChange>[]} */
const COLUMNS = [
  {
    title: "Request",
    kind: "prose",
    cell: ({ request_id: id, text }) =>
      requestLink(id, h("span", { class: "clamped" }, text || id)),
  },
  { title: "Caller", kind: "name", cell: ({ caller }) => caller },
  { title: "Effect", cell: ({ change }) => badge(words(change), EFFECT_TONES[change]) },
  { title: "Before", kind: "name", cell: ({ before }) => before ?? "No agent" },
  { title: "After", kind: "name", cell: ({ after }) => after ?? "No agent" },
  { title: "Cost before", kind: "number", cell: (each) => money(each.cost_before_usd) },
  { title: "Cost after", kind: "number", cell: (each) => money(each.cost_after_usd) },
];

/** @param {Replay} replay */
function summary({ requests, skipped, unpriced, spent_usd, cost_before_usd, cost_after_usd }) {
  return hint(
    `${plural(requests, "request")} replayed. They cost ${roundedUsd(spent_usd)}. `,
    `Today they would cost ${roundedUsd(cost_before_usd)} under the policy in force, `,
    `and about ${roundedUsd(cost_after_usd)} under your draft.`,
    skipped > 0 && ` ${count(skipped)} could not be replayed.`,
    unpriced > 0 && ` The cost leaves out ${count(unpriced)} with no price.`,
  );
}

/** @param {Replay} replay */
function report(replay) {
  if (replay.requests === 0) {
    return emptyState("Nothing to replay", "No request that can be replayed is recorded yet.");
  }
  const effects = /** @type {Effect[]} */ (Object.keys(EFFECT_TONES));
  const sign = Number(replay.cost_change_usd) > 0 ? "+" : "";
  const figures = {
    Unchanged: count(replay.unchanged),
    ...Object.fromEntries(effects.map((effect) => [words(effect), count(replay[effect])])),
    "Estimated change": sign + roundedUsd(replay.cost_change_usd),
  };
  const changes = replay.changes.length > 0 && table("Changed requests", COLUMNS, replay.changes);
  return [facts(figures, "figures"), summary(replay), changes];
}

/** @param {() => string} draftText */
export function replayPanel(draftText) {
  const whenOff = () => recordingNotice("replay requests");
  const result = region(async (signal) => {
    try {
      return report(await send("POST", "policy/replay", { text: draftText() }, signal));
    } catch (error) {
      if (hasCode(error, "not_recording") && whenOff()) return whenOff();
      throw error;
    }
  });
  const start = button("Run replay", result.refresh);
  const about = "Runs recorded requests through your draft. No agent is called.";
  return {
    element: card(
      "Replay",
      { about, actions: start },
      h("div", { role: "status" }, result.element),
    ),

    /**
     * Drops a result that no longer describes the draft.
     * @param {boolean} canRun
     */
    reset(canRun) {
      start.disabled = !canRun;
      result.show(whenOff());
    },
  };
}
