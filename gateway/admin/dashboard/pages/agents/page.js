// Agents: what each can do, and how it is doing now.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { param } from "../../core/view.js";
import { pageHeader } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { polledRegion } from "../../ui/polling.js";
import { agentGrid } from "./grid.js";
import { troubleNotice } from "./health.js";

/** @type {import("../../core/view.js").Page} */
export function agentsPage(signal) {
  const trouble = livePart(h("div", { role: "status" }));
  const grid = agentGrid(() => cards.refresh());

  /** @param {{agents: import("../../core/types.js").Agent[]}} answer */
  function show({ agents }) {
    const healths = agents.map(({ name, health }) => health !== "healthy" && [name, health]);
    trouble.show(healths.filter(Boolean), () => troubleNotice(agents));
    // The agent that a link names comes first, since its card might be far down or not shown yet.
    const named = param("show");
    grid.show(
      agents.toSorted((one, other) => Number(other.name === named) - Number(one.name === named)),
    );
  }

  const read = () => get("agents", {}, signal);
  const cards = polledRegion(signal, { content: grid.element, read, show });
  cards.reload();
  const about = [
    cards.liveness,
    "Health, load and queues as they are now. The other figures cover the last 24 hours.",
  ];
  return [pageHeader("Agents", { about }), cards.staleness, trouble.element, cards.element];
}
