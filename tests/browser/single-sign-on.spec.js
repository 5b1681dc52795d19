import { writeFile } from "node:fs/promises";
import { expect, test } from "./support/fixtures.js";
import { button, column, goTo, loaded, table } from "./support/pages.js";
import { KEYS, PARCEL } from "./support/policy.js";
import { signInAs } from "./support/provider.js";

/** The client can be registered only once the dashboard has a port. */
async function trust(gateway, provider) {
  const { client_id, client_secret } = await provider.register(`${gateway.dashboard}/`);
  const oidc = JSON.stringify({ issuer: provider.url, client_id, client_secret });
  const roles = "roles: {admin: platform, teams: {shop: shop-leads}}";
  const policy = await gateway.policyOnDisk();
  await writeFile(
    gateway.file,
    policy.replace("admin:\n", `admin:\n  oidc: ${oidc}\n  ${roles}\n`),
  );
  await expect.poll(() => gateway.admin("sign-in")).toEqual({ oidc: true });
}

async function signIn(page, gateway, account, view = "cost") {
  await page.goto(`${gateway.dashboard}/#/${view}`);
  await button(page, "Use single sign-on").click();
  await signInAs(page, account);
}

test("an admin signs in, lands on the page that they asked for, and signs out for good", async ({
  page,
  shop,
  provider,
}) => {
  await trust(shop, provider);
  await signIn(page, shop, "ada", "audit");
  await loaded(page, "Audit");
  expect(page.url()).toBe(`${shop.dashboard}/#/audit`);
  await expect(page.locator(".operator")).toHaveText("ada@example.org");
  await expect(page.getByText("operator.sign_in")).toBeVisible();

  const token = await page.evaluate(() => sessionStorage.getItem("usher.credential"));
  const status = async (url) =>
    (await fetch(url, { headers: { authorization: `Bearer ${token}` } })).status;
  expect([
    await status(`${shop.dashboard}/api/keys`),
    await status(`${shop.url}/v1/models`),
  ]).toEqual([200, 401]);
  await button(page, "Sign out").click();
  await expect.poll(() => status(`${shop.dashboard}/api/keys`)).toBe(401);
});

test("a team's lead sees only that team", async ({ page, shop, provider }) => {
  await trust(shop, provider);
  await shop.ask(PARCEL);
  await shop.ask(PARCEL, { key: KEYS.nightly });
  await signIn(page, shop, "sam", "cost?by=caller");
  await loaded(page, "Cost");
  await expect(page.getByRole("navigation", { name: "Pages" }).getByRole("link")).toHaveText([
    "Cost",
    "Requests",
    "Guards",
  ]);
  await expect(page.locator("main")).toContainText("Team: shop");
  await expect(page.locator("main")).not.toContainText("nightly");
  await expect(page.getByText("No budget of your teams is near its end")).toBeVisible();

  await goTo(page, "Requests");
  await expect(column(table(page, "Requests"), "Caller")).toHaveText(["web"]);
  await goTo(page, "Guards");
  await expect(page.getByText("No guards")).toBeVisible();
});

test("someone with no role is told so, and a code from another sign-in is refused", async ({
  page,
  shop,
  provider,
  watch,
}) => {
  watch.allowFailedFetch("40[13]");
  await trust(shop, provider);
  await signIn(page, shop, "eve");
  await expect(page.getByText("eve@example.org has no role")).toBeVisible();

  await page.goto(`${shop.dashboard}/?code=stolen&state=other`);
  await expect(page.getByText("begin again")).toBeVisible();
});
