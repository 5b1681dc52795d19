import { expect, test } from "./support/fixtures.js";
import {
  button,
  card,
  column,
  dialog,
  editPolicy,
  goTo,
  open,
  table,
  toast,
} from "./support/pages.js";
import { SHOP } from "./support/policy.js";

const BUDGET = "    budget: {usd: 5, per: lifetime}\n";
const LOST_BUDGET = "Caller web loses its budget of $5 per lifetime.";

async function apply(page) {
  await button(page, "Apply").click();
  await expect(toast(page)).toHaveText("The policy is applied.");
}

test("a lost budget is named before the save, and in the audit log", async ({ page, shop }) => {
  await open(page, shop, "policy");
  await editPolicy(page, BUDGET, "");
  await expect(card(page, "Changes")).toContainText(LOST_BUDGET);
  await apply(page);
  await goTo(page, "Audit");
  await expect(table(page, "Audit entries")).toContainText("caller web loses its budget of $5");
});

test("a rollback names the limits and secrets that it would lose", async ({ page, start }) => {
  const shop = await start(SHOP.replace(BUDGET, ""));
  await open(page, shop, "policy");
  await editPolicy(page, "    team: shop\n", `    team: shop\n${BUDGET}`);
  await editPolicy(page, "general:\n    openai: {", "general:\n    openai: {key: typed-secret, ");
  await apply(page);

  const rollBack = () => button(table(page, "Versions"), "Roll back").last().click();
  await rollBack();
  await expect(dialog(page)).toContainText(LOST_BUDGET);
  await expect(dialog(page).getByRole("alert")).toContainText("agents.general.openai.key");
  await button(dialog(page), "Cancel").click();
  expect(await shop.policyOnDisk()).toContain("typed-secret");

  await rollBack();
  await button(dialog(page), "Roll back and lose the secrets").click();
  await expect(toast(page)).toContainText("Rolled back to version 1.");
  expect(await shop.policyOnDisk()).not.toContain("typed-secret");
});

test("a damaged token is an error at its line", async ({ page, shop }) => {
  await open(page, shop, "policy");
  const lines = (await page.getByLabel("Policy text").inputValue()).split("\n");
  const line = lines.indexOf("  web:") + 2;
  await editPolicy(page, lines[line - 1], lines[line - 1].slice(0, -1));
  await expect(page.locator(`.mark[data-line="${line}"]`)).toContainText("damaged token");
  await expect(button(page, "Apply")).toBeDisabled();
});

test("removing a caller asks first, and its keys are then listed as ended", async ({
  page,
  shop,
}) => {
  await shop.run("keys", "create", "nightly", "--name", "Reports");
  await open(page, shop, "policy");
  const text = await page.getByLabel("Policy text").inputValue();
  await editPolicy(page, text.slice(text.indexOf("  nightly:"), text.indexOf("\nagents:") + 1), "");
  await button(page, "Apply").click();
  await expect(dialog(page)).toContainText("The key Reports of caller nightly.");
  await expect(dialog(page)).toContainText("The secret at callers.nightly.key.");
  expect(await shop.policyOnDisk()).toContain("nightly:");

  await button(dialog(page), "Apply anyway").click();
  await expect(toast(page)).toHaveText("The policy is applied.");
  await goTo(page, "Keys");
  await expect(column(table(page, "Keys"), "State")).toHaveText("Ended");
});
