// Long lists that grow with a button, from memory or from the API.

import { get } from "../core/api.js";
import { h, moveFocusTo } from "../core/dom.js";
import { button } from "./controls.js";

/**
 * @template Item
 * @typedef {object} Batch
 * @property {Item[]} items
 * @property {(() => Batch<Item> | Promise<Batch<Item>>) | null} next
 * @property {string} [nextLabel]
 */

/**
 * @template Item
 * @param {Item[]} items
 * @param {number} [size] Of the first batch. Later ones are larger.
 * @returns {Batch<Item>}
 */
export function inBatches(items, size = 25) {
  const rest = items.slice(size);
  return {
    items: items.slice(0, size),
    next: rest.length > 0 ? () => inBatches(rest, 100) : null,
    nextLabel: `Show more (${rest.length} left)`,
  };
}

/**
 * Reads a list of numbered entries, newest first.
 * @template Item
 * @param {{path: string, field: string, limit: number, numberOf: (item: Item) => number}} list
 * @param {AbortSignal} [signal]
 * @param {number} [before]
 * @returns {Promise<Batch<Item>>}
 */
export async function numberedBatch(list, signal, before) {
  // One more than is shown tells whether there are older ones.
  const answer = await get(list.path, { before, limit: list.limit + 1 }, signal);
  /** @type {Item[]} */
  const items = answer[list.field].slice(0, list.limit);
  const older = () => numberedBatch(list, undefined, list.numberOf(items[items.length - 1]));
  return { items, next: answer[list.field].length > list.limit ? older : null };
}

/**
 * Puts the first batch in `container`, and returns the button that adds the others.
 * @template Item
 * @param {HTMLElement} container
 * @param {Batch<Item>} first
 * @param {(item: Item) => HTMLElement} render
 */
export function growList(container, first, render) {
  let batch = first;
  const more = button("", async () => {
    batch = (await batch.next?.()) ?? batch;
    const [firstAdded] = appendBatch();
    if (firstAdded) moveFocusTo(firstAdded);
  });
  const footer = h("div", { class: "more" }, more);

  function appendBatch() {
    const added = batch.items.map(render);
    container.append(...added);
    more.textContent = batch.nextLabel ?? "Show more";
    footer.hidden = !batch.next;
    return added;
  }

  appendBatch();
  return footer;
}

/**
 * Returns the button that puts `earlier` above what `container` holds, the nearest first.
 * @template Item
 * @param {HTMLElement} container
 * @param {Item[]} earlier
 * @param {(item: Item) => HTMLElement} render
 */
export function growUpwards(container, earlier, render) {
  const left = [...earlier];
  const label = () => `Show earlier (${left.length} left)`;
  const more = button(label(), () => {
    const added = left.splice(-100).map(render);
    container.prepend(...added);
    more.textContent = label();
    header.hidden = left.length === 0;
    moveFocusTo(added[0]);
  });
  const header = h("div", { class: "more" }, more);
  return header;
}
