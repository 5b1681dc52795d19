// Names and prompts are other people's text, so none of it may act as markup or as a formula.

import { expect, test } from "./support/fixtures.js";
import {
  button,
  card,
  column,
  dialog,
  editPolicy,
  expectAsText,
  exportedCsv,
  goTo,
  hoverChart,
  loaded,
  open,
  rows,
  table,
} from "./support/pages.js";
import { KEYS, PREAMBLE, RECORDING, SHOP } from "./support/policy.js";
import { pastCall } from "./support/traffic.js";

const AGENT_NAME = "<b>a<br>&amp;%{y}<img src=x>";
const SKILL = "<i>skill";
const CALLER = "<u>caller";
const PROMPT = "<img src=x onerror=alert(1)><script>alert(2)</script>";

const POLICY = `${PREAMBLE}${RECORDING}
callers:
  "${CALLER}": {key: ${KEYS.web}, budget: {usd: 5, per: lifetime}}
agents:
  "${AGENT_NAME}":
    openai: {url: AGENT}
    price: {per_call: 1}
    skills:
      "${SKILL}": {description: "<b>bold", triggers: ["<i>Where is my parcel?"]}
routing:
  classifier: false
  rules:
    - {name: "<b>rule", keywords: [onerror], to: "${AGENT_NAME}"}
`;

test("markup in a name is text in the chart's legend and hover", async ({ page, start }) => {
  const gateway = await start(POLICY);
  await gateway.ask(PROMPT);
  await open(page, gateway, "cost");
  await expectAsText(page.getByLabel("Legend"), AGENT_NAME);
  await expectAsText(await hoverChart(page), `${AGENT_NAME} $1.00`);
  await expectAsText(table(page, "Usage"), AGENT_NAME);
  await expectAsText(table(page, "Budgets"), CALLER);
  await column(rows(page, "Usage"), "Agent").getByRole("link").click();
  await expectAsText(page.locator(".chip"), AGENT_NAME);
});

test("markup in names and prompts is text on every other page", async ({ page, start }) => {
  const gateway = await start(POLICY);
  const main = page.getByRole("main");
  await gateway.ask("<b>Do penguins have knees?</b>");
  await gateway.ask(PROMPT);
  await open(page, gateway, "agents");
  await expectAsText(card(page, AGENT_NAME), `${SKILL} · 1 trigger<b>bold<i>Where`);

  await goTo(page, "Requests");
  await expectAsText(main, PROMPT);
  await rows(page, "Requests").first().getByRole("link").click();
  await loaded(page, "Request");
  await expectAsText(main, `You said: ${PROMPT}`);
  await expectAsText(main, "<b>rule");

  await goTo(page, "Routing");
  await expectAsText(card(page, "Review"), "<b>Do penguins have knees?</b>");
  await button(page, "Reword as a trigger…").click();
  await button(page, "Add trigger").click();
  await expectAsText(page.locator("#toasts"), `${AGENT_NAME}/${SKILL}`);

  await goTo(page, "Keys");
  await button(page, "Create key").click();
  await dialog(page).getByLabel("Name").fill(PROMPT);
  await button(page, "Create").click();
  await button(page, "Close").click();
  await expectAsText(column(table(page, "Keys"), "Name"), PROMPT);
  await goTo(page, "Audit");
  await expectAsText(main, CALLER);

  await goTo(page, "Policy");
  await expectAsText(table(page, "Versions"), SKILL);
  await editPolicy(page, "classifier:", "<b>oops:");
  await expectAsText(page.locator("#findings"), "<b>oops");
  await expectAsText(card(page, "Changes"), "<b>oops");
});

test("a name that starts like a formula stays text in the CSV", async ({ page, start }) => {
  const names = ["=1+1", "+1", "-1", "@SUM(A1)"];
  const calls = names.map((agent) => pastCall(Date.now() - 60_000, { agent }));
  await open(page, await start(SHOP, calls), "cost");
  const [, ...lines] = (await exportedCsv(page)).trim().split("\n");
  const firstCells = lines.map((line) => line.split(",")[0]);
  expect(firstCells.toSorted()).toEqual(names.map((name) => `'${name}`).toSorted());
});
