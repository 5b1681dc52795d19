// Reads from the API again and again, and tells when what was read can no longer be trusted.

import { messageOf } from "../core/api.js";

/** A read that takes longer than this counts as a hang, though it may yet be answered. */
const PATIENCE_SECONDS = 5;

/**
 * `load` reads now, and fails if the read does. `refresh` tells `onStale` instead.
 * @template Data
 * @param {AbortSignal} signal Ends the polling.
 * @param {object} options
 * @param {number} options.everyMs
 * @param {() => Promise<Data>} options.read
 * @param {(data: Data) => void} options.onData
 * @param {(cause: string) => void} options.onStale
 * @param {() => boolean} [options.isPaused]
 */
export function poller(signal, { everyMs, read, onData, onStale, isPaused }) {
  let asked = 0;
  let answered = 0;

  async function load() {
    asked += 1;
    const turn = asked;
    const data = await read();
    // An answer that was overtaken could bring back what has just been changed.
    if (turn < answered) return;
    answered = turn;
    onData(data);
  }

  async function refresh() {
    const before = asked;
    /** @param {string} cause */
    const report = (cause) => !signal.aborted && answered <= before && onStale(cause);
    const hang = `Usher has not answered for more than ${PATIENCE_SECONDS} seconds.`;
    const watchdog = setTimeout(() => report(hang), PATIENCE_SECONDS * 1000);
    await load().catch((error) => report(messageOf(error)));
    clearTimeout(watchdog);
  }

  async function poll() {
    if (signal.aborted) return;
    if (!document.hidden && !isPaused?.()) await refresh();
    setTimeout(poll, everyMs);
  }

  setTimeout(poll, everyMs);
  return { load, refresh };
}
