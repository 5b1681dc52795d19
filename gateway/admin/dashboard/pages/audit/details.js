// What an entry of the audit log says, beyond its actor and action.

import { h } from "../../core/dom.js";
import { timeSpan, words } from "../../core/format.js";
import { hrefTo } from "../../core/view.js";
import { hint } from "../../ui/layout.js";
import { phrase } from "../../ui/phrase.js";
import { requestLink, tag, taskLink, versionLink } from "../../ui/values.js";

/** @import { Child } from "../../core/dom.js" */
/** @import { AuditEntry } from "../../core/types.js" */
/** @typedef {Record<string, unknown>} Detail */

/** @param {unknown} text */
const named = (text) => h("strong", {}, `${text}`);

/** @param {Detail} detail */
function toolCall({ agent, tool, user, outcome, request_id }) {
  return [
    "Called ",
    requestLink(`${request_id}`, `${agent}/${tool}`),
    typeof user === "string" && [" for ", named(user)],
    tag(words(`${outcome}`), outcome === "ok" ? "good" : "bad"),
  ];
}

/** @param {Detail} detail */
function registration({ agent, lease_seconds: lease }) {
  const term = typeof lease === "number" ? `a lease of ${timeSpan(lease)}` : "no lease";
  return ["Registered ", named(agent), `, with ${term}`];
}

/**
 * @param {string} verb
 * @returns {(detail: Detail) => Child}
 */
function taskChange(verb) {
  return ({ task, caller, agent }) => [
    `${verb} `,
    taskLink(`${task}`, `a task of ${agent}`),
    " for ",
    named(caller),
  ];
}

/** @param {Detail} detail */
function taskAnswer(detail) {
  const { task, agent, caller, step, approved, comment, by } = detail;
  if (typeof approved !== "boolean") return taskChange("Answered")(detail);
  return [
    `${approved ? "Approved" : "Rejected"} the step `,
    named(step),
    " of ",
    taskLink(`${task}`, agent ? `a task of ${agent}` : "a task"),
    typeof caller === "string" && [" for ", named(caller)],
    typeof by === "string" && [", as ", named(by)],
    typeof comment === "string" && comment && hint(comment),
  ];
}

/** @param {Detail} detail */
function refusal({ key, key_name: name, ...rest }) {
  if (typeof key !== "string") return pairs(rest);
  const link = h("a", { href: hrefTo("keys") }, name ? `${name} (${key})` : key);
  return [h("p", {}, "The key ", link, " was used, and is no longer valid."), pairs(rest)];
}

/** @param {Detail} detail */
function policyChange({ removed_limits: limits, version, ...rest }) {
  const removed = Array.isArray(limits) ? limits : [];
  const describe = (/** @type {string} */ limit) =>
    h("p", {}, phrase(limit), tag("Limit removed", "warn"));
  const link =
    typeof version === "string" &&
    h(
      "span",
      { class: "pair" },
      h("span", { class: "muted" }, "version"),
      " ",
      versionLink(version),
    );
  return [link, pairs(rest), removed.map(describe)];
}

/** @type {Record<string, (detail: Detail) => Child>} */
const SENTENCES = {
  "policy.load": policyChange,
  "policy.apply": policyChange,
  "policy.roll_back": policyChange,
  "tool.call": toolCall,
  "agent.register": registration,
  "agent.remove": ({ agent }) => ["Removed ", named(agent)],
  "agent.expire": ({ agent }) => ["Removed ", named(agent), ", whose lease ran out"],
  "task.retry": taskChange("Retried"),
  "task.cancel": taskChange("Cancelled"),
  "task.dismiss": taskChange("Dismissed"),
  "task.answer": taskAnswer,
  "task.verdict": taskAnswer,
  "replica.write_off": ({ replica, host }) => [
    "Wrote off the dead replica ",
    named(replica),
    ` on ${host}`,
  ],
  refused: refusal,
};

/** @param {Detail} detail */
function pairs(detail) {
  return Object.entries(detail)
    .filter(([, value]) => value !== null)
    .map(([name, value]) =>
      h(
        "span",
        { class: "pair" },
        h("span", { class: "muted" }, name),
        " ",
        typeof value === "string" ? value : JSON.stringify(value),
      ),
    );
}

/** @param {AuditEntry} entry */
export function details({ action, detail }) {
  return detail && (SENTENCES[action] ?? pairs)(detail);
}
