// The names of callers' keys, which reports know only by id.

import { get } from "./api.js";
import { session } from "./session.js";

/** @type {Map<string, string | null>} */
export const keyNames = new Map();

/**
 * A team's role cannot read the keys. Without their names, the ids still serve.
 * @param {AbortSignal} [signal]
 */
export async function loadKeyNames(signal) {
  if (session.teams) return keyNames.clear();
  /** @type {{keys: import("./types.js").Key[]}} */
  const { keys } = await get("keys", {}, signal).catch(() => ({ keys: [] }));
  for (const { id, name } of keys) keyNames.set(id, name);
}

/** @param {string} id */
export const keyLabel = (id) => (keyNames.get(id) ? `${keyNames.get(id)} (${id})` : id);
