import { expect, test } from "./support/fixtures.js";
import {
  button,
  card,
  column,
  dialog,
  exportedCsv,
  hoverChart,
  link,
  loaded,
  open,
  rows,
  table,
} from "./support/pages.js";
import { KEYS, PARCEL, REFUND, SHOP } from "./support/policy.js";
import { DAY_MS, pastCall, repeatableRandom, tokens } from "./support/traffic.js";

const dayOf = (ms) => new Date(ms).toISOString().slice(0, 10);

/** Ten days of calls, so close together that moving midnight moves some to another day. */
function tenDays(now) {
  const random = repeatableRandom();
  return Array.from({ length: 480 }, (_, index) =>
    pastCall(now - 11 * DAY_MS + (index * DAY_MS) / 48, {
      agent: ["billing", "shipping", "general"][index % 3],
      caller: ["web", "nightly"][index % 2],
      team: ["shop", "lab", "shop", null, "lab"][index % 5],
      outcome: index % 17 === 0 ? "failed" : "ok",
      // Their sums have more digits than a float holds.
      cost_nanos: Math.floor(random() * 1e14) * 10 + 7,
      usage: tokens(Math.floor(random() * 9000), Math.floor(random() * 900)),
    }),
  );
}

/** A decimal with neither a dollar sign, commas nor trailing zeros. */
const plain = (text) =>
  text
    .replace(/[$,]/g, "")
    .replace(/(\.\d*?)0+$/, "$1")
    .replace(/\.$/, "");

test("totals equal the command line's to the last digit, in a zone other than UTC", async ({
  page,
  start,
}) => {
  const now = Date.now();
  const gateway = await start(SHOP, tenDays(now));
  const [from, to] = [dayOf(now - 8 * DAY_MS), dayOf(now - 4 * DAY_MS)];
  const report = (...words) => gateway.run("usage", "--from", from, "--to", to, ...words);
  const inKathmandu = (...words) => report("--timezone", "Asia/Kathmandu", ...words);

  await open(page, gateway, "cost");
  await page.getByLabel("Range").selectOption("Custom");
  await page.getByLabel("From").fill(from);
  await page.getByLabel("To", { exact: true }).fill(to);
  await page.getByLabel("Time zone").fill("Asia/Kathmandu");
  await page.keyboard.press("Enter");
  await expect(page.getByText(/^Each .*, in Asia\/Kathmandu$/)).toBeVisible();

  for (const by of ["Skill", "Caller", "Agent", "Team"]) {
    await link(page.getByLabel("Split by"), by).click();
    await expect(card(page, `Spend by ${by.toLowerCase()}`)).toBeVisible();
    const usage = JSON.parse(await inKathmandu("--by", by.toLowerCase(), "--json"));
    const expected = [...usage.rows, usage.total];
    const shown = async (title) =>
      (await column(table(page, "Usage"), title).allTextContents()).map(plain);
    expect(await shown("Spend")).toEqual(expected.map((row) => plain(row.cost_usd)));
    expect(await shown("Requests")).toEqual(expected.map((row) => `${row.requests}`));
    const query = new URLSearchParams({ from, to, timezone: "Asia/Kathmandu", by });
    const failures = await gateway.admin(`failures?${query}`);
    const same = (row) => (other) =>
      ["agent", by.toLowerCase()].every((id) => row[id] === other[id]);
    const failed = usage.rows.map((row) => failures.rows.find(same(row))?.failed ?? 0);
    expect(await shown("Failed")).toEqual([...failed, failures.total.failed].map(String));
    expect(await shown("Tokens")).toEqual(
      expected.map((row) => `${row.input_tokens + row.output_tokens}`),
    );
  }

  const { total } = JSON.parse(await inKathmandu("--json"));
  expect(plain(await page.locator(".tiles .money").textContent())).toBe(total.cost_usd);
  expect(JSON.parse(await report("--json")).total.cost_usd).not.toBe(total.cost_usd);
  const cells = (text) =>
    text
      .trim()
      .split("\n")
      .map((line) => line.split(","));
  const printed = cells(await inKathmandu("--by", "team", "--csv"));
  const exported = cells(await exportedCsv(page));
  const numeric = (row) => row.map((cell) => cell.replace(/\.0$/, ""));
  expect(exported.map((row) => row.slice(0, printed[0].length))).toEqual(printed.map(numeric));
});

test("the chart puts a call on its day in the chosen zone", async ({ page, start }) => {
  const day = Date.parse(dayOf(Date.now() - 20 * DAY_MS));
  const eveningInUtc = day + (20 / 24) * DAY_MS;
  const gateway = await start(SHOP, [pastCall(eveningInUtc, { cost_nanos: 1_250_000_000 })]);
  const nextDay = new Date(day + DAY_MS).toLocaleDateString("en-US", {
    timeZone: "UTC",
    weekday: "short",
    month: "short",
    day: "numeric",
  });
  await open(page, gateway, "cost?range=30d&zone=Asia/Tokyo");
  await expect((await hoverChart(page)).locator("p")).toHaveText([nextDay, "billing $1.25"]);
});

