// Every budget: those that refuse calls first, and then the fullest.

import { h } from "../../core/dom.js";
import { count, exactUsd, LOCALE, plural, roundedUsd } from "../../core/format.js";
import { card, emptyState, hint, notice } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { inBatches } from "../../ui/paging.js";
import { table } from "../../ui/table.js";
import { badge, meter, relativeTime, tag, timestamp } from "../../ui/values.js";
import {
  inUnit,
  isSpent,
  linkBudgets,
  NAMELESS,
  NEARLY_SPENT,
  periodOf,
  refusalsHref,
  spendersHref,
} from "./budget-facts.js";

/** @import { Budget } from "../../core/types.js" */
/** @import { LinkedBudget } from "./budget-facts.js" */

const SOON_MS = 30 * 24 * 60 * 60_000;
const FIRST_BATCH = 10;

/**
 * @param {Budget} budget
 * @param {"limit" | "spent" | "held" | "left"} part
 */
function amount(budget, part) {
  const value = budget[part];
  if (budget.unit === "tokens") return count(Number(value));
  return h("span", { title: exactUsd(value) }, roundedUsd(value));
}

/** @param {Budget} budget */
function limit(budget) {
  return [amount(budget, "limit"), budget.unit === "tokens" && " tokens", periodOf(budget)];
}

/** @param {Budget} budget */
function used(budget) {
  const unspentTone = budget.share >= NEARLY_SPENT ? "warn" : "neutral";
  const pending = Number(budget.held) / Number(budget.limit);
  return meter(budget.share, { tone: budget.refusing ? "bad" : unspentTone, pending });
}

/** @param {Budget} budget */
function outlook(budget) {
  if (budget.refusing && budget.refused > 0) return badge("Refusing calls", "bad");
  if (isSpent(budget)) return badge("Used up", "bad");
  if (!budget.runs_out) return budget.resets ? "Lasts until it resets" : "No recent spend";
  const isSoon = Date.parse(budget.runs_out) - Date.now() < SOON_MS;
  return h("span", { class: isSoon && "warn toned" }, "Runs out ", relativeTime(budget.runs_out));
}

/** @param {LinkedBudget} budget */
function refusals(budget) {
  const { refused, refusing, last_refused: last, last_needed: needed } = budget;
  if (refused === 0) return null;
  return hint(
    h("a", { href: refusalsHref(budget) }, `${plural(refused, "call")} refused`),
    last && [", the last ", relativeTime(last)],
    refusing && needed && `. It needed ${inUnit(budget, needed)}.`,
  );
}

/** @param {LinkedBudget} budget */
function name(budget) {
  const { scope, user } = budget;
  const label = scope === "user" ? user || "(no end user)" : (NAMELESS[scope] ?? budget.name);
  // The link leads to the top of this same page.
  const link = h("a", { href: spendersHref(budget), onclick: () => scrollTo(0, 0) }, label);
  return [link, !NAMELESS[scope] && tag(scope)];
}

/** @param {Budget} budget */
function reset({ starts, resets, timezone }) {
  if (!starts || !resets) return "Never";
  const since = new Date(starts).toLocaleString(LOCALE, {
    timeZone: timezone ?? "UTC",
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
  return [relativeTime(resets), hint(`Since ${since} ${timezone ?? "UTC"}`)];
}

/** @type {import("../../ui/table.js").Column<LinkedBudget>[]} */
const COLUMNS = [
  { title: "Budget", kind: "name", cell: name },
  { title: "Limit", kind: "number", cell: limit },
  { title: "Used", kind: "number", cell: used },
  { title: "Spent", kind: "number", cell: (budget) => amount(budget, "spent") },
  { title: "Held", kind: "number", cell: (budget) => amount(budget, "held") },
  { title: "Left", kind: "number", cell: (budget) => amount(budget, "left") },
  {
    title: "At the current pace",
    kind: "prose",
    cell: (budget) => [outlook(budget), refusals(budget)],
  },
  { title: "Resets", kind: "name", cell: reset },
];

/** @param {ReturnType<typeof linkBudgets>["perUser"][number]} group */
function userBudgets({ caller, budget, users, near_limit, is_partial, top }) {
  const title = `Each end user of ${caller}: ${budget}`;
  const standing = hint(
    `${is_partial ? "At least " : ""}${plural(users, "end user has", "end users have")} spent any, `,
    `and ${count(near_limit)} four fifths or more.`,
    users > top.length && ` These ${top.length} have spent the most.`,
  );
  return [h("div", {}, h("h3", {}, title), standing), top.length > 0 && table(title, COLUMNS, top)];
}

/**
 * @param {ReturnType<typeof linkBudgets>} budgets
 * @param {number} shown How many rows to start with.
 */
function tables({ shared, perUser }, shown) {
  if (shared.length + perUser.length === 0) {
    const example = h("code", {}, "budget: {usd: 50, per: month}");
    return emptyState("No budgets", [
      "In the policy, add ",
      example,
      " to a caller, team or agent.",
    ]);
  }
  return [
    shared.length > 0 && table("Budgets", COLUMNS, inBatches(shared, shown)),
    perUser.map(userBudgets),
  ];
}

export function budgetsCard() {
  const warning = livePart(h("div"));
  const content = livePart(h("div", { class: "stack" }));

  /** @param {import("../attention/checks.js").Checks} checks */
  function show({ budgets: { data, readAt, trouble }, agents }) {
    const age = readAt && hint("These figures are from ", timestamp(readAt), ".");
    warning.show(
      [trouble],
      () => trouble && notice("warn", "The budgets are not updating", trouble, age),
    );
    if (!data) return content.show([trouble], () => !trouble && hint("Loading…"));
    const budgets = linkBudgets(data, agents.data);
    // A list that was opened further stays so.
    const shown = content.element.querySelectorAll('[aria-label="Budgets"] tbody tr').length;
    // Times such as "2 minutes ago" change even when the budgets do not.
    content.show([location.hash, readAt, budgets], () =>
      tables(budgets, Math.max(FIRST_BATCH, shown)),
    );
  }

  const about =
    "Each in its own current window, whatever the range and filters above. Select one to see who spent it.";
  return { element: card("Budgets", { about }, warning.element, content.element), show };
}
