// Unrouted requests and close calls, each of which can be reworded as a trigger.

import { get, send, sentence } from "../../core/api.js";
import { targetName } from "../../core/dimensions.js";
import { fill, h } from "../../core/dom.js";
import { score, words } from "../../core/format.js";
import { rangeQuery } from "../../core/range.js";
import { adminButton, button, field, select } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { emptyState, hint, notice, row } from "../../ui/layout.js";
import { growList } from "../../ui/paging.js";
import { toast } from "../../ui/toast.js";
import { badge, requestLink, timestamp } from "../../ui/values.js";
import { requestBatch } from "../requests/log.js";

/**
 * @import { Agent, Group, LoggedRequest } from "../../core/types.js"
 * @typedef {(target: Group, text: string) => Promise<string>} AddTrigger Resolves to the outcome.
 */

/**
 * A user's words go into the policy only through this dialog, where they can be edited first.
 * @param {string} text
 * @param {Group | null} suggested The skill to start with.
 * @param {AddTrigger} addTrigger
 * @param {(outcome: string) => void} settle
 */
async function editTrigger(text, suggested, addTrigger, settle) {
  /** @type {{agents: Agent[]}} */
  const { agents } = await get("agents");
  const targets = agents.flatMap(({ name: agent, skills }) =>
    skills.map(({ name: skill }) => ({ agent, skill })),
  );
  const choices = targets.map((target) => [targetName(target)]);
  const skill = select(choices, { required: true });
  if (suggested) skill.value = targetName(suggested);
  const trigger = h("textarea", { required: true, rows: 3, autofocus: Boolean(suggested) }, text);
  const help =
    "These are a user's own words. The policy file and its history keep a trigger for good, " +
    "so take out names, numbers and anything else personal.";
  confirmAction({
    title: "Add a trigger",
    body: [field("Skill", skill), field("Trigger", trigger, help)],
    action: "Add trigger",
    run: () => addTrigger(targets[skill.selectedIndex], trigger.value),
    after: settle,
  });
}

/**
 * @param {LoggedRequest} request
 * @param {boolean} canEdit Whether the policy can be written.
 */
function reviewItem(request, canEdit) {
  const { id, text, review, candidates } = request;
  const actions = row();

  /**
   * The item stays, so that the next one does not slide under the pointer.
   * @param {string} outcome
   */
  function settle(outcome) {
    fill(actions, h("span", { class: "good toned" }, outcome));
    toast(outcome);
  }

  /** @type {AddTrigger} */
  async function addTrigger({ agent, skill }, trigger) {
    await send("POST", "policy/triggers", { agent, skill, text: trigger, request_id: id });
    return `Added as a trigger of ${targetName({ agent, skill })}.`;
  }

  async function dismiss() {
    await send("POST", `requests/${encodeURIComponent(id)}/dismiss`);
    settle("Dismissed.");
  }

  /** @param {string} trigger */
  function triggerButtons(trigger) {
    const skills = candidates.filter(({ skill }) => skill);
    /** @param {Group | null} suggested */
    const edit = (suggested) => () => editTrigger(trigger, suggested, addTrigger, settle);
    const nearest = skills.map((each) =>
      button(
        [`Add to ${targetName(each)}…`, h("span", { class: "muted" }, score(each.score))],
        edit(each),
      ),
    );
    return [nearest, button("Another skill…", edit(null))];
  }

  const dismissButton = adminButton("Dismiss", dismiss, { class: "quiet" });
  fill(actions, canEdit && text && triggerButtons(text), dismissButton);
  const origin = [request.caller, " · ", requestLink(id, timestamp(request.time))];
  return h(
    "li",
    { class: "stack" },
    row(badge(words(review ?? ""), review === "unrouted" ? "warn" : "neutral"), hint(origin)),
    text ? h("blockquote", {}, text) : hint(`Nearest: ${candidates.map(targetName).join(", ")}`),
    actions,
  );
}

/** @param {AbortSignal} signal */
export async function loadReview(signal) {
  const [batch, { read_only: reason }] = await Promise.all([
    requestBatch({ ...rangeQuery(), review: true }, signal),
    get("policy", {}, signal),
  ]);
  if (batch.items.length === 0 && !batch.next) {
    const advice = "Requests that match no skill, or two about equally, will appear here.";
    return emptyState("Nothing to review", advice);
  }
  const list = h("ul", { class: "review" });
  const more = growList(list, batch, (request) => reviewItem(request, !reason));
  return [
    reason && notice("neutral", "Triggers cannot be added here", sentence(reason)),
    list,
    more,
  ];
}
