// One question of the review: equal requests, and the answers that an operator can give.

import { get, messageOf, send } from "../../core/api.js";
import { targetName } from "../../core/dimensions.js";
import { fill, h } from "../../core/dom.js";
import { plural, score, words } from "../../core/format.js";
import { isAdmin } from "../../core/session.js";
import { adminButton, field, select } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { hint, row } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";
import { badge, requestLink, timestamp } from "../../ui/values.js";

/**
 * @import { Child } from "../../core/dom.js"
 * @import { Agent, Group, Learned, ReviewQuestion } from "../../core/types.js"
 */

const OFFERED_SKILLS = 3;
const TRIGGER_HELP =
  "These are a user's own words. The policy file and its history keep a trigger for good, " +
  "so take out names, numbers and anything else personal.";

/** @param {Group | undefined} suggested The skill to start with. */
async function skillPicker(suggested) {
  /** @type {{agents: Agent[]}} */
  const { agents } = await get("agents");
  const targets = agents.flatMap(({ name: agent, skills }) =>
    skills.map(({ name: skill }) => ({ agent, skill })),
  );
  const control = select(
    targets.map((target) => [targetName(target)]),
    { required: true },
  );
  if (suggested?.skill) control.value = targetName(suggested);
  return { field: field("Skill", control), chosen: () => targets[control.selectedIndex] };
}

/**
 * @param {string[]} ids
 * @param {Group} target With no agent, it is out of scope.
 */
async function giveVerdict(ids, { agent = null, skill = null }) {
  /** @type {Learned} */
  const { held_back, causes } = await send("POST", "verdicts", { request_ids: ids, agent, skill });
  if (held_back > 0) return `Held back, since ${causes.join("; ")}.`;
  return agent ? `Learned as ${targetName({ agent, skill })}.` : "Learned as out of scope.";
}

/**
 * A trigger does not always take its request: the text may be longer than what is read, a
 * counter-example may outweigh it, or its caller may not use the skill.
 * @param {string} id
 * @param {string} wanted
 */
async function routeAgain(id, wanted) {
  try {
    const { target } = await send("POST", `requests/${encodeURIComponent(id)}/route`);
    if (target === wanted) return { isSolved: true, text: "The request now goes there." };
    const text = target
      ? `But the request goes to ${target}.`
      : "But the request still fits no skill that its caller may use.";
    return { isSolved: false, text };
  } catch (error) {
    return { isSolved: false, text: `The request could not be routed again. ${messageOf(error)}` };
  }
}

/**
 * A button that a single key also presses, while its question has the focus.
 * @param {string} key
 * @param {Child} label
 * @param {() => unknown} action
 */
function answerButton(key, label, action) {
  const shortcut = h("kbd", { "aria-hidden": "true" }, key);
  return adminButton([shortcut, label], action, { "aria-keyshortcuts": key });
}

/**
 * @param {ReviewQuestion} question
 * @param {boolean} canEdit Whether the policy can be written.
 * @param {(item: HTMLElement) => void} onAnswered
 */
export function questionItem(question, canEdit, onAnswered) {
  const { request_ids: ids, text, review, candidates } = question;
  const actions = row();
  /**
   * The item stays, so that the next one does not slide under the pointer.
   * @param {string} outcome
   */
  function settle(outcome, isSolved = true) {
    fill(actions, h("span", { class: `${isSolved ? "good" : "warn"} toned` }, outcome));
    toast(outcome, isSolved ? "good" : "bad");
    onAnswered(item);
  }
  async function chooseSkill() {
    const picker = await skillPicker(candidates[0]);
    const run = () => giveVerdict(ids, picker.chosen());
    confirmAction({
      title: "Choose a skill",
      body: picker.field,
      action: "Learn",
      run,
      after: settle,
    });
  }
  // A user's words go into the policy only through this dialog, where they can be edited first.
  async function editTrigger() {
    const picker = await skillPicker(candidates[0]);
    const trigger = h("textarea", { required: true, rows: 3, autofocus: true }, text);
    async function run() {
      await send("POST", "policy/triggers", { ...picker.chosen(), text: trigger.value });
      await send("POST", "review/dismiss", { request_ids: ids });
      const target = targetName(picker.chosen());
      const { isSolved, text } = await routeAgain(ids[0], target);
      return { isSolved, outcome: `Added as a trigger of ${target}. ${text}` };
    }
    const body = [picker.field, field("Trigger", trigger, TRIGGER_HELP)];
    confirmAction({
      title: "Add a trigger",
      body,
      action: "Add trigger",
      run,
      after: ({ outcome, isSolved }) => settle(outcome, isSolved),
    });
  }
  async function dismiss() {
    await send("POST", "review/dismiss", { request_ids: ids });
    settle("Dismissed.");
  }
  const verdictButtons = () => [
    candidates.slice(0, OFFERED_SKILLS).map((each, position) => {
      const label = [targetName(each), h("span", { class: "muted" }, score(each.score))];
      return answerButton(`${position + 1}`, label, () => giveVerdict(ids, each).then(settle));
    }),
    answerButton("s", "Another skill…", chooseSkill),
    answerButton("o", "Out of scope", () => giveVerdict(ids, {}).then(settle)),
  ];
  const canLearn = question.can_learn && isAdmin();
  fill(
    actions,
    canLearn && verdictButtons(),
    canEdit && text && answerButton("t", "Reword as a trigger…", editTrigger),
    answerButton("d", "Dismiss", dismiss),
  );
  const origin = [
    ids.length > 1 && `${plural(ids.length, "request")} · `,
    `${question.caller} · `,
    requestLink(ids[0], timestamp(question.time)),
  ];
  const item = h(
    "li",
    { class: "stack", tabindex: 0 },
    row(badge(words(review), review === "unrouted" ? "warn" : "neutral"), hint(origin)),
    text ? h("blockquote", {}, text) : hint(`Nearest: ${candidates.map(targetName).join(", ")}`),
    actions,
  );
  return item;
}
