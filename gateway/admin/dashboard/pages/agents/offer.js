// What an agent offers, and on what terms.

import { h } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { priceInWords } from "../../core/price.js";
import { facts, hint } from "../../ui/layout.js";
import { growList, inBatches } from "../../ui/paging.js";

/** @import { Agent, AgentSkill, Tool } from "../../core/types.js" */

/** @param {AgentSkill} skill */
function skillItem({ name, description, triggers, examples }) {
  const size = h("span", { class: "muted" }, ` · ${plural(triggers, "trigger")}`);
  const samples = examples.map((example) => h("li", {}, example));
  const summary = h("summary", {}, name, size);
  return h("details", {}, summary, description && hint(description), h("ul", {}, samples));
}

/** @param {Agent} agent */
function skillList({ protocol, skills }) {
  if (skills.length === 0) {
    return protocol === "mcp"
      ? "None. No tool takes routed text."
      : "None. It is reached by name, by a rule or as the fallback.";
  }
  const list = h("div", { class: "skills" });
  return [list, growList(list, inBatches(skills, 6), skillItem)];
}

/** @param {Agent} agent */
function toolList({ name: agent, tools }) {
  if (tools.length === 0) return "None";
  /** @param {Tool} tool */
  function item({ name, public_name }) {
    // Only a name that was shortened cannot be guessed.
    const alias = public_name !== `${agent}__${name}` && ` as ${public_name}`;
    return h("li", {}, h("code", {}, name, alias && h("span", { class: "muted" }, alias)));
  }
  const list = h("ul", { class: "tools", "aria-label": `Tools of ${agent}` });
  return [list, growList(list, inBatches(tools, 12), item)];
}

/** @param {Agent} agent */
export function offer(agent) {
  const { price, limits, fallback, protocol, workflow } = agent;
  const unpriced = workflow ? "None of its own. Each step is charged to its agent." : "Not set";
  return facts({
    Price: price ? priceInWords(price) : unpriced,
    Limits: limits === "no limits" ? "None" : limits,
    Fallback: fallback,
    Skills: skillList(agent),
    Tools: protocol === "mcp" && toolList(agent),
  });
}
