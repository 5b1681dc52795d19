import { expect, test } from "./support/fixtures.js";
import { button, card, column, dialog, fact, open, rows, table, toast } from "./support/pages.js";
import { KEYS, PARCEL, REFUND, SHOP, UNROUTABLE } from "./support/policy.js";
import { pastCall } from "./support/traffic.js";

test("requests are found by text, id, status and caller", async ({ page, shop }) => {
  const { id } = await shop.ask(REFUND);
  await shop.ask(UNROUTABLE);
  await shop.ask("INV crash");
  await shop.ask(PARCEL, { key: KEYS.nightly });
  await open(page, shop, "requests");
  const texts = column(table(page, "Requests"), "Text");
  const search = async (text) => {
    await page.getByRole("searchbox").fill(text);
    await button(page, "Search").click();
  };
  await expect(texts).toHaveText([PARCEL, "INV crash", UNROUTABLE, REFUND]);

  await search("penguins");
  await expect(texts).toHaveText([UNROUTABLE]);
  await search(id);
  await expect(texts).toHaveText([REFUND]);
  await search("walruses");
  await expect(page.getByText("No requests match")).toBeVisible();
  await search("");
  await expect(texts).toHaveCount(4);

  await page.getByLabel("Status").selectOption("Any error");
  await expect(texts).toHaveText(["INV crash", UNROUTABLE]);
  await page.getByLabel("Status").selectOption("No route");
  await expect(texts).toHaveText([UNROUTABLE]);
  await page.getByLabel("Status").selectOption("OK");
  await expect(texts).toHaveText([PARCEL, REFUND]);
  await button(page, "Filter").click();
  await dialog(page).getByLabel("Caller").selectOption("nightly");
  await button(page, "Apply filters").click();
  await expect(texts).toHaveText([PARCEL]);
});

test("a long list grows by pages, with no request twice", async ({ page, start }) => {
  const first = Date.now() - 3_600_000;
  const callers = Array.from({ length: 70 }, (_, index) => `caller-${index}`);
  const gateway = await start(
    SHOP,
    callers.map((caller, index) => pastCall(first + index, { caller })),
  );
  await open(page, gateway, "requests");
  await expect(rows(page, "Requests")).toHaveCount(50);
  await button(page, "Show older").click();
  await expect(column(table(page, "Requests"), "Caller")).toHaveText(callers.toReversed());
  await expect(button(page, "Show older")).toBeHidden();

  const far = rows(page, "Requests").nth(60);
  await far.getByRole("link").click();
  await expect(fact(page, "Caller")).toHaveText("caller-9");
  await page.goBack();
  await expect(far).toBeInViewport();
  await expect(page.locator(".tally")).toContainText("70 requests");
  await page.getByLabel("Range").selectOption("Last 5 minutes");
  await expect(page.getByText("No requests match")).toBeVisible();
});

test("a request shows why it was routed, its attempt, its cost and its text", async ({
  page,
  shop,
}) => {
  await shop.ask(REFUND);
  await open(page, shop, "requests");
  await page.getByText(REFUND).click();
  await expect(fact(page, "Destination")).toHaveText("billing/refund");
  await expect(fact(page, "Stage")).toHaveText("Similarity");
  await expect(rows(page, "Candidates").first()).toContainText(/billing\/refund\s*chosen/);
  await expect(fact(page, "Cost")).toHaveText("$0.0045");
  await expect(rows(page, "Attempts").locator("td")).toHaveText([
    "billing/refund",
    "OK",
    "$2.50 in, $10.00 out per million tokens",
    "1,000",
    "0",
    "200",
    /s$/,
    "$0.0045",
  ]);
  await expect(page.getByRole("group", { name: "Reply" })).toHaveText(`You said: ${REFUND}`);
});

test("a failed request shows its rule and its cause", async ({ page, shop }) => {
  const { id } = await shop.ask("INV crash");
  await open(page, shop, `request?id=${id}`);
  await expect(fact(page, "Status")).toHaveText("Agent error");
  await expect(fact(page, "Rule")).toHaveText("invoices");
  await expect(page.getByText("Agent billing answered with status 500.")).toBeVisible();
  await expect(column(table(page, "Attempts"), "Outcome")).toHaveText("Server error");
  await expect(page.getByRole("group", { name: "What the agent said" })).toContainText(
    "out of order",
  );
  await fact(page, "Policy").getByRole("link").click();
  await expect(table(page, "Versions").locator(".sought")).toBeInViewport();
});

test("a request is sent again only after a confirmation", async ({ page, shop, agent }) => {
  const { id } = await shop.ask(REFUND);
  await open(page, shop, `request?id=${id}`);
  await button(page, "Send again").click();
  await expect(dialog(page)).toContainText("will be charged");
  await button(page, "Cancel").click();

  await button(page, "Send again").click();
  expect(agent.heard).toEqual([REFUND]);
  await button(page, "Send and charge").click();
  await expect(toast(page)).toHaveText("Sent again. The answer was HTTP 200.");
  expect(agent.heard).toEqual([REFUND, REFUND]);
  await expect(page).not.toHaveURL(new RegExp(id));
  await expect(card(page, "Attempts")).toContainText("$0.0045");
});

test("a request for a route is only routed again", async ({ page, shop, agent }) => {
  const routed = await fetch(`${shop.url}/v1/route`, {
    method: "POST",
    headers: { authorization: `Bearer ${KEYS.web}` },
    body: JSON.stringify({ text: REFUND }),
  });
  await open(page, shop, `request?id=${routed.headers.get("x-usher-request-id")}`);
  await button(page, "Send again").click();
  await expect(dialog(page)).toContainText("only routed");
  await button(page, "Route again").click();
  await expect(toast(page)).toHaveText("Sent again. The answer was HTTP 200.");
  expect(agent.heard).toEqual([]);
});
