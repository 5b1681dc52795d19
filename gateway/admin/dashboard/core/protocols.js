// The names of the protocols that agents and callers speak.

import { words } from "./format.js";

const NAMES = new Map([
  ["openai", "OpenAI"],
  ["chat", "OpenAI"],
  ["responses", "OpenAI Responses"],
  ["embeddings", "OpenAI embeddings"],
  ["anthropic", "Anthropic"],
  ["messages", "Anthropic"],
  ["a2a", "A2A"],
  ["mcp", "MCP"],
  ["http", "HTTP"],
  ["openapi", "OpenAPI"],
]);

/** @param {string} id An agent's `protocol`, or a request's `endpoint`. */
export const protocolName = (id) => NAMES.get(id) ?? words(id);
