// The share of requests that each stage of routing decided.

import { get } from "../../core/api.js";
import { STAGES } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { count, words } from "../../core/format.js";
import { rangeQuery, requestsHref } from "../../core/range.js";
import { emptyState } from "../../ui/layout.js";
import { table } from "../../ui/table.js";
import { meter } from "../../ui/values.js";

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

/** @param {AbortSignal} signal */
async function countByStage(signal) {
  /** @type {[import("../../core/types.js").Usage, {rows: {code: string, count: number}[]}]} */
  const [usage, refusals] = await Promise.all([
    get("usage", { ...rangeQuery(), by: "stage" }, signal),
    get("refusals", rangeQuery(), signal),
  ]);
  const counts = new Map(usage.rows.map(({ stage, requests }) => [stage, requests]));
  // A request with no route reached no agent, so it is not in the ledger.
  const unrouted = refusals.rows.filter(({ code }) => code === "no_route");
  return counts.set("no_route", sum(unrouted.map((row) => row.count)));
}

/** @param {AbortSignal} signal */
export async function loadStages(signal) {
  const counts = await countByStage(signal);
  const total = sum([...counts.values()]);
  if (total === 0) return emptyState("No requests in this range", "Try a wider range.");

  /** @param {string} stage */
  const requests = (stage) => counts.get(stage) ?? 0;
  /** @param {string} stage */
  const share = (stage) =>
    meter(requests(stage) / total, { tone: stage === "no_route" ? "warn" : "neutral" });
  /** @param {string} stage */
  const link = (stage) => h("a", { href: requestsHref({ stage }) }, words(stage));
  return table(
    "Stages",
    [
      { title: "Stage", cell: link },
      { title: "Share", kind: "number", cell: share },
      { title: "Requests", kind: "number", cell: (stage) => count(requests(stage)) },
      {
        title: "Meaning",
        kind: "prose",
        cell: (stage) => h("span", { class: "muted" }, STAGES[stage]),
      },
    ],
    Object.keys(STAGES).filter(requests),
    { linked: true },
  );
}
