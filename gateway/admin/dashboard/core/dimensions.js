// The dimensions that usage can be split and filtered by.

import { keyLabel } from "./key-names.js";
import { session } from "./session.js";
import { currentView } from "./view.js";

/** @import { Dimension, Group } from "./types.js" */

/** @type {Record<Dimension, string>} */
const LABELS = {
  agent: "Agent",
  skill: "Skill",
  caller: "Caller",
  team: "Team",
  stage: "Stage",
  user: "End user",
  model: "Model",
  key: "Key",
  month: "Month",
};

export const TAG_PREFIX = "tag:";

/** All but the tags. */
export const DIMENSION_IDS = Object.keys(LABELS);

/** @param {string} id */
export const isTag = (id) => id.startsWith(TAG_PREFIX);

/** @param {string} id */
export const isDimension = (id) => DIMENSION_IDS.includes(id) || isTag(id);

/**
 * A month is chosen by the range.
 * @param {string} id
 */
export const isFilter = (id) => isDimension(id) && id !== "month";

/**
 * Whether requests that ended in an error are counted by it.
 * @param {Dimension} id
 */
export const countsFailures = (id) => ["agent", "skill", "caller", "team", "stage"].includes(id);

/** @param {Dimension} id */
export const labelOf = (id) => (isTag(id) ? `Tag ${id.slice(TAG_PREFIX.length)}` : LABELS[id]);

/**
 * Its name within a sentence.
 * @param {Dimension} id
 */
export const nounOf = (id) => labelOf(id).replace(/^./, (letter) => letter.toLowerCase());

/**
 * What each stage of routing means, in the order in which they are tried.
 * @type {Record<string, string>}
 */
export const STAGES = {
  explicit: "The request named its agent",
  rule: "A rule matched",
  similarity: "The text was close to a trigger",
  classifier: "The classifier was sure enough",
  conversation: "An earlier turn chose the agent",
  judge: "The judge picked among the candidates",
  fallback: "Nothing matched, so the fallback took it",
  guard: "A guard asked its agent",
  summary: "Older turns were summarised",
  no_route: "Nothing matched, so it was refused",
};

/**
 * The filters in the address. An empty one means "none", such as no team. An operator who has only
 * some teams always sees one of them.
 */
export function currentFilters() {
  /** @type {Record<string, string | undefined>} */
  const params = { ...(session.teams && { team: session.teams[0] }), ...currentView().params };
  return Object.fromEntries(Object.entries(params).filter(([id]) => isFilter(id)));
}

/**
 * The filters that select one group. A skill's name is unique only within its agent.
 * @param {Group} group
 * @param {Dimension} dimension
 */
export function filtersFor(group, dimension) {
  const own = { [dimension]: group[dimension] ?? "" };
  return dimension === "skill" ? { agent: group.agent, ...own } : own;
}

/** @param {Group} target */
export const targetName = ({ agent, skill }) => [agent, skill].filter(Boolean).join("/");

/**
 * @param {Group} group
 * @param {Dimension} dimension
 */
export function groupName(group, dimension) {
  const name = group[dimension];
  if (dimension === "skill" && group.agent) {
    return name ? targetName(group) : `${group.agent} (no skill)`;
  }
  if (!name) return `(no ${nounOf(dimension)})`;
  return dimension === "key" ? keyLabel(name) : name;
}
