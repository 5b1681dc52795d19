import { expect, test } from "./support/fixtures.js";
import {
  button,
  card,
  column,
  expectToFit,
  fact,
  goTo,
  link,
  loaded,
  open,
  PHONE,
  rows,
  table,
} from "./support/pages.js";
import { KEYS, PARCEL, REFUND, SHOP, UNROUTABLE } from "./support/policy.js";
import { office } from "./support/workflows.js";

const attention = (page) => card(page, "Needs attention");
const tally = (page) => page.locator(".tally");

test("an outage is counted as callers saw it, and each figure agrees with its list", async ({
  page,
  start,
  agent,
}) => {
  const gateway = await start(`${SHOP}health: {failures: 2}\n`);
  await gateway.ask(REFUND);
  await open(page, gateway, "cost");
  await expect(attention(page)).toContainText("Nothing needs attention.");

  await gateway.ask("INV crash");
  agent.stop();
  for (let sent = 0; sent < 8; sent += 1) await gateway.ask("INV 7");
  for (let sent = 0; sent < 10; sent += 1) await gateway.ask(UNROUTABLE);
  await button(page, "Refresh").click();
  await expect(attention(page)).toContainText(/Agent billing is (down|resting)/);
  await expect(attention(page)).toContainText("Unrouted requests are rising");
  await expect(page.locator(".tiles a").filter({ hasText: "Errors" })).toHaveText(
    /19\s*9\sfailed, 10\srefused/,
  );
  await expect(column(table(page, "Usage"), "Agent")).toHaveText([
    /^billing/,
    "(no agent)",
    /^Total/,
  ]);
  await link(column(rows(page, "Usage"), "Refused"), "10").click();
  await expect(tally(page)).toContainText("10 requests, as of");

  await page.goBack();
  await link(attention(page), "9 requests failed in the last hour").click();
  await expect(tally(page)).toContainText("9 requests, as of");
  await expect(column(table(page, "Requests"), "Status").last()).toContainText("status 500");

  await goTo(page, "Agents");
  await expect(fact(card(page, "billing"), "Success")).toHaveText("10.0%");
  await link(card(page, "billing"), "9 failed").click();
  await expect(rows(page, "Requests")).toHaveCount(9);
});

test("a budget that refuses calls says so at the top, and leads to who spent it", async ({
  page,
  start,
}) => {
  const limits =
    "budget: {usd: 0.005, per: lifetime}\n    per_user: {budget: {usd: 1, per: month}}";
  const gateway = await start(SHOP.replace("budget: {usd: 5, per: lifetime}", limits));
  for (const user of ["ann", "bob", "ann"]) await gateway.ask(PARCEL, { user });
  await page.setViewportSize(PHONE);
  await open(page, gateway, "cost");
  const budget = rows(page, "Budgets").first();
  await expect(column(budget, "At the current pace")).toHaveText(
    /^Refusing calls\s*1 call refused.*It needed \$0.002/,
  );
  await expect(
    page.getByRole("table", { name: "Each end user of web" }).getByRole("link"),
  ).toHaveCount(2);
  await expectToFit(page);

  await link(budget, "web").click();
  await expect(column(table(page, "Usage"), "End user")).toHaveText(["ann", "bob", "Total"]);
  await expect(column(table(page, "Usage"), "Spend").last()).toHaveText("$0.004");
  await link(attention(page), "The budget of caller web is refusing calls").click();
  await expect(column(table(page, "Requests"), "Caller")).toHaveText([/^web\s*for ann$/]);
});

test("a store that is down hides nothing else, and nothing passes for well", async ({
  page,
  start,
  peers,
  watch,
}) => {
  watch.allowFailedFetch(503);
  const gateway = await start(office(peers));
  await gateway.startTask("publish", "Hello", { key: KEYS.nightly });
  await expect.poll(async () => (await gateway.admin("tasks")).counts.input_required).toBe(1);
  const json = { ...(await gateway.admin("overview")), is_store_up: false, unrouted: null };
  json.is_indexing = true;
  await page.route("**/api/overview", (route) => route.fulfill({ json }));
  const error = { code: "unavailable", message: "the store is failing" };
  await page.route("**/api/budgets", (route) => route.fulfill({ status: 503, json: { error } }));
  await open(page, gateway, "cost");
  await expect(attention(page).getByRole("listitem")).toHaveText([
    /^The store is not answering/,
    /^Stale: budgets could not be checked/,
    /^1 task waits for approval or an answer/,
    /^The triggers are still being embedded/,
  ]);
  await attention(page).getByRole("link").click();
  await expect(rows(page, "Tasks")).toHaveCount(1);
});

test("a live page turns stale while the gateway hangs", async ({ page, shop }) => {
  await page.clock.install();
  await open(page, shop, "agents");
  await loaded(page, "Agents");
  const liveness = page.locator(".liveness");
  await expect(liveness).toHaveText("Live");
  shop.pause();
  await page.clock.runFor(8000);
  await expect(liveness).toHaveText("Stale");
  await expect(page.getByText("Usher has not answered for more than 5 seconds.")).toBeVisible();
  shop.resume();
  await expect(liveness).toHaveText("Live");
  await expect(page.getByText("This page is not updating")).toHaveCount(0);
});
