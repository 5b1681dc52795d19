import { expect, test } from "./support/fixtures.js";
import { button, column, dialog, exportedCsv, link, open, rows, table } from "./support/pages.js";
import { PARCEL, REFUND, SHOP } from "./support/policy.js";
import { pastCall } from "./support/traffic.js";

const tagged = (user, project) => ({ user, headers: { "x-usher-tags": `project=${project}` } });

test("usage is split by tag and end user, and the export is what the page shows", async ({
  page,
  shop,
}) => {
  const { id, key } = await shop.admin("keys", { caller: "web", name: "Checkout" });
  await shop.ask(REFUND, { key, ...tagged("Zoë, Ltd", "atlas") });
  await shop.ask(PARCEL, tagged("bob", "zeus"));
  await open(page, shop, "cost?by=key");
  const usage = table(page, "Usage");
  await expect(column(usage, "Key").first()).toHaveText(`Checkout (${id})`);

  await button(page, "Tags and more…").click();
  await dialog(page).getByLabel("Key").uncheck();
  for (const name of ["Tag project", "End user"]) await dialog(page).getByLabel(name).check();
  await button(page, "Split").click();
  await expect(column(usage, "Tag project")).toHaveText(["atlas", "zeus", "Total"]);
  await expect(column(usage, "End user")).toHaveText(["Zoë, Ltd", "bob", ""]);

  await shop.ask(REFUND, tagged("late", "atlas"));
  const downloading = page.waitForEvent("download");
  const [heading, ...lines] = (await exportedCsv(page)).trimEnd().split("\n");
  expect((await downloading).suggestedFilename()).toMatch(
    /^usage-by-tag-project-user-[\d-]{10}-to-[\d-]{10}\.csv$/,
  );
  expect(heading).toMatch(/^\ufefftag:project,user,requests,.*,from,to,timezone,filters,as_of$/);
  const asOf = await page.getByText("2 rows, as of").locator("time").getAttribute("datetime");
  expect(lines).toEqual([
    expect.stringMatching(`^atlas,"Zoë, Ltd",1,1000,200,0.0045,.*,${asOf}$`),
    expect.stringMatching(`^zeus,bob,1,.*,${asOf}$`),
  ]);

  await link(column(rows(page, "Usage").first(), "Requests"), "1").click();
  await expect(column(table(page, "Requests"), "Text")).toHaveText([REFUND]);
  await button(page, "Filter").click();
  await dialog(page).getByLabel("End user").fill("");
  await button(page, "Apply filters").click();
  await expect(page.locator(".tally")).toHaveText(
    /^2 requests.*counts 2 as admitted, for \$0.009\.$/,
  );
});

test("a month leads to as much of it as the range covers", async ({ page, start }) => {
  const days = ["2025-02-03", "2025-02-20", "2025-03-05"];
  const gateway = await start(
    SHOP,
    days.map((day) => pastCall(Date.parse(`${day}T12:00Z`))),
  );
  await open(page, gateway, "cost?range=custom&from=2025-02-10&to=2025-03-31&zone=UTC&by=month");
  const usage = table(page, "Usage");
  await expect(column(usage, "Month")).toHaveText(["2025-02", "2025-03", "Total"]);
  await link(usage, "2025-02").click();
  await expect(column(usage, "Agent")).toHaveText(["billing", "Total"]);
  await expect(column(usage, "Requests")).toHaveText(["1", "1"]);
  await expect(page.getByLabel("To", { exact: true })).toHaveValue("2025-02-28");
});
