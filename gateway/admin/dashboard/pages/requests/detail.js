// One request: why it was routed so, its tree of calls, its attempts, its cost and its text.

import { get, send, sentence } from "../../core/api.js";
import { targetName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { ABSENT, count, duration, words } from "../../core/format.js";
import { priceInWords } from "../../core/price.js";
import { protocolName } from "../../core/protocols.js";
import { changeView, param, watchView } from "../../core/view.js";
import { button } from "../../ui/controls.js";
import { explanation } from "../../ui/decision.js";
import { confirmAction } from "../../ui/dialog.js";
import { card, codeBlock, facts, hint, notice, pageHeader } from "../../ui/layout.js";
import { recordingNotice, roleNotice } from "../../ui/notices.js";
import { region } from "../../ui/region.js";
import { table } from "../../ui/table.js";
import { toast } from "../../ui/toast.js";
import {
  actionBadge,
  badge,
  costMarks,
  money,
  tag,
  timestamp,
  versionLink,
} from "../../ui/values.js";
import { callerName, statusBadge } from "./log.js";
import { callTree } from "./tree.js";

/** @import { Attempt, RequestDetail } from "../../core/types.js" */

/** @param {string} id */
const pathOf = (id) => `requests/${encodeURIComponent(id)}`;

/** @param {Attempt} attempt */
function attemptCost({ cost_usd, estimated, corrections }) {
  const marks = costMarks({ estimated, unpriced: cost_usd === null });
  return [marks, corrections > 0 && tag("corrected"), " ", money(cost_usd)];
}

/** @type {import("../../ui/table.js").Column<Attempt>[]} */
const ATTEMPT_COLUMNS = [
  {
    title: "Agent",
    kind: "name",
    cell: (each) => [targetName(each), each.kind !== "call" && tag(each.kind)],
  },
  {
    title: "Outcome",
    cell: ({ outcome }) => badge(words(outcome), outcome === "ok" ? "good" : "bad"),
  },
  { title: "Price", kind: "prose", cell: ({ price }) => (price ? priceInWords(price) : ABSENT) },
  { title: "Input", kind: "number", cell: (each) => count(each.input_tokens) },
  { title: "Cached", kind: "number", cell: (each) => count(each.cached_input_tokens) },
  { title: "Output", kind: "number", cell: (each) => count(each.output_tokens) },
  { title: "Latency", kind: "number", cell: (each) => duration(each.latency_ms) },
  { title: "Cost", kind: "number", cell: attemptCost },
];

/** @param {import("../../core/types.js").GuardHit} hit */
function guardHit({ guard, detector, direction, action }) {
  return h("div", {}, actionBadge(action), ` ${detector} in the ${direction}, by ${guard}`);
}

/** @param {RequestDetail} request */
function summary(request) {
  return facts({
    Status: statusBadge(request),
    Time: timestamp(request.time),
    Protocol: protocolName(request.endpoint),
    Caller: callerName(request),
    Team: request.team,
    "End user": request.user,
    Duration: duration(request.duration_ms),
    Tokens: `${count(request.input_tokens)} in, ${count(request.output_tokens)} out`,
    Cost: [money(request.cost_usd), costMarks(request)],
    Guards: request.guards?.map(guardHit),
    Context: request.summarised && "Older turns were summarised",
    Trace: request.trace_id && h("code", {}, request.trace_id),
    Policy: versionLink(request.policy_version),
  });
}

/** @type {Record<string, string | undefined>} */
const NOT_RESENDABLE = {
  answer: "It continued a task, so it cannot be sent again by itself.",
  step: "It was a workflow's step, so only its run can send it.",
};

/** @param {RequestDetail} request */
function confirmResend({ id, caller, recording }) {
  const onlyRoutes = recording?.purpose === "route";
  const effect = onlyRoutes
    ? `It is only routed, as ${caller}, under the policy now in force. No agent gets it, but a ` +
      "judge or a remote encoder is charged to that caller."
    : `It goes to a real agent as ${caller}, under the policy now in force, and will be charged ` +
      "to that caller. Whatever the agent did the first time, it may do again.";
  confirmAction({
    title: "Send this request again?",
    body: h("p", {}, effect),
    action: onlyRoutes ? "Route again" : "Send and charge",
    run: () => send("POST", `${pathOf(id)}/resend`, { confirm: true }),
    after: ({ request_id, status }) => {
      toast(`Sent again. The answer was HTTP ${status}.`, status < 400 ? "good" : "bad");
      changeView({ id: request_id });
    },
  });
}

/** @param {RequestDetail} request */
function recordedText(request) {
  const { recording, text } = request;
  if (!recording) {
    const reason =
      roleNotice("read recorded text, or send a request again") ||
      recordingNotice("read a request or send it again") ||
      hint("This request's text was not recorded, or is past its retention time.");
    return card("Recorded text", {}, reason);
  }
  const body = recording.request;
  const refusal = NOT_RESENDABLE[recording.purpose];
  /** @type {(title: string, content: string | null) => import("../../core/dom.js").Child} */
  const part = (title, content) => content && [h("h3", {}, title), codeBlock(title, content)];
  return card(
    "Recorded text",
    { actions: body !== null && !refusal && button("Send again", () => confirmResend(request)) },
    refusal && hint(refusal),
    part("Latest user message", text),
    part(request.error ? "What the agent said" : "Reply", recording.reply),
    part("Request body", body) || hint("The body was too large to keep, so it cannot be resent."),
  );
}

/** @param {AbortSignal} signal */
async function loadRequest(signal) {
  /** @type {RequestDetail} */
  const request = await get(pathOf(param("id") ?? ""), {}, signal);
  const { attempts, cause, error, tree } = request;
  return [
    cause && notice("warn", words(error ?? "error"), sentence(cause)),
    h(
      "div",
      { class: "columns aside" },
      card("Summary", {}, summary(request)),
      card("Why it went there", {}, explanation(request)),
    ),
    tree && callTree(request, tree),
    card(
      "Attempts",
      {},
      attempts.length
        ? table("Attempts", ATTEMPT_COLUMNS, attempts)
        : hint(request.cached ? "The cache answered it." : "No agent was called."),
    ),
    recordedText(request),
  ];
}

/** @type {import("../../core/view.js").Page} */
export function requestPage(signal) {
  const id = h("code");
  const detail = region(loadRequest);
  watchView(signal, () => {
    id.textContent = param("id") ?? "";
    detail.refresh();
  });
  return [pageHeader("Request", { about: id }), detail.element];
}
