import { expect, test } from "./support/fixtures.js";
import { button, expectToFit, hoverChart, open, PHONE, tabTo } from "./support/pages.js";
import { SHOP } from "./support/policy.js";
import { pastCall } from "./support/traffic.js";

const spent = (day, agent, usd) =>
  pastCall(Date.parse(`2025-03-${day}T12:00Z`), { agent, cost_nanos: usd * 1e9 });

const CALLS = [
  spent("03", "billing", 6),
  spent("03", "shipping", 3),
  spent("04", "shipping", 0.25),
  spent("09", "billing", 1.5),
];
const WEEK = "cost?range=custom&from=2025-03-03&to=2025-03-09&zone=UTC";

const valueLabels = (page) => page.locator(".value-axis text");
const timeLabels = (page) => page.locator(".time-axis text");

test("bars stack against round ticks, which follow the lines shown", async ({ page, start }) => {
  await open(page, await start(SHOP, CALLS), WEEK);
  await expect(valueLabels(page)).toHaveText(["$0", "$2", "$4", "$6", "$8", "$10"]);
  const box = (locator) => locator.evaluate((shape) => shape.getBoundingClientRect().toJSON());
  const [lower, upper] = await Promise.all(
    [0, 1].map((index) => box(page.locator(".bars rect:first-child").nth(index))),
  );
  expect(lower.top).toBeCloseTo((await box(page.locator(".value-axis line").nth(3))).top);
  expect(upper.bottom).toBeCloseTo(lower.top);
  expect(upper.height).toBeCloseTo(lower.height / 2);

  await button(page.getByLabel("Legend"), "billing").click();
  await expect(valueLabels(page).last()).toHaveText("$3");
  await expect((await hoverChart(page)).locator("p")).toHaveText(["Mon, Mar 3", "shipping $3.00"]);
  await page.mouse.move(0, 0);
  await expect(page.locator(".tooltip")).toBeHidden();
});

test("counts have whole ticks, even when all are zero", async ({ page, start }) => {
  await open(page, await start(SHOP, CALLS), `${WEEK}&metric=requests`);
  await expect(valueLabels(page)).toHaveText(["0", "1", "2"]);
  await page.getByLabel("Figure to chart").getByText("Errors", { exact: true }).click();
  await expect(valueLabels(page)).toHaveText(["0", "1"]);
});

test("each step is reached by keyboard, and has its values as text", async ({ page, start }) => {
  await open(page, await start(SHOP, CALLS), WEEK);
  const plot = page.getByRole("slider", { name: "Spend by agent" });
  const tooltip = page.locator(".tooltip");
  await tabTo(plot);
  await expect(tooltip.locator("p")).toHaveText(["Sun, Mar 9", "billing $1.50"]);
  for (const [key, text] of [
    ["Home", "Mon, Mar 3: billing $6.00, shipping $3.00"],
    ["ArrowLeft", "Mon, Mar 3: billing $6.00, shipping $3.00"],
    ["ArrowRight", "Tue, Mar 4: shipping $0.25"],
    ["ArrowRight", "Wed, Mar 5: Nothing to show"],
    ["End", "Sun, Mar 9: billing $1.50"],
  ]) {
    await page.keyboard.press(key);
    await expect(plot).toHaveAttribute("aria-valuetext", text);
  }
  await page.keyboard.press("Escape");
  await expect(tooltip).toBeHidden();
});

test("time labels are on the zone's clock, and thin out to fit", async ({ page, start }) => {
  const view = "cost?range=custom&from=2025-03-04&to=2025-03-04&zone=Asia/Kathmandu";
  await open(page, await start(SHOP, CALLS), view);
  await expect(timeLabels(page)).toContainText(["00:00", "Mar 4", "02:00", "22:00"]);
  await expect((await hoverChart(page)).locator("p").first()).toHaveText("Mar 4, 17:00");
  await page.setViewportSize(PHONE);
  await expect(timeLabels(page)).toHaveText(["00:00", "Mar 4", "06:00", "12:00", "18:00"]);
  await expectToFit(page);
});

test.describe("on a touch screen", () => {
  test.use({ hasTouch: true, viewport: PHONE });

  test("a tap leaves the tooltip up, until a tap elsewhere", async ({ page, start }) => {
    await open(page, await start(SHOP, CALLS), WEEK);
    await page.locator(".bars rect").first().tap();
    await expect(page.locator(".tooltip")).toBeVisible();
    await expect(page.locator(".tooltip")).toContainText("billing $6.00");
    await page.getByRole("heading", { name: "Spend by agent" }).tap();
    await expect(page.locator(".tooltip")).toBeHidden();
  });
});
