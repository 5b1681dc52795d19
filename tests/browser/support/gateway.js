// Runs the real binary in a folder of its own.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { KEYS } from "./policy.js";

function binary() {
  if (!process.env.USHER) throw new Error("set USHER to the binary, or use tests/browser/run");
  return process.env.USHER;
}

/** Resolves to the addresses in the "listening" line, and keeps draining the log after it. */
function addresses(child, log) {
  return new Promise((resolve, reject) => {
    child.on("error", reject);
    child.on("close", () => reject(new Error(`usher ended:\n${log.join("\n")}`)));
    createInterface(child.stderr).on("line", (line) => {
      log.push(line);
      if (line.includes('"listening"')) resolve(JSON.parse(line));
    });
  });
}

export class Gateway {
  log = [];
  #child;

  /** `journal` holds past calls, which the gateway folds into its store as it starts. */
  static async start(policy, journal = []) {
    const gateway = new Gateway();
    const folder = await mkdtemp(join(tmpdir(), "usher-browser-"));
    Object.assign(gateway, { folder, file: join(folder, "usher.yaml") });
    await writeFile(gateway.file, policy);
    if (journal.length > 0) {
      const segments = join(folder, "usher.db.state", "journal");
      await mkdir(segments, { recursive: true });
      const lines = journal.map((attempt) => `${JSON.stringify({ attempt })}\n`);
      await writeFile(join(segments, "000000000001.jsonl"), lines.join(""));
    }
    await gateway.#launch();
    return gateway;
  }

  async #launch() {
    this.#child = spawn(binary(), ["-c", this.file, "serve"], {
      stdio: ["ignore", "ignore", "pipe"],
    });
    const { address, admin } = await addresses(this.#child, this.log).catch(async (error) => {
      await this.stop();
      throw error;
    });
    Object.assign(this, { url: `http://${address}`, dashboard: `http://${admin}` });
  }

  async #kill() {
    const child = this.#child;
    if (child.exitCode === null && child.signalCode === null) {
      child.kill("SIGKILL");
      await once(child, "exit");
    }
  }

  /** Kills it, and starts it on the same store, at new addresses. */
  async crashAndRestart() {
    await this.#kill();
    await this.#launch();
  }

  /** Makes it hang: its connections stay open, and nothing is answered. */
  pause() {
    this.#child.kill("SIGSTOP");
  }

  resume() {
    this.#child.kill("SIGCONT");
  }

  /** Sends a chat request as a caller, and resolves to its status and id. */
  async ask(text, { key = KEYS.web, model = "auto", headers, user } = {}) {
    const response = await fetch(`${this.url}/v1/chat/completions`, {
      method: "POST",
      headers: { authorization: `Bearer ${key}`, "content-type": "application/json", ...headers },
      body: JSON.stringify({ model, user, messages: [{ role: "user", content: text }] }),
    });
    const body = await response.text();
    return { status: response.status, id: response.headers.get("x-usher-request-id"), body };
  }

  /** Sends a chat request to run in the background, and resolves to its task's id. */
  async startTask(model, text, { key, headers } = {}) {
    const options = { key, model, headers: { prefer: "respond-async", ...headers } };
    const { status, body } = await this.ask(text, options);
    if (status !== 202) throw new Error(`no task was started: ${status} ${body}`);
    return JSON.parse(body).id;
  }

  /** Calls the admin API, with a POST if there is a body, and resolves to its answer. */
  async admin(path, body) {
    const response = await fetch(`${this.dashboard}/api/${path}`, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${KEYS.admin}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${path} was refused: ${await response.text()}`);
    return response.json();
  }

  /** Calls an MCP server's tool as a caller, and resolves to the reply's body. */
  async callTool(agent, params) {
    const response = await fetch(`${this.url}/mcp/${agent}`, {
      method: "POST",
      headers: {
        authorization: `Bearer ${KEYS.web}`,
        "content-type": "application/json",
        accept: "application/json, text/event-stream",
      },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params }),
    });
    return response.text();
  }

  /** Registers an agent at run time. */
  async register(name, section, lease) {
    const path = `api/agents/${encodeURIComponent(name)}${lease ? `?lease=${lease}` : ""}`;
    const response = await fetch(`${this.dashboard}/${path}`, {
      method: "PUT",
      headers: { authorization: `Bearer ${KEYS.admin}`, "content-type": "application/json" },
      body: JSON.stringify(section),
    });
    if (!response.ok) throw new Error(`${name} was not registered: ${await response.text()}`);
  }

  /** Runs a command on this gateway's policy, and resolves to what it printed. */
  async run(...words) {
    return (await promisify(execFile)(binary(), ["-c", this.file, ...words])).stdout;
  }

  policyOnDisk() {
    return readFile(this.file, "utf8");
  }

  async stop() {
    await this.#kill();
    await rm(this.folder, { recursive: true, force: true });
  }
}