test("each figure can be charted, and a legend entry hides its line", async ({ page, start }) => {
  const gateway = await start(SHOP, tenDays(Date.now()));
  await open(page, gateway, "cost");
  for (const figure of [
    "Tokens",
    "Requests",
    "Errors",
    "p50 latency",
    "p95 latency",
    "p99 latency",
  ]) {
    await page.getByLabel("Figure to chart").getByText(figure, { exact: true }).click();
    const lines = figure.endsWith("latency") ? 4 : 3;
    const charted = figure === "Errors" ? "Failed calls" : figure;
    await expect(card(page, `${charted} by agent`).locator(".trace")).toHaveCount(lines);
  }
  await button(page.getByLabel("Legend"), "billing").click();
  await expect(page.locator(".trace")).toHaveCount(3);
});

test("rows lead from agents to skills, callers and requests, and Back returns", async ({
  page,
  shop,
}) => {
  for (const text of [REFUND, REFUND, "INV 7", PARCEL]) await shop.ask(text);
  await open(page, shop, "cost");
  const usage = table(page, "Usage");
  await expect(column(usage, "Spend")).toHaveText(["$0.0135", "$0.002", "$0.0155"]);
  await link(usage, "billing").click();
  await expect(column(usage, "Skill")).toHaveText(["billing/refund", "billing/invoice", "Total"]);
  await link(usage, "billing/refund").click();
  await expect(column(usage, "Caller")).toHaveText(["web", "Total"]);
  await link(usage, "web").click();
  await expect(column(table(page, "Requests"), "Text")).toHaveText([REFUND, REFUND]);

  await page.goBack();
  await expect(column(usage, "Spend")).toHaveText(["$0.009", "$0.009"]);
  await button(page, "Remove filter Skill: refund").click();
  await expect(column(usage, "Spend")).toHaveText(["$0.0135", "$0.0135"]);
});

test("estimated and unpriced calls are marked, and a filter can select no team", async ({
  page,
  shop,
}) => {
  await shop.ask("INV unmetered");
  await shop.ask("Hello", { key: KEYS.nightly, model: "general" });
  await open(page, shop, "cost");
  const usage = table(page, "Usage");
  await expect(column(usage, "Agent")).toHaveText([
    /^billing\s*1 estimated$/,
    /^general\s*1 unpriced$/,
    /^Total\s*1 estimated\s*1 unpriced$/,
  ]);

  await button(page, "Filter").click();
  await dialog(page).getByLabel("Team").selectOption("(none)");
  await button(page, "Apply filters").click();
  await expect(column(usage, "Spend")).toHaveText(["–", "–"]);
  await expect(page.getByText("No call had a price")).toBeVisible();
});

test("a budget shows what is spent, held and left, and when it runs out", async ({
  page,
  shop,
  agent,
}) => {
  await shop.ask(REFUND);
  const lingering = shop.ask("linger", { model: "shipping" });
  await expect.poll(() => agent.heard).toContain("linger");
  await open(page, shop, "cost");
  const budget = rows(page, "Budgets").filter({ hasText: "web" });
  await expect(column(budget, "Limit")).toHaveText("$5.00 in all");
  await expect(column(budget, "Spent")).toHaveText("$0.0045");
  await expect(column(budget, "Held")).toHaveText("$0.002");
  await expect(column(budget, "Left").locator("span")).toHaveAttribute("title", "$4.9935");
  await expect(column(budget, "At the current pace")).toHaveText(/^Runs out in \d+ /);

  agent.release();
  await lingering;
  await button(page, "Refresh").click();
  await expect(column(budget, "Spent")).toHaveText("$0.0065");
  await expect(column(budget, "Held")).toHaveText("$0.00");
});

test("a spent budget comes first, and says so", async ({ page, start }) => {
  const gateway = await start(SHOP, [pastCall(Date.now() - 40 * DAY_MS, { cost_nanos: 5e9 })]);
  await open(page, gateway, "cost");
  await expect(column(table(page, "Budgets"), "At the current pace")).toHaveText([
    "Used up",
    "No recent spend",
  ]);
});

test("a zone or a range that makes no sense is explained", async ({ page, shop, watch }) => {
  watch.allowFailedFetch(400);
  await open(page, shop, "cost?range=custom&from=2025-03-09&to=2025-03-01");
  await loaded(page, "Cost");
  await expect(page.getByRole("alert")).toContainText("The range ends before it starts.");

  const zone = page.getByLabel("Time zone");
  await zone.fill("Mars/Olympus");
  await zone.press("Enter");
  await expect(zone).toHaveJSProperty(
    "validationMessage",
    "Give a zone such as Asia/Tokyo, or +05:30.",
  );
  expect(page.url()).not.toContain("Mars");

  for (const [view, says] of [
    ["cost?zone=JST", "JST is not a time zone. Give a zone such as Asia/Tokyo"],
    ["cost?range=custom&to=9999-12-31", "The range cannot have 9999-12-31. Give a day from 2000"],
    ["cost?by=colour", "Usage cannot be split by colour."],
    ["cost?colour=red", "This page has no filter colour"],
    ["tasks?state=lost", "No task has the state lost."],
  ]) {
    await page.goto(`${shop.dashboard}/#/${view}`);
    await expect(page.locator(".notice").filter({ hasText: says })).toBeVisible();
  }
});
