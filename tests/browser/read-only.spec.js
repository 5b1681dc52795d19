import { expect, test } from "./support/fixtures.js";
import { button, card, fact, goTo, loaded, open, rows } from "./support/pages.js";
import { KEYS, PARCEL, UNROUTABLE } from "./support/policy.js";

test("the read-only role sees figures and routes, but no recorded text", async ({ page, shop }) => {
  await shop.ask("INV about penguins");
  await shop.ask(UNROUTABLE);
  const main = page.getByRole("main");
  await open(page, shop, "cost", KEYS.viewer);
  await expect(page.getByRole("banner")).toContainText("viewer (read-only)");
  await expect(rows(page, "Usage")).toHaveText([/^billing\$0\.0045/, /^\(no agent\)/]);

  await goTo(page, "Requests");
  await expect(rows(page, "Requests")).toHaveCount(2);
  await expect(main).not.toContainText("penguins");
  await rows(page, "Requests").last().getByRole("link").click();
  await loaded(page, "Request");
  await expect(card(page, "Recorded text")).toContainText("Your role is read-only");
  await expect(main).not.toContainText("penguins");
  await expect(button(page, "Send again")).toHaveCount(0);

  await goTo(page, "Routing");
  await expect(main).not.toContainText("penguins");
  await expect(button(card(page, "Review"), "Dismiss")).toBeDisabled();
  await expect(card(page, "Review").getByRole("button")).toHaveCount(1);
  await page.getByLabel("Message").fill(PARCEL);
  await page.getByLabel("As caller").selectOption("nightly");
  await button(page, "Route").click();
  await expect(fact(page, "Destination")).toHaveText("shipping/track");
});

test("the read-only role is offered no change of policy or keys", async ({ page, shop }) => {
  await shop.run("keys", "create", "web", "--name", "Checkout");
  await open(page, shop, "policy", KEYS.viewer);
  await expect(page.getByText("Only admins can edit the policy")).toBeVisible();
  await expect(page.getByLabel("Policy text")).not.toBeEditable();
  await expect(button(page, "Apply")).toHaveCount(0);
  await expect(button(page, "Roll back")).toHaveAttribute("title", "This needs the admin role");

  await goTo(page, "Keys");
  await expect(button(page, "Create key")).toBeDisabled();
  await expect(button(page, "Revoke Checkout")).toBeDisabled();
});
