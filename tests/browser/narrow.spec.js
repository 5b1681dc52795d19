import { expect, test } from "./support/fixtures.js";
import {
  button,
  dialog,
  editPolicy,
  expectToFit,
  goTo,
  loaded,
  open,
  PHONE,
  rows,
} from "./support/pages.js";
import { REFUND, SHOP, UNROUTABLE } from "./support/policy.js";

const LONG = "unbroken".repeat(12);

test.use({ viewport: PHONE });

test("no page is wider than a phone, even with long names", async ({ page, start }) => {
  const gateway = await start(SHOP.replace(/\b(billing|web(?=:)|shop|refund)\b/g, `$1${LONG}`));
  for (const text of [UNROUTABLE, `${LONG}${LONG}`, REFUND, "INV unmetered", "INV crash"]) {
    await gateway.ask(text);
  }
  await open(page, gateway, `cost?agent=billing${LONG}`);
  await expect(page.locator(".trace")).toHaveCount(1);
  await expectToFit(page);

  await goTo(page, "Keys");
  await button(page, "Create key").click();
  await dialog(page).getByLabel("Name").fill(LONG);
  await expectToFit(page);
  await button(page, "Create").click();
  await expect(button(page, "Copy")).toBeVisible();
  await expectToFit(page);
  await button(page, "Close").click();

  for (const name of ["Agents", "Keys", "Routing", "Audit", "Requests"]) {
    await goTo(page, name);
    await expectToFit(page);
  }
  await rows(page, "Requests").filter({ hasText: REFUND }).getByRole("link").click();
  await loaded(page, "Request");
  await expectToFit(page);

  await goTo(page, "Policy");
  await editPolicy(page, `to: billing${LONG}/invoice`, "to: shipping");
  await button(page, "Run replay").click();
  await expect(rows(page, "Changed requests")).toHaveCount(2);
  await expectToFit(page);
});
