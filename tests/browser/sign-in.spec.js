import { writeFile } from "node:fs/promises";
import { expect, test } from "./support/fixtures.js";
import { button, goTo, link, loaded, open } from "./support/pages.js";
import { KEYS } from "./support/policy.js";

test("a wrong key and a caller's key are refused", async ({ page, shop, watch }) => {
  watch.allowFailedFetch(401);
  for (const key of ["not-a-key-at-all", KEYS.web]) {
    await page.goto(shop.dashboard);
    await page.getByLabel("Admin key or JWT").fill(key);
    await button(page, "Sign in").click();
    await expect(page.getByRole("alert")).toContainText("That key or token was not accepted.");
  }
});

test("a link's key leaves the address, and lasts until sign-out", async ({ page, shop }) => {
  await page.goto(`${shop.dashboard}/#key=${KEYS.admin}`);
  await loaded(page, "Cost");
  expect(page.url()).not.toContain(KEYS.admin);
  await page.reload();
  await loaded(page, "Cost");

  await button(page, "Sign out").click();
  await page.reload();
  await loaded(page, "Sign in");
  const stored = await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
  expect(stored).not.toContain(KEYS.admin);
});

test("an operator whose key is replaced is asked to sign in", async ({ page, shop, watch }) => {
  watch.allowFailedFetch(401);
  await open(page, shop, "agents");
  const policy = await shop.policyOnDisk();
  await writeFile(shop.file, policy.replace(KEYS.admin, "another-key-for-the-browser-tests"));
  await expect(page.getByText("Your key or token is no longer accepted.")).toBeVisible();
  await loaded(page, "Sign in");
});

test("the theme follows the system until it is switched", async ({ page, shop }) => {
  await page.emulateMedia({ colorScheme: "dark" });
  await open(page, shop, "keys");
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(14, 16, 21)");
  await button(page, "Switch theme").click();
  await page.reload();
  await loaded(page, "Keys");
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(246, 247, 249)");
});

test("a page that cannot load says why, and can be retried", async ({ page, shop, watch }) => {
  watch.allowFailedFetch("ERR_INTERNET_DISCONNECTED");
  await open(page, shop, "nowhere");
  await expect(page.getByText("There is no such page")).toBeVisible();
  await goTo(page, "Keys");

  await page.context().setOffline(true);
  await link(page, "Audit").click();
  await expect(page.getByRole("alert")).toContainText("Usher could not be reached.");
  await page.context().setOffline(false);
  await button(page, "Retry").click();
  await expect(page.getByText("policy.load")).toBeVisible();
});
