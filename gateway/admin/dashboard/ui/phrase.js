// The server's messages, which put names and keys between backticks.

import { h } from "../core/dom.js";

/**
 * Sets the quoted parts as code. Every part stays a text node.
 * @param {string} message
 */
export function phrase(message) {
  return message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}
