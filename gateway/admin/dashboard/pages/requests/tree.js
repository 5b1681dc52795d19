// The tree of calls between agents that a request is part of.

import { targetName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { duration, plural } from "../../core/format.js";
import { card, hint, notice } from "../../ui/layout.js";
import { growList, growUpwards, inBatches } from "../../ui/paging.js";
import { costMarks, money, placesOf, requestLink, tag } from "../../ui/values.js";
import { isForTask, statusBadge } from "./log.js";

/** @import { LoggedRequest, RequestDetail, Tree } from "../../core/types.js" */
/** @typedef {{request?: LoggedRequest, parent?: Call, children: Call[]}} Call */

const SHOWN_SIBLINGS = 25;

/**
 * A request is listed only once it ends, so a parent can be missing. It gets a blank in its place,
 * under the root, since its own parent is unknown.
 * @param {string} rootId
 * @param {LoggedRequest[]} requests
 */
function linkUp(rootId, requests) {
  const byId = new Map(requests.map((request) => [request.id, request]));
  /** @type {Call} */
  const root = { request: byId.get(rootId), children: [] };
  const calls = new Map([[rootId, root]]);

  /**
   * @param {string} id
   * @returns {Call}
   */
  function place(id) {
    const placed = calls.get(id);
    if (placed) return placed;
    const request = byId.get(id);
    const call = { request, parent: place(request?.parent ?? rootId), children: [] };
    call.parent.children.push(call);
    calls.set(id, call);
    return call;
  }

  for (const { id } of requests) place(id);
  return { root, calls };
}

/**
 * @param {LoggedRequest} request
 * @param {boolean} isCurrent
 * @param {number} places
 */
function callLine(request, isCurrent, places) {
  const link = requestLink(request.id, `${request.caller} → ${targetName(request) || "no agent"}`);
  link.ariaCurrent = isCurrent ? "page" : null;
  const kind = isForTask(request) && tag(request.endpoint);
  return h(
    "div",
    { class: "call" },
    h("span", {}, link, kind, isCurrent && tag("this request"), costMarks(request)),
    statusBadge(request),
    h("span", { class: "amount" }, duration(request.duration_ms)),
    h("span", { class: "amount" }, money(request.cost_usd, places)),
  );
}

/**
 * @param {RequestDetail} current
 * @param {Tree} tree
 */
export function callTree(current, { requests, cost_usd, truncated }) {
  const { root, calls } = linkUp(current.root ?? current.id, requests);
  const places = placesOf(requests);
  const toCurrent = new Set();
  for (let call = calls.get(current.id); call; call = call.parent) toCurrent.add(call);

  /** @param {Call[]} siblings */
  function branches(siblings) {
    // However many there are, the first batch is the one on the way to the current request.
    const position = siblings.findIndex((call) => toCurrent.has(call));
    const start = Math.max(0, position - (position % SHOWN_SIBLINGS));
    const list = h("ul");
    const later = growList(list, inBatches(siblings.slice(start), SHOWN_SIBLINGS), item);
    return [start > 0 && growUpwards(list, siblings.slice(0, start), item), list, later];
  }

  /**
   * @param {Call} call
   * @returns {HTMLElement}
   */
  function item({ request, children }) {
    const line = request
      ? callLine(request, request.id === current.id, places)
      : h("div", { class: "call muted" }, "A request that is still running, or is no longer kept");
    return h("li", {}, line, children.length > 0 && branches(children));
  }

  const marks = costMarks({
    estimated: requests.filter(({ estimated }) => estimated).length,
    unpriced: requests.filter(({ unpriced }) => unpriced).length,
  });
  const isUnknown = cost_usd === null && requests.some(({ unpriced }) => unpriced);
  const amount = h("strong", {}, isUnknown ? "unknown" : money(cost_usd));
  const total = h("p", {}, "Total cost ", amount, marks);
  const isPartial = [...calls.values()].some(({ request }) => !request);
  return card(
    "Tree of calls",
    { about: plural(requests.length, "request"), actions: total },
    truncated &&
      notice(
        "warn",
        "This tree is too large to list",
        "Its later calls and their cost are left out.",
      ),
    h("ul", { class: "tree" }, item(root)),
    isPartial && hint("The total covers only the requests that are listed."),
  );
}
