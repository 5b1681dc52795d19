// Agents: what each can do, and how it is doing now.

import { get, messageOf } from "../../core/api.js";
import { fill, h } from "../../core/dom.js";
import { notice, pageHeader } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { loadedRegion } from "../../ui/region.js";
import { agentGrid } from "./grid.js";
import { troubleNotice } from "./health.js";

const REFRESH_MS = 2000;

/** @type {import("../../core/view.js").Page} */
export function agentsPage(pageSignal) {
  const staleness = h("div", { role: "status" });
  const trouble = livePart(h("div", { role: "status" }));
  const grid = agentGrid(refresh);
  let asked = 0;
  let answered = 0;

  async function load() {
    asked += 1;
    const turn = asked;
    /** @type {{agents: import("../../core/types.js").Agent[]}} */
    const { agents } = await get("agents", {}, pageSignal);
    // An answer that was overtaken could bring back an agent that has just been removed.
    if (turn < answered) return;
    answered = turn;
    const healths = agents.map(({ name, health }) => health !== "healthy" && [name, health]);
    trouble.show(healths.filter(Boolean), () => troubleNotice(agents));
    grid.show(agents);
  }

  async function refresh() {
    try {
      await load();
      if (!grid.element.isConnected) cards.show(grid.element);
      fill(staleness);
    } catch (error) {
      const warning = notice("warn", "These figures are not updating", messageOf(error));
      if (!staleness.hasChildNodes()) fill(staleness, warning);
    }
  }

  async function poll() {
    if (pageSignal.aborted) return;
    if (!document.hidden) await refresh();
    setTimeout(poll, REFRESH_MS);
  }

  const cards = loadedRegion(() => load().then(() => grid.element));
  setTimeout(poll, REFRESH_MS);
  const about = "Health, load and queues are live. The other figures cover the last 24 hours.";
  return [pageHeader("Agents", { about }), staleness, trouble.element, cards.element];
}
