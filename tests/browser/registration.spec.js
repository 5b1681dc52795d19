import { expect, test } from "./support/fixtures.js";
import { button, card, column, dialog, goTo, open, table, toast } from "./support/pages.js";
import { KEYS } from "./support/policy.js";

const NAME = "<b>pop-up?#%";

test("only an admin removes a registered agent, after a confirmation", async ({
  page,
  shop,
  agent,
}) => {
  const section = { openai: { url: agent.url }, price: "free" };
  await shop.register("brief", section, "1s");
  await shop.register(NAME, section, "90m");
  await open(page, shop, "agents", KEYS.viewer);
  const remove = button(page, `Remove ${NAME}`);
  await expect(card(page, NAME)).toContainText("Its lease has 1.5 hours left");
  await expect(remove).toBeDisabled();
  await expect(button(page, "Remove billing")).toHaveCount(0);

  await button(page, "Sign out").click();
  await open(page, shop, "agents");
  await remove.press("Enter");
  await expect(dialog(page)).toContainText(`No request will reach ${NAME}`);

  // Other cards come and go behind the dialog, which must still give the focus back.
  await shop.register("late", section);
  await expect(page.locator("section[aria-label=late]")).toContainText("with no lease");
  await expect(page.locator("section[aria-label=brief]")).toHaveCount(0);
  await page.keyboard.press("Escape");
  await expect(remove).toBeFocused();

  await page.keyboard.press("Enter");
  await button(dialog(page), "Remove").press("Enter");
  await expect(toast(page)).toHaveText("The agent is removed.");
  await expect(card(page, NAME)).toHaveCount(0);
  await expect(page.locator("main :focus")).toHaveCount(1);

  await goTo(page, "Audit");
  const details = column(table(page, "Audit entries"), "Details");
  await expect(details.first()).toHaveText(`Removed ${NAME}`);
  expect(await details.allTextContents()).toEqual(
    expect.arrayContaining([
      `Registered ${NAME}, with a lease of 1.5 hours`,
      "Registered late, with no lease",
      "Removed brief, whose lease ran out",
    ]),
  );
});
