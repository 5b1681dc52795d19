// Makes docs/dashboard.png from the real binary, with generated traffic:
//   USHER=target/debug/usher node tests/browser/screenshot.js

import { fileURLToPath } from "node:url";
import { chromium } from "@playwright/test";
import { startAgent } from "./support/agent.js";
import { launchOptions } from "./support/chromium.js";
import { EXAMPLE_POLICY, exampleTraffic } from "./support/example.js";
import { Gateway } from "./support/gateway.js";
import { loaded, open } from "./support/pages.js";

const path = fileURLToPath(new URL("../../docs/dashboard.png", import.meta.url));

const agent = await startAgent();
const gateway = await Gateway.start(
  EXAMPLE_POLICY.replaceAll("AGENT", agent.url),
  exampleTraffic(),
);
try {
  const browser = await chromium.launch(launchOptions);
  const page = await browser.newPage({ colorScheme: "light", deviceScaleFactor: 1.25 });
  await open(page, gateway, "cost?range=30d");
  await page.locator(".bars").first().waitFor();
  await loaded(page, "Cost");
  await page.screenshot({ path, fullPage: true });
  await browser.close();
} finally {
  await gateway.stop();
  agent.stop();
}
