import { expect, test } from "./support/fixtures.js";
import { button, column, dialog, goTo, open, rows, table } from "./support/pages.js";
import { REFUND } from "./support/policy.js";

test("a key works until it is revoked, and the audit log has both steps", async ({
  page,
  shop,
}) => {
  await open(page, shop, "keys");
  await button(page, "Create key").click();
  await dialog(page).getByLabel("Caller").selectOption("web");
  await dialog(page).getByLabel("Name").fill("Checkout");
  await button(page, "Create").click();
  const key = await page.getByRole("textbox", { name: "Key", exact: true }).inputValue();
  await expect(dialog(page)).toContainText("caller web: $5 in all");
  await button(page, "Close").click();
  await expect(column(table(page, "Keys"), "State")).toHaveText("Active");
  await expect(page.locator("dialog")).toHaveCount(0);
  expect(await page.content()).not.toContain(key);
  expect((await shop.ask(REFUND, { key })).status).toBe(200);

  await button(page, "Revoke Checkout").click();
  await button(dialog(page), "Revoke").click();
  await expect(column(table(page, "Keys"), "State")).toHaveText("Revoked");

  await goTo(page, "Audit");
  await expect(rows(page, "Audit entries")).toHaveText([
    /admin\s*key\.revoke/,
    /admin\s*key\.create.*caller web/,
    /file\s*policy\.load/,
  ]);
  await button(page, "Verify the log").click();
  await expect(page.getByText("The log is intact")).toBeVisible();
  await expect(page.getByText("3 entries checked.")).toBeVisible();
  expect((await shop.ask(REFUND, { key })).status).toBe(401);
});

test("a bad expiry is explained in the dialog, which keeps what was typed", async ({
  page,
  shop,
  watch,
}) => {
  watch.allowFailedFetch(400);
  await open(page, shop, "keys");
  await button(page, "Create key").click();
  await dialog(page).getByLabel("Name").fill("Checkout");
  await dialog(page).getByLabel("Expires").fill("soon");
  await button(page, "Create").click();
  await expect(dialog(page).getByRole("alert")).toContainText("90d");

  await dialog(page).getByLabel("Expires").fill("6m");
  await expect(dialog(page).getByRole("status")).toHaveText(/in 6 minutes: .*write 6months\.$/);
  await dialog(page).getByLabel("Expires").fill("90d");
  await button(page, "Create").click();
  await button(page, "Close").click();
  await expect(column(table(page, "Keys"), "Name")).toHaveText("Checkout");
  await expect(column(table(page, "Keys"), "Expires").locator("time")).toBeVisible();
});
