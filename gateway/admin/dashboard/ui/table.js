// Tables. A wide one scrolls by itself, so that the page never does.

import { h } from "../core/dom.js";
import { growList, inBatches } from "./paging.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => import("../core/dom.js").Child} cell
 * @property {"number" | "name" | "prose" | "actions"} [kind]
 */

/**
 * Makes a whole row act as its first link, which remains the way in by keyboard.
 * @param {Event} event
 */
function followRowLink({ target }) {
  if (!(target instanceof Element) || target.closest("a, button, label, input")) return;
  if (getSelection()?.isCollapsed) target.closest("tr")?.querySelector("a")?.click();
}

/**
 * @template Row
 * @param {string} label
 * @param {Column<Row>[]} columns
 * @param {Row[] | import("./paging.js").Batch<Row>} rows
 * @param {{total?: Row, linked?: boolean}} [options]
 */
export function table(label, columns, rows, { total, linked } = {}) {
  /** @param {Row} row */
  const render = (row) => {
    const cells = columns.map(({ title, cell, kind }) =>
      h("td", { class: kind, "data-title": title }, cell(row)),
    );
    return h("tr", {}, cells);
  };
  const titles = columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title));
  const body = h("tbody", linked ? { class: "linked", onclick: followRowLink } : {});
  const more = growList(body, Array.isArray(rows) ? inBatches(rows) : rows, render);
  const parts = [h("thead", {}, h("tr", {}, titles)), body, total && h("tfoot", {}, render(total))];
  return [h("div", { class: "scroller" }, h("table", { "aria-label": label }, parts)), more];
}
