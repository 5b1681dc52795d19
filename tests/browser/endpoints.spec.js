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

const fleet = (peers) => `${PREAMBLE}
health: {failures: 1, probe_every: 10m}
callers:
  web: {key: ${KEYS.web}}
agents:
  billing:
    openai: {url: AGENT}
    version: 1.4.0
    max_concurrent: 1
    endpoints: [{url: "${peers.url}/v1", version: 1.5.0, max_concurrent: 2}]
    weights: {1.4.0: 3, 1.5.0: 1}
  legacy:
    openai: {url: "${peers.url}/v1"}
    fallback: lite
  lite:
    openai: {url: AGENT}
    max_concurrent: 1
    queue: {wait: 1m}
  travel:
    a2a: {url: "${peers.url}/a2a"}
  docs:
    mcp: {url: "${peers.url}/mcp"}
routing: {classifier: false}
`;

test("endpoints and tools are shown live, and a stand-in and a tool call can be traced", async ({
  page,
  start,
  agent,
  peers,
}) => {
  const gateway = await start(fleet(peers));
  await open(page, gateway, "agents");
  const billing = table(page, "Endpoints of billing");
  await expect(column(billing, "Endpoint")).toHaveText([new URL(agent.url).origin, peers.url]);
  await expect(column(billing, "Version")).toHaveText([/^1.4.0\s*75.0%/, /^1.5.0\s*25.0%/]);
  await expect(column(billing, "Load")).toHaveText(["0 of 1", "0 of 2"]);
  await expect(card(page, "travel")).toContainText(/A2A\s*Healthy/);
  await expect(column(card(page, "travel"), "Version")).toHaveText("<i>2.1");
  await expect(fact(card(page, "legacy"), "Fallback")).toHaveText("lite");

  const tools = page.getByRole("list", { name: "Tools of docs" }).getByRole("listitem");
  await expect(tools).toHaveCount(12);
  await button(card(page, "docs"), "Show more (288 left)").click();
  await expect(tools.filter({ hasText: "<b>search as docs__" })).toHaveCount(1);

  const toolCall = gateway.callTool("docs", { name: "tool_7", arguments: {} });
  await gateway.ask("Hello", { model: "legacy" });
  const standIn = await gateway.ask("Hello", { model: "legacy" });
  const lingering = [1, 2].map(() => gateway.ask("linger", { model: "lite" }));
  await expect(fact(card(page, "lite"), "Queued")).toHaveText("1");
  await expect(column(card(page, "lite"), "Load")).toHaveText("1 of 1");
  await expect(column(card(page, "legacy"), "Health")).toHaveText(/^Out.*status 500/);
  await expect(page.getByRole("status").filter({ hasText: "1 agent is not" })).toContainText(
    "legacy Out",
  );
  await expect(tools).toHaveCount(112);
  await page.setViewportSize(PHONE);
  await expectToFit(page);
  agent.release();
  await Promise.all(lingering);

  await page.goto(`${gateway.dashboard}/#/request?id=${standIn.id}`);
  await expect(fact(page, "Instead of")).toContainText("legacy, which was out of service");

  expect(await toolCall).toContain("Found it");
  await goTo(page, "Audit");
  await expect(table(page, "Audit entries")).toContainText(/Called docs\/tool_7\s*OK/);
  await link(page, "docs/tool_7").click();
  await expect(fact(page, "Protocol")).toHaveText("MCP");
});
