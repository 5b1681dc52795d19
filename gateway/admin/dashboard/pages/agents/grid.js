// The agents' cards, which come and go as agents are registered and removed.

import { h, moveFocusTo } from "../../core/dom.js";
import { hrefTo } from "../../core/view.js";
import { button } from "../../ui/controls.js";
import { emptyState, stack } from "../../ui/layout.js";
import { agentCard } from "./card.js";

/** @import { Agent } from "../../core/types.js" */

const FIRST_BATCH = 24;
const LATER_BATCH = 100;

/** @param {() => unknown} onRemoved */
export function agentGrid(onRemoved) {
  /** @type {Map<string, ReturnType<typeof agentCard>>} */
  const cards = new Map();
  /** @type {Agent[]} */
  let known = [];
  let limit = FIRST_BATCH;

  const grid = h("div", { class: "columns" });
  const more = button("", () => {
    const firstAdded = limit;
    limit += LATER_BATCH;
    show(known);
    moveFocusTo(/** @type {HTMLElement} */ (grid.children[firstAdded]));
  });
  const footer = h("div", { class: "more" }, more);
  const advice = ["Add one to ", h("a", { href: hrefTo("policy") }, "the policy"), "."];
  const empty = h("div", { class: "card" }, emptyState("No agents", advice));
  const element = stack(grid, footer, empty);

  /** @param {Agent[]} agents */
  function show(agents) {
    known = agents;
    const shown = agents.slice(0, limit);
    const names = new Set(shown.map(({ name }) => name));
    for (const [name, card] of cards) {
      if (names.has(name)) continue;
      if (card.element.contains(document.activeElement)) moveFocusTo(element);
      card.element.remove();
      cards.delete(name);
    }
    shown.forEach((agent, index) => {
      const card = cards.get(agent.name) ?? agentCard(agent.name, onRemoved);
      cards.set(agent.name, card);
      card.update(agent);
      // A card that is in its place is left there, since moving it would drop the focus.
      const occupant = grid.children.item(index);
      if (occupant !== card.element) grid.insertBefore(card.element, occupant);
    });
    more.textContent = `Show more (${agents.length - shown.length} left)`;
    footer.hidden = agents.length === shown.length;
    empty.hidden = agents.length > 0;
  }

  return { element, show };
}
