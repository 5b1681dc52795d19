import { once } from "node:events";
import { createServer } from "node:http";
import { expect, test } from "./support/fixtures.js";
import { KEYS, PREAMBLE } from "./support/policy.js";

/** Serves an empty page, on an origin of its own. */
async function startSite() {
  const server = createServer((_, response) => response.end("<!doctype html><title>App</title>"));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** Runs in the page. */
async function ask({ url, key }) {
  const response = await fetch(`${url}/v1/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${key}`, "content-type": "application/json" },
    body: JSON.stringify({ model: "general", messages: [{ role: "user", content: "Hello" }] }),
  });
  const agent = response.headers.get("x-usher-agent");
  return { status: response.status, agent, body: await response.json() };
}

test("only a page of an allowed origin can call the gateway", async ({ agent, browser, start }) => {
  const [allowed, other] = [await startSite(), await startSite()];
  const { url } = await start(`${PREAMBLE}
allowed_origins: ["${allowed}"]
callers:
  web: {key: ${KEYS.web}}
agents:
  general: {openai: {url: AGENT}}
`);
  // Not the usual page, whose every request to another origin fails its test.
  const page = await browser.newPage();

  await page.goto(allowed);
  const answer = await page.evaluate(ask, { url, key: KEYS.web });
  expect(answer).toMatchObject({ status: 200, agent: "general" });
  expect(answer.body.choices[0].message.content).toBe("You said: Hello");
  const refusal = await page.evaluate(ask, { url, key: "wrong" });
  expect(refusal).toMatchObject({ status: 401, body: { error: { code: "unauthenticated" } } });

  await page.goto(other);
  await expect(page.evaluate(ask, { url, key: KEYS.web })).rejects.toThrow("Failed to fetch");
  expect(agent.heard).toEqual(["Hello"]);
  await page.close();
});
