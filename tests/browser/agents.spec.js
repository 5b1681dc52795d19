import { expect, test } from "./support/fixtures.js";
import { card, fact, loaded, open } from "./support/pages.js";
import { REFUND } from "./support/policy.js";

test("an agent shows its price, skills, success and last error", async ({ page, shop }) => {
  await shop.ask(REFUND);
  const { id } = await shop.ask("INV crash");
  await open(page, shop, "agents");
  const billing = card(page, "billing");
  await expect(fact(billing, "Success")).toHaveText("50.0%");
  await expect(fact(billing, "Price")).toHaveText("$2.50 in, $10.00 out per million tokens");
  await expect(fact(card(page, "shipping"), "Price")).toHaveText("$0.002 a call");
  await expect(fact(card(page, "general"), "Price")).toHaveText("Not set");

  await billing.getByText("refund · 2 triggers").click();
  await expect(billing.getByText("I was charged twice")).toBeVisible();

  await expect(billing).toContainText("Agent billing answered with status 500.");
  await billing.locator(".notice").getByRole("link").click();
  await loaded(page, "Request");
  await expect(page.getByText(id)).toBeVisible();
});

test("calls in flight are counted without a reload", async ({ page, shop, agent }) => {
  await open(page, shop, "agents");
  const inFlight = fact(card(page, "shipping"), "In flight");
  await expect(inFlight).toHaveText("0");
  const lingering = shop.ask("linger", { model: "shipping" });
  await expect(inFlight).toHaveText("1");
  agent.release();
  await lingering;
  await expect(inFlight).toHaveText("0");
  await expect(fact(card(page, "shipping"), "Calls")).toHaveText("1");
});
