// A scripted agent on loopback. Words in the latest message choose how it answers.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const USAGE = { prompt_tokens: 1000, completion_tokens: 200, total_tokens: 1200 };

/**
 * "crash" gets a 500 until `mend`, "unmetered" an answer with no usage, and "linger" waits for
 * `release`.
 * `work` maps a message to what the agent does first, given the headers for its own calls.
 */
export async function startAgent() {
  const heard = [];
  const work = new Map();
  let isMended = false;
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });

  const server = createServer(async (request, response) => {
    if (request.method === "GET") return response.end("{}");
    const text = (await json(request)).messages.at(-1).content;
    heard.push(text);
    await work.get(text)?.({ "x-usher-call-path": request.headers["x-usher-call-path"] });
    if (text.includes("linger")) await released;
    const message = { role: "assistant", content: `You said: ${text}` };
    const completion = {
      object: "chat.completion",
      choices: [{ index: 0, message, finish_reason: "stop" }],
      usage: text.includes("unmetered") ? undefined : USAGE,
    };
    const crashes = text.includes("crash") && !isMended;
    response.writeHead(crashes ? 500 : 200, { "content-type": "application/json" });
    response.end(JSON.stringify(crashes ? { error: { message: "out of order" } } : completion));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  return {
    url: `http://127.0.0.1:${server.address().port}/v1`,
    heard,
    work,
    release,
    mend() {
      isMended = true;
    },
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}
