// Agents: what each can do, and how it is doing now.

import { get, messageOf, sentence } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { count, duration, percent, plural, roundedUsd, words } from "../core/format.js";
import { priceInWords } from "../core/price.js";
import { hrefTo } from "../core/view.js";
import { card, emptyState, facts, hint, notice, pageHeader, stack } from "../ui/layout.js";
import { growList, inBatches } from "../ui/paging.js";
import { loadedRegion } from "../ui/region.js";
import { costMarks, requestLink, timestamp } from "../ui/values.js";

/** @import { Agent, AgentSkill, Figures } from "../core/types.js" */

const REFRESH_MS = 2000;
const HEALTHY = 0.9;

/** @param {Figures} figures */
function spend(figures) {
  if (figures.unpriced > 0 && figures.cost_usd === null) return "Unpriced";
  return [roundedUsd(figures.cost_usd ?? 0), h("div", { class: "marks" }, costMarks(figures))];
}

/** @param {Agent} agent */
function health({ in_flight, success_rate, last_day, last_error }) {
  const isFailing = success_rate !== null && success_rate < HEALTHY;
  const figures = {
    "In flight": count(in_flight),
    Success: h("span", { class: isFailing && "bad toned" }, percent(success_rate)),
    Calls: count(last_day.attempts),
    p95: duration(last_day.p95_ms),
    Spend: spend(last_day),
  };
  const error =
    last_error &&
    notice(
      "warn",
      `Last error: ${words(last_error.code)}`,
      sentence(last_error.message),
      requestLink(last_error.request_id, timestamp(last_error.time)),
    );
  return [facts(figures, "figures"), error];
}

/** @param {AgentSkill} skill */
function skillItem({ name, description, triggers, examples }) {
  const size = h("span", { class: "muted" }, ` · ${plural(triggers, "trigger")}`);
  const samples = examples.map((example) => h("li", {}, example));
  const summary = h("summary", {}, name, size);
  return h("details", {}, summary, description && hint(description), h("ul", {}, samples));
}

/**
 * @param {Agent} agent
 * @param {HTMLElement} status
 */
function agentCard({ name, origin, price, limits, skills }, status) {
  const list = h("div", { class: "skills" });
  const more = growList(list, inBatches(skills, 6), skillItem);
  const actions = [
    h("a", { href: hrefTo("cost", { agent: name, by: "skill" }) }, "Cost"),
    h("a", { href: hrefTo("requests", { agent: name }) }, "Requests"),
  ];
  const settings = facts({
    Price: price ? priceInWords(price) : "Not set",
    Limits: limits === "no limits" ? "None" : limits,
    Skills:
      skills.length > 0
        ? [list, more]
        : "None. It is reached by name, by a rule or as the fallback.",
  });
  return card(name, { about: origin, actions }, status, settings);
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Agent[]>}
 */
const loadAgents = async (signal) => (await get("agents", {}, signal)).agents;

/** @type {import("../core/view.js").Page} */
export function agentsPage(pageSignal) {
  /**
   * Only these parts are refreshed, so that an opened skill stays open.
   * @type {Map<string, {element: HTMLElement, shown: string}>}
   */
  const statuses = new Map();
  const staleness = h("div", { role: "status" });

  /** @param {Agent} agent */
  function newCard(agent) {
    const element = stack(health(agent));
    statuses.set(agent.name, { element, shown: JSON.stringify(agent) });
    return agentCard(agent, element);
  }

  /** @param {Agent} agent */
  function update(agent) {
    const status = statuses.get(agent.name);
    if (!status || status.shown === JSON.stringify(agent)) return;
    status.shown = JSON.stringify(agent);
    fill(status.element, health(agent));
  }

  async function poll() {
    if (pageSignal.aborted) return;
    try {
      if (!document.hidden) (await loadAgents(pageSignal)).forEach(update);
      fill(staleness);
    } catch (error) {
      const warning = notice("warn", "These figures are not updating", messageOf(error));
      if (!staleness.hasChildNodes()) fill(staleness, warning);
    }
    setTimeout(poll, REFRESH_MS);
  }

  const cards = loadedRegion(async (signal) => {
    const agents = await loadAgents(signal);
    if (agents.length === 0) {
      const advice = ["Add one to ", h("a", { href: hrefTo("policy") }, "the policy"), "."];
      return h("div", { class: "card" }, emptyState("No agents", advice));
    }
    const grid = h("div", { class: "columns" });
    return [grid, growList(grid, inBatches(agents, 24), newCard)];
  });
  setTimeout(poll, REFRESH_MS);
  const about = "Calls in flight are live. The other figures cover the last 24 hours.";
  return [pageHeader("Agents", { about }), staleness, cards.element];
}
