// A part of a page that is loaded from the API, and then kept up to date.

import { messageOf } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { notice } from "./layout.js";
import { region } from "./region.js";

const REFRESH_MS = 2000;

/**
 * `reload` starts it, with a region's loading and error states. `refresh` is a quiet update, and
 * `staleness` says when those fail.
 * @template Data
 * @param {AbortSignal} signal Ends the polling.
 * @param {object} options
 * @param {HTMLElement} options.content What `show` draws in.
 * @param {() => Promise<Data>} options.read
 * @param {(data: Data) => void} options.show
 * @param {(data: Data) => boolean} [options.isFinal] Whether it can no longer change.
 */
export function polledRegion(signal, { content, read, show, isFinal }) {
  const staleness = h("div", { role: "status" });
  const frame = region(() => load().then(() => content));
  let asked = 0;
  let answered = 0;
  let isSettled = false;

  async function load() {
    asked += 1;
    const turn = asked;
    const data = await read();
    // An answer that was overtaken could bring back what has just been changed.
    if (turn < answered) return;
    answered = turn;
    isSettled = isFinal?.(data) ?? false;
    show(data);
    fill(staleness);
  }

  async function refresh() {
    try {
      await load();
      if (!content.isConnected) frame.show(content);
    } catch (error) {
      const warning = notice("warn", "This page is not updating", messageOf(error));
      if (content.isConnected && !staleness.hasChildNodes()) fill(staleness, warning);
    }
  }

  function reload() {
    isSettled = false;
    return frame.refresh();
  }

  async function poll() {
    if (signal.aborted) return;
    if (!document.hidden && !isSettled) await refresh();
    setTimeout(poll, REFRESH_MS);
  }

  setTimeout(poll, REFRESH_MS);
  return { element: frame.element, staleness, refresh, reload };
}
