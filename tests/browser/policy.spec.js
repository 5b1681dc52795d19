import { chmod, writeFile } from "node:fs/promises";
import { expect, test } from "./support/fixtures.js";
import {
  button,
  card,
  column,
  dialog,
  editPolicy,
  fact,
  goTo,
  open,
  rows,
  table,
  toast,
} from "./support/pages.js";
import { KEYS, LEARNING_SHOP, REFUND, UNROUTABLE } from "./support/policy.js";

const editor = (page) => page.getByLabel("Policy text");

async function apply(page) {
  await button(page, "Apply").click();
  await expect(toast(page)).toHaveText("The policy is applied.");
}

/** Another admin opens the policy in a second tab, edits it and applies it. */
async function applyAsSecond(context, gateway, from, to) {
  const page = await context.newPage();
  await open(page, gateway, "policy", KEYS.second);
  await editPolicy(page, from, to);
  await apply(page);
  await page.close();
}

test("a mistake is shown at its line, and cannot be applied", async ({ page, shop }) => {
  await open(page, shop, "policy");
  await editPolicy(page, "per_call:", "per_cal:");
  const text = await editor(page).inputValue();
  const line = text.split("\n").findIndex((each) => each.includes("per_cal:")) + 1;
  await expect(page.locator(`.mark[data-line="${line}"]`)).toContainText("did you mean `per_call`");
  await expect(page.locator("#findings")).toContainText("agents.shipping.price");
  await expect(button(page, "Apply")).toBeDisabled();

  await button(page, `Line ${line}`).click();
  await expect(editor(page)).toBeFocused();
  await expect(editor(page)).toHaveJSProperty("selectionStart", text.indexOf("per_cal:"));

  await editPolicy(page, "per_cal: 0.002", "per_call: 0.003");
  await expect(button(page, "Apply")).toBeEnabled();
  await expect(page.locator(".mark")).toHaveCount(0);
});

test("a draft is compared, replayed, applied and rolled back", async ({ page, shop, agent }) => {
  await shop.ask(REFUND);
  await shop.ask("INV 7");
  const original = await shop.policyOnDisk();
  await open(page, shop, "policy");
  await editPolicy(page, "to: billing/invoice", "to: shipping");
  expect(await editor(page).inputValue()).not.toContain(KEYS.web);
  await expect(card(page, "Changes").locator("del")).toContainText("to: billing/invoice");
  await expect(card(page, "Changes").locator("ins")).toContainText("to: shipping");

  await button(page, "Run replay").click();
  await expect(fact(page, "Unchanged")).toHaveText("1");
  await expect(card(page, "Replay")).toContainText(/They cost \$0\.\d+\. Today they would cost/);
  await expect(fact(page, "Estimated change")).toHaveText("−$0.0025");
  await expect(rows(page, "Changed requests").locator("td")).toHaveText([
    "INV 7",
    "web",
    "Changed agent",
    "billing/invoice",
    "shipping",
    "$0.0045",
    "$0.002",
  ]);
  expect(agent.heard).toHaveLength(2);
  expect(await shop.policyOnDisk()).toBe(original);

  await page.getByLabel("Note").fill("Shipping takes invoices");
  await apply(page);
  expect(await shop.policyOnDisk()).toBe(original.replace("to: billing/invoice", "to: shipping"));
  const versions = table(page, "Versions");
  await expect(column(versions, "By")).toHaveText(["admin", "an edit on disk"]);
  await expect(column(versions, "Note").first()).toHaveText("Shipping takes invoices");
  await button(versions, "View changes").first().click();
  await expect(dialog(page).locator("ins")).toContainText("to: shipping");
  await button(page, "Close").click();

  await button(versions, "Roll back").last().click();
  await expect(dialog(page).locator("ins")).toContainText("to: billing/invoice");
  await button(dialog(page), "Roll back").click();
  await expect(toast(page)).toHaveText("Rolled back to version 1.");
  await expect(editor(page)).toHaveValue(/to: billing\/invoice/);
  expect(await shop.policyOnDisk()).toBe(original);
});

