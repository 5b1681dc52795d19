import { expect, test } from "./support/fixtures.js";
import {
  button,
  card,
  column,
  expectToFit,
  fact,
  goTo,
  link,
  open,
  PHONE,
  table,
} from "./support/pages.js";
import { KEYS, PREAMBLE } from "./support/policy.js";

const PLANNER_KEY = "planner-key-for-the-browser-tests";
const TRAVEL_KEY = "travel-key-for-the-browser-tests";
const HOTELS = `<b>${"hotels".repeat(12)}`;

const POLICY = `${PREAMBLE}
callers:
  web: {key: ${KEYS.web}}
  planner: {key: ${PLANNER_KEY}, acts_as: planner}
  travel: {key: ${TRAVEL_KEY}, acts_as: travel}
agents:
  planner: {openai: {url: AGENT}, price: {per_call: 1}}
  travel: {openai: {url: AGENT}, price: {per_call: 0.2}}
  "${HOTELS}": {openai: {url: AGENT}, price: {per_call: 0.003}}
routing: {classifier: false}
`;

/** The lines of the calls that are this deep in the tree. */
const level = (page, depth) => page.locator(`.tree > li${" > ul > li".repeat(depth)} > .call`);

test("a request shows its tree of calls, even before the root ends", async ({
  page,
  start,
  agent,
}) => {
  const gateway = await start(POLICY);
  let id;
  agent.work.set("Plan it, and linger", (headers) =>
    gateway.ask("Book it, and linger", { key: PLANNER_KEY, model: "travel", headers }),
  );
  agent.work.set("Book it, and linger", async (headers) => {
    const ask = (model) => gateway.ask("Hello", { key: TRAVEL_KEY, model, headers });
    await ask("planner");
    await ask(HOTELS);
    ({ id } = await ask(HOTELS));
  });
  const planned = gateway.ask("Plan it, and linger", { model: "planner" });
  await expect.poll(() => id).toBeDefined();

  await open(page, gateway, `request?id=${id}`, KEYS.viewer);
  const tree = card(page, "Tree of calls");
  await expect(level(page, 0)).toContainText("still running");
  await expect(level(page, 1)).toContainText("still running");
  await expect(level(page, 2)).toHaveText([
    /^travel → planner\s*Loop detected/,
    /^travel → <b>(hotels)+\s*OK.*s\$0\.003$/,
    /^travel → <b>(hotels)+\s*this request/,
  ]);
  await expect(tree).toContainText("Total cost $0.006");

  agent.release();
  await planned;
  await link(tree, "travel → planner").click();
  await expect(fact(page, "Status")).toHaveText("Loop detected");
  await expect(level(page, 0)).toHaveText(/^web → planner\s*OK.*\$1\.00$/);
  await expect(level(page, 1)).toHaveText(/^planner → travel\s*OK.*\$0\.20$/);
  await expect(tree).toContainText("Total cost $1.206");

  // Of two links that read the same, the one that was followed keeps the focus.
  const second = link(tree, `travel → ${HOTELS}`).last();
  await second.press("Enter");
  await expect(second).toHaveAttribute("aria-current", "page");
  await expect(second).toBeFocused();
  await page.setViewportSize(PHONE);
  await expectToFit(page);

  await goTo(page, "Requests");
  await expect(column(table(page, "Requests"), "Protocol").first()).toHaveText("OpenAI");
  const callers = column(table(page, "Requests"), "Caller");
  await expect(callers.filter({ hasText: "agent" })).toHaveCount(4);
  await expect(callers.filter({ hasNotText: "agent" })).toHaveText("web");
});

test("a wide tree opens at the current request, and grows both ways", async ({
  page,
  start,
  agent,
}) => {
  const gateway = await start(POLICY);
  const ids = [];
  agent.work.set("Ask around", async (headers) => {
    while (ids.length < 52) {
      ids.push((await gateway.ask("Hello", { key: PLANNER_KEY, model: "travel", headers })).id);
    }
  });
  await gateway.ask("Ask around", { model: "planner" });
  await open(page, gateway, `request?id=${ids[30]}`);
  await expect(level(page, 1)).toHaveCount(25);
  await expect(level(page, 1).nth(5)).toContainText("this request");
  await button(page, "Show earlier (25 left)").click();
  await button(page, "Show more (2 left)").click();
  await expect(level(page, 1)).toHaveCount(52);
  await expect(level(page, 1).nth(30)).toContainText("this request");
});
