// A part of a page that is loaded from the API, and then kept up to date.

import { fill, h } from "../core/dom.js";
import { hint, notice } from "./layout.js";
import { livePart } from "./live.js";
import { poller } from "./poller.js";
import { region } from "./region.js";
import { badge, timestamp } from "./values.js";

const REFRESH_MS = 2000;

/**
 * `reload` starts it, with a region's loading and error states. `refresh` is a quiet update, and
 * `staleness` says when those fail or hang. `liveness` is a badge that says the same.
 * @template Data
 * @param {AbortSignal} signal Ends the polling.
 * @param {object} options
 * @param {HTMLElement} options.content What `show` draws in.
 * @param {() => Promise<Data>} options.read
 * @param {(data: Data) => void} options.show
 * @param {(data: Data) => boolean} [options.isFinal] Whether it can no longer change.
 */
export function polledRegion(signal, { content, read, show, isFinal }) {
  const warning = livePart(h("div", { role: "status" }));
  const liveness = h("span", { class: "liveness" });
  /** @type {string | undefined} */
  let readAt;
  let isSettled = false;

  const { load, refresh } = poller(signal, {
    everyMs: REFRESH_MS,
    read,
    isPaused: () => isSettled,
    onData(data) {
      readAt = new Date().toJSON();
      isSettled = isFinal?.(data) ?? false;
      show(data);
      warning.show(null, () => null);
      fill(liveness, !isSettled && badge("Live", "good"));
      if (!content.isConnected) frame.show(content);
    },
    onStale(cause) {
      // A first read that failed has said so in place of the content.
      if (!content.isConnected && !frame.element.ariaBusy) return;
      const age = readAt && hint("What it shows is from ", timestamp(readAt), ".");
      warning.show(cause, () => notice("warn", "This page is not updating", cause, age));
      fill(liveness, badge("Stale", "warn"));
    },
  });
  const frame = region(() => load().then(() => content));

  function reload() {
    isSettled = false;
    return frame.refresh();
  }

  return { element: frame.element, staleness: warning.element, liveness, refresh, reload };
}