test("the later of two editors is stopped, and can merge", async ({
  page,
  context,
  shop,
  watch,
}) => {
  watch.allowFailedFetch(409);
  await open(page, shop, "policy");
  await editPolicy(page, "usd: 100,", "usd: 250,");
  await applyAsSecond(context, shop, "per_call: 0.002", "per_call: 0.004");

  await button(page, "Apply").click();
  await expect(page.getByRole("alert")).toContainText("Latest author: second.");
  await expect(page.getByRole("alert").locator("ins")).toContainText("per_call: 0.004");
  expect(await shop.policyOnDisk()).not.toContain("usd: 250,");

  await button(page, "Merge into my draft").click();
  await apply(page);
  expect(await shop.policyOnDisk()).toMatch(/usd: 250,.*per_call: 0\.004/s);
});

test("two edits of one line are left for the editor to choose between", async ({
  page,
  context,
  shop,
  watch,
}) => {
  watch.allowFailedFetch(409);
  await open(page, shop, "policy");
  await editPolicy(page, "usd: 100,", "usd: 250,");
  await applyAsSecond(context, shop, "usd: 100,", "usd: 300,");
  await button(page, "Apply").click();
  await button(page, "Merge into my draft").click();
  await expect(editor(page)).toHaveValue(/<<<<<<<.*usd: 250,.*=======.*usd: 300,.*>>>>>>>/s);
  await expect(page.locator("#findings")).toContainText("both edits changed these lines");
  await expect(button(page, "Apply")).toBeDisabled();
});

test("a stale draft shows only its own edits", async ({ page, shop }) => {
  await open(page, shop, "policy");
  await editPolicy(page, "usd: 100,", "usd: 200,");
  await shop.admin("policy/triggers", { agent: "shipping", skill: "track", text: "Is it late?" });
  await editPolicy(page, "usd: 200,", "usd: 250,");
  await expect(page.getByRole("alert").locator("ins")).toContainText("Is it late?");
  await expect(card(page, "Changes")).toContainText("The policy has moved");
  await expect(card(page, "Changes").locator("ins, del")).toHaveText([/usd: 100,/, /usd: 250,/]);
});

test("a draft outlives a change of page, until it is discarded", async ({ page, shop }) => {
  await open(page, shop, "policy");
  await editPolicy(page, "usd: 100,", "usd: 250,");
  await goTo(page, "Keys");
  await goTo(page, "Policy");
  await expect(editor(page)).toHaveValue(/usd: 250,/);
  await button(page, "Discard draft").click();
  await button(dialog(page), "Discard").click();
  await expect(editor(page)).toHaveValue(/usd: 100,/);
});

test("a file without write permission says so, here and in the review", async ({ page, start }) => {
  const shop = await start(LEARNING_SHOP);
  await shop.ask(UNROUTABLE);
  await chmod(shop.file, 0o444);
  await open(page, shop, "policy");
  const reason = page.getByText("usher.yaml is read-only: it has no write permission.");
  await expect(reason).toBeVisible();
  await expect(editor(page)).not.toBeEditable();
  await expect(button(page, "Apply")).toHaveCount(0);

  await goTo(page, "Routing");
  await expect(reason).toBeVisible();
  await expect(button(page, "Out of scope")).toBeEnabled();
  await expect(button(page, "Reword as a trigger…")).toHaveCount(0);
});

test("a refused edit on disk is not overwritten from the editor", async ({ page, shop }) => {
  await writeFile(shop.file, `${await shop.policyOnDisk()}nonsense: true\n`);
  await expect.poll(() => shop.log.join("\n")).toContain("nonsense");
  await open(page, shop, "policy");
  await expect(page.locator(".notice")).toContainText(/cannot be edited here.*refused/);
  await expect(editor(page)).not.toBeEditable();
});
