// One agent's card, which follows the agent as it changes.

import { h } from "../../core/dom.js";
import { protocolName } from "../../core/protocols.js";
import { between } from "../../core/range.js";
import { hrefTo } from "../../core/view.js";
import { card } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { badge } from "../../ui/values.js";
import { activity } from "./activity.js";
import { endpointTable } from "./endpoints.js";
import { agentHealth } from "./health.js";
import { offer } from "./offer.js";
import { registration, removeButton } from "./registration.js";
import { planTable } from "./workflow.js";

/** @import { Agent } from "../../core/types.js" */

/**
 * A workflow's cost is charged to the agents of its steps, so it is found by its runs.
 * @param {Agent} agent
 */
function linksOf({ name: agent, workflow, since }) {
  return [
    workflow
      ? h("a", { href: hrefTo("tasks", { agent }) }, "Runs")
      : h("a", { href: hrefTo("cost", { ...between(since), agent, by: "skill" }) }, "Cost"),
    h("a", { href: hrefTo("requests", { ...between(since), agent }) }, "Requests"),
  ];
}

/**
 * @param {string} name
 * @param {() => unknown} onRemoved
 */
export function agentCard(name, onRemoved) {
  const standing = livePart(h("span", { class: "standing" }));
  const removal = livePart(h("span", { class: "removal" }));
  const figures = livePart(h("div", { class: "stack activity" }));
  const endpoints = livePart(h("div", { class: "endpoints" }));
  const plan = livePart(h("div", { class: "plan" }));
  const links = livePart(h("span", { class: "row" }));
  const terms = livePart(h("div"));
  const lease = livePart(h("p", { class: "hint" }));

  /** @param {Agent} agent */
  function update(agent) {
    const { protocol, registered, price, limits, fallback, skills, tools, workflow } = agent;
    const healths = agent.endpoints.map(({ health }) => health);
    standing.show([protocol, healths], () => [badge(protocolName(protocol)), agentHealth(agent)]);
    links.show([protocol, agent.since], () => linksOf(agent));
    removal.show(registered, () => registered && removeButton(name, onRemoved));
    const { in_flight, queued, requests, since, last_day, last_error } = agent;
    figures.show([in_flight, queued, requests, since, last_day, last_error, workflow], () =>
      activity(agent),
    );
    endpoints.show([agent.endpoints, agent.weights], () => !workflow && endpointTable(agent));
    plan.show([workflow?.steps], () => workflow && planTable(name, workflow.steps));
    terms.show([protocol, price, limits, fallback, skills, tools], () => offer(agent));
    lease.show(registration(agent), () => registration(agent));
  }

  const actions = [links.element, removal.element];
  const body = [figures, endpoints, plan, terms, lease].map(({ element }) => element);
  return { element: card(name, { about: standing.element, actions }, body), update };
}
