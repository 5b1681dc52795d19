// Health in words and shapes, so that none of it rests on colour.

import { h } from "../../core/dom.js";
import { count, plural } from "../../core/format.js";
import { notice } from "../../ui/layout.js";
import { badge } from "../../ui/values.js";

/** @import { Agent, Health } from "../../core/types.js" */

const MOST_NAMED = 10;

/** @type {Record<Health, {label: string, shape: string, tone: "good" | "neutral" | "warn" | "bad"}>} */
const LOOKS = {
  healthy: { label: "Healthy", shape: "✓", tone: "good" },
  unknown: { label: "Unknown", shape: "?", tone: "neutral" },
  failing: { label: "Failing", shape: "!", tone: "warn" },
  resting: { label: "Resting", shape: "!", tone: "warn" },
  out: { label: "Out", shape: "✕", tone: "bad" },
  unsupported: { label: "Unsupported", shape: "✕", tone: "bad" },
};

/** @param {Health} health */
export function healthBadge(health) {
  const { label, shape, tone } = LOOKS[health];
  const element = badge(label, tone);
  element.dataset.shape = shape;
  return element;
}

/** @param {{health: Health}} subject */
export const isUnwell = ({ health }) => health !== "healthy" && health !== "unknown";

/**
 * An agent is as healthy as its best endpoint, which would hide trouble at the others.
 * @param {Agent} agent
 */
export function agentHealth(agent) {
  const { health, endpoints } = agent;
  const unwell = endpoints.filter(isUnwell).length;
  const share = `${count(unwell)} of ${plural(endpoints.length, "endpoint")} not healthy`;
  return [healthBadge(health), unwell > 0 && !isUnwell(agent) && badge(share, "warn")];
}

/**
 * Names the agents in trouble, since their cards may be far down the page or not shown yet.
 * @param {Agent[]} agents
 */
export function troubleNotice(agents) {
  const unwell = agents.filter(isUnwell);
  if (unwell.length === 0) return null;
  const named = unwell
    .slice(0, MOST_NAMED)
    .map(({ name, health }) => h("span", { class: "pair" }, name, " ", healthBadge(health)));
  const others = unwell.length > MOST_NAMED && `and ${count(unwell.length - MOST_NAMED)} more`;
  const title = `${plural(unwell.length, "agent is", "agents are")} not healthy`;
  return notice("warn", title, h("p", {}, named, others));
}
