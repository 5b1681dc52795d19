// Agents: what each can do, and how it is doing now.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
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
    grid.show(agents);
  }

  const read = () => get("agents", {}, signal);
  const cards = polledRegion(signal, { content: grid.element, read, show });
  cards.reload();
  const about = "Health, load and queues are live. The other figures cover the last 24 hours.";
  return [pageHeader("Agents", { about }), cards.staleness, trouble.element, cards.element];
}
