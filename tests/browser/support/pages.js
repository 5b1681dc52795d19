// Steps and locators that several tests share.

import { expect } from "@playwright/test";
import { KEYS } from "./policy.js";

/** Opens a view such as `cost?by=team`, signing in on the way. */
export async function open(page, gateway, view, key = KEYS.admin) {
  await page.goto(`${gateway.dashboard}/#/${view}`);
  await page.getByLabel("Admin key or JWT").fill(key);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("navigation", { name: "Pages" })).toBeVisible();
}

/** Follows a link of the top bar, and waits until that page has loaded. */
export async function goTo(page, name) {
  await link(page.getByRole("navigation", { name: "Pages" }), name).click();
  await loaded(page, name);
}

export async function loaded(page, title) {
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(title);
  await expect(page.locator("[aria-busy]")).toHaveCount(0);
}

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const link = (scope, name) => scope.getByRole("link", { name, exact: true });
export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const dialog = (page) => page.getByRole("dialog");
export const toast = (page) => page.locator("#toasts");
export const table = (page, name) => page.getByRole("table", { name, exact: true });
export const rows = (page, name) => table(page, name).locator("tbody tr");

/** The cells under a title, within a table or a row. */
export const column = (scope, title) => scope.locator(`td[data-title="${title}"]`);

/** The value beside a label, in a list of facts or figures. */
export const fact = (scope, label) => scope.locator(`dt:text-is("${label}") + dd`);

/** Replaces a piece of the text in the policy editor. */
export async function editPolicy(page, from, to) {
  const editor = page.getByLabel("Policy text");
  const text = await editor.inputValue();
  expect(text).toContain(from);
  await editor.fill(text.replace(from, () => to));
}

/** Points at the middle of the chart's first bar, and resolves to the tooltip that appears. */
export async function hoverChart(page) {
  const tooltip = page.locator(".tooltip");
  await page.locator(".bars rect").first().hover();
  await expect(tooltip).toBeVisible();
  return tooltip;
}

export async function exportedCsv(page) {
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    button(page, "Export CSV").click(),
  ]);
  return Buffer.concat(await (await download.createReadStream()).toArray()).toString();
}

export const PHONE = { width: 390, height: 800 };

/** Only the policy editor may scroll sideways. */
export async function expectToFit(page) {
  const tooWide = () =>
    page
      .locator("html, nav, dialog, .card, .scroller")
      .evaluateAll((elements) =>
        elements
          .filter((element) => element.scrollWidth > element.clientWidth)
          .map((element) => `${element.tagName}: ${element.textContent.slice(0, 60)}`),
      );
  await expect.poll(tooWide).toEqual([]);
}

const MOST_TAB_STOPS = 60;

/** Presses Tab until the control has the focus, which must then be plain to see. */
export async function tabTo(control) {
  await expect(control).toBeEnabled();
  for (let stop = 0; stop < MOST_TAB_STOPS; stop += 1) {
    if (await control.evaluate((element) => element === document.activeElement)) break;
    await control.page().keyboard.press("Tab");
  }
  await expect(control).toBeFocused();
  await expect(control).toHaveCSS("outline-style", "solid");
}

export async function activate(control) {
  await tabTo(control);
  await control.page().keyboard.press("Enter");
}

export async function expectAsText(scope, text) {
  await expect(scope).toContainText(text);
  await expect(scope.page().locator("body :is(b, i, u, script, [src=x])")).toHaveCount(0);
}
