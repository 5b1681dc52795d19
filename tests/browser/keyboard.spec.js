import { expect, test } from "./support/fixtures.js";
import {
  activate,
  button,
  column,
  dialog,
  link,
  loaded,
  open,
  table,
  tabTo,
  toast,
} from "./support/pages.js";
import { REFUND } from "./support/policy.js";

test("the cost page is explored without a pointer", async ({ page, shop }) => {
  await shop.ask(REFUND);
  await open(page, shop, "cost");
  await loaded(page, "Cost");
  await expect(page.getByText("Nothing needs attention.")).toBeVisible();
  await activate(button(page, "Skip to content"));
  await page.keyboard.press("Tab");
  await expect(page.getByLabel("Range")).toBeFocused();

  const byCaller = link(page.getByLabel("Split by"), "Caller");
  await activate(byCaller);
  await expect(byCaller).toHaveAttribute("aria-current", "true");
  await expect(byCaller).toBeFocused();

  const legendEntry = button(page.getByLabel("Legend"), "web");
  await activate(legendEntry);
  await expect(legendEntry).toHaveAttribute("aria-pressed", "false");
  await activate(link(table(page, "Usage"), "web"));
  await expect(button(page, "Remove filter Caller: web")).toBeVisible();
});

test("a dialog takes the focus, and gives it back", async ({ page, shop }) => {
  await open(page, shop, "audit");
  await activate(link(page, "Keys"));
  await loaded(page, "Keys");
  await expect(page.getByRole("main")).toBeFocused();

  await activate(button(page, "Create key"));
  await expect(dialog(page).getByLabel("Caller")).toBeFocused();
  await page.keyboard.press("Escape");
  await expect(button(page, "Create key")).toBeFocused();

  await page.keyboard.press("Enter");
  await tabTo(dialog(page).getByLabel("Name"));
  await page.keyboard.type("Typed\n");
  await activate(button(page, "Close"));
  await expect(column(table(page, "Keys"), "Name")).toHaveText("Typed");
  await expect(button(page, "Create key")).toBeFocused();
});

test("the editor keeps a line's indent, and Tab leaves it", async ({ page, shop }) => {
  await open(page, shop, "policy");
  await tabTo(page.getByLabel("Note"));
  await page.keyboard.press("Shift+Tab");
  await expect(page.getByLabel("Policy text")).toBeFocused();
  for (const key of ["Control+End", "ArrowLeft", "Enter"]) await page.keyboard.press(key);
  await page.keyboard.type("- {name: hi, keywords: [hi], to: shipping}");
  await activate(button(page, "Apply"));
  await expect(toast(page)).toHaveText("The policy is applied.");
  expect(await shop.policyOnDisk()).toContain(
    "}\n    - {name: hi, keywords: [hi], to: shipping}\n",
  );
});
