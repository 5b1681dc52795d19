import { expect, test } from "./support/fixtures.js";
import {
  button,
  card,
  column,
  dialog,
  fact,
  link,
  open,
  rows,
  table,
  toast,
} from "./support/pages.js";
import { LEARNING_SHOP, REFUND, SHOP, UNROUTABLE } from "./support/policy.js";
import { pastCall } from "./support/traffic.js";

async function route(page, text) {
  await page.getByLabel("Message").fill(text);
  await button(page, "Route").click();
}

test("the playground routes as any of today's callers, and calls no agent", async ({
  page,
  start,
  agent,
}) => {
  const gateway = await start(SHOP, [pastCall(Date.now() - 60_000, { caller: "retired" })]);
  await open(page, gateway, "routing");
  await route(page, REFUND);
  await expect(fact(page, "Destination")).toHaveText("billing/refund");

  const caller = page.getByLabel("As caller");
  await expect(caller.locator("option")).toHaveText(["Anyone", "web", "nightly"]);
  await caller.selectOption("nightly");
  await route(page, REFUND);
  await expect(fact(page, "Stage")).toHaveText("No route");
  expect(agent.heard).toEqual([]);
});

test("a barred candidate says what bars it", async ({ page, start }) => {
  const text = "I do not want my money back";
  const gateway = await start(
    SHOP.replace("      refund:\n", `$&        counter_examples: [${text}]\n`),
  );
  await open(page, gateway, "routing");
  await route(page, text);
  const candidate = rows(page, "Candidates").filter({ hasText: "billing/refund" });
  await expect(candidate).toContainText(/barred.*counter-example/);
});

test("stages show their shares, and lead to their requests", async ({ page, shop }) => {
  for (const text of [REFUND, REFUND, "INV 7", UNROUTABLE]) await shop.ask(text);
  await open(page, shop, "routing");
  const stages = table(page, "Stages");
  await expect(column(stages, "Stage")).toHaveText(["Rule", "Similarity", "No route"]);
  await expect(column(stages, "Share")).toHaveText(["25.0%", "50.0%", "25.0%"]);
  await link(stages, "No route").click();
  await expect(column(table(page, "Requests"), "Text")).toHaveText([UNROUTABLE]);
});

test("a user's message is edited before it is saved as a trigger", async ({ page, shop }) => {
  const personal = `${UNROUTABLE} Thanks, Wilhelmina`;
  expect((await shop.ask(personal)).status).toBe(422);
  await open(page, shop, "routing");
  const add = button(page, "Reword as a trigger…");
  await add.click();
  await expect(dialog(page).getByLabel("Trigger")).toHaveValue(personal);
  await expect(dialog(page).getByLabel("Trigger")).toBeFocused();
  await button(page, "Cancel").click();
  expect(await shop.policyOnDisk()).not.toContain(UNROUTABLE);

  await add.click();
  await dialog(page).getByLabel("Skill").selectOption("shipping/track");
  await dialog(page).getByLabel("Trigger").fill(UNROUTABLE);
  await button(page, "Add trigger").click();
  await expect(toast(page)).toHaveText(
    "Added as a trigger of shipping/track. The request now goes there.",
  );
  expect(await shop.policyOnDisk()).toContain(UNROUTABLE);
  expect(await shop.policyOnDisk()).not.toContain("Wilhelmina");
  expect((await shop.ask(UNROUTABLE)).status).toBe(200);
  await page.reload();
  await expect(page.getByText("Nothing to review")).toBeVisible();
});

test("a request can be reworded for any skill, or dismissed", async ({ page, shop }) => {
  await shop.ask(UNROUTABLE);
  await shop.ask("Sing a sea shanty");
  await open(page, shop, "routing");
  const item = (hasText) => card(page, "Review").getByRole("listitem").filter({ hasText });
  await button(item("shanty"), "Dismiss").click();
  await expect(item("shanty")).toContainText("Dismissed.");

  await button(item(UNROUTABLE), "Reword as a trigger…").click();
  await dialog(page).getByLabel("Skill").selectOption("billing/invoice");
  await dialog(page).getByLabel("Trigger").fill("A question about birds");
  await button(page, "Add trigger").click();
  await expect(item(UNROUTABLE)).toContainText(
    "Added as a trigger of billing/invoice. But the request still fits no skill",
  );
  expect(await shop.policyOnDisk()).toMatch(/last order\n +- "?A question about birds/);
  await page.reload();
  await expect(page.getByText("Nothing to review")).toBeVisible();
});

test("questions are answered from the keyboard, and verdicts rolled back", async ({
  page,
  start,
}) => {
  const shop = await start(LEARNING_SHOP);
  const shanty = "Sing a sea shanty";
  for (const text of [UNROUTABLE, UNROUTABLE, UNROUTABLE, shanty]) await shop.ask(text);
  await open(page, shop, "routing");
  const items = card(page, "Review").getByRole("listitem");
  await expect(items).toContainText([/3 requests.*penguins/, shanty]);
  await expect(column(table(page, "Missing skills"), "Requests")).toHaveText(["3"]);

  await items.first().focus();
  await page.keyboard.press("s");
  await dialog(page).getByLabel("Skill").selectOption("billing/invoice");
  await button(dialog(page), "Learn").press("Enter");
  await expect(items.first()).toContainText("Learned as billing/invoice.");
  await expect(items.last()).toBeFocused();
  await page.keyboard.press("o");
  await expect(items.last()).toContainText("Learned as out of scope.");
  await page.keyboard.press("k");
  await expect(items.first()).toBeFocused();
  expect((await shop.ask(UNROUTABLE)).status).toBe(200);
  const verdicts = table(page, "Verdicts");
  await expect(column(verdicts, "Goes to")).toHaveText(["Out of scope", "billing/invoice"]);
  await expect(fact(card(page, "Learning"), "Held out")).toHaveText("2 verdicts");

  await button(page, "Roll back…").click();
  await expect(dialog(page)).toContainText("This removes 2 verdicts for good.");
  await button(dialog(page), "Remove them").click();
  await expect(page.getByText("Nothing learned yet")).toBeVisible();
  expect((await shop.ask(UNROUTABLE)).status).toBe(422);
});
