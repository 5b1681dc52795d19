// Filters by each dimension: a dialog to set them, and chips to remove them.

import { get } from "../core/api.js";
import {
  currentFilters,
  DIMENSION_IDS,
  isFilter,
  isTag,
  labelOf,
  STAGES,
  TAG_PREFIX,
} from "../core/dimensions.js";
import { fill, h } from "../core/dom.js";
import { keyLabel, keyNames, loadKeyNames } from "../core/key-names.js";
import { session } from "../core/session.js";
import { changeView, currentView, watchView } from "../core/view.js";
import { button, field, select } from "./controls.js";
import { confirmAction } from "./dialog.js";
import { hint, notice } from "./layout.js";

/** @import { Dimension, Names } from "../core/types.js" */

/** No name has a slash, so this cannot be taken for one. The empty string means "none". */
const ANY = "/any";
const NONE = "(none)";

/** The parameters of the address that are not filters. */
const SETTINGS = ["range", "from", "to", "zone", "by", "metric", "q", "status", "state", "before"];

/**
 * @param {Dimension} id
 * @param {string[]} names
 */
function chosenFilter(id, names) {
  const current = currentFilters()[id];
  const values = new Set([...names, ...(current === undefined ? [] : [current])]);
  const control = select([[ANY, "Any"], ...[...values].map((name) => [name, name || NONE])]);
  control.value = current ?? ANY;
  const read = () => (control.value === ANY ? null : control.value);
  return { id, element: field(labelOf(id), control), read };
}

/**
 * For a dimension that may have too many names to list.
 * @param {Dimension} id
 */
function typedFilter(id) {
  const current = currentFilters()[id];
  const value = current === "" ? NONE : current;
  const control = h("input", { value, placeholder: "Any", list: id === "key" && "key-ids" });
  const read = () => (control.value === NONE ? "" : control.value.trim() || null);
  return { id, element: field(labelOf(id), control), read };
}

/**
 * A list's place, `before`, means nothing under other filters.
 * @param {import("../core/api.js").Query} changes
 */
const changeFilters = (changes) => changeView({ ...changes, before: null });

/** @param {Dimension[]} [only] */
async function editFilters(only) {
  /** @type {[Names, unknown]} */
  const [names] = await Promise.all([get("names"), !only && loadKeyNames()]);
  /** @type {Record<Dimension, string[] | undefined>} */
  const choices = {
    agent: names.agents,
    skill: ["", ...names.skills.map(({ skill }) => skill)],
    caller: names.callers,
    team: session.teams ?? ["", ...names.teams],
    stage: Object.keys(STAGES),
  };
  const tags = [
    ...names.tags.map((name) => TAG_PREFIX + name),
    ...Object.keys(currentFilters()).filter(isTag),
  ];
  const ids = only ?? [...DIMENSION_IDS.filter(isFilter), ...new Set(tags)];
  const filters = ids.map((id) => (choices[id] ? chosenFilter(id, choices[id]) : typedFilter(id)));
  const keys = [...keyNames].map(([value, name]) => h("option", { value }, name));
  confirmAction({
    title: "Filter",
    body: [
      h(
        "div",
        { class: !only ? "paired" : "stack" },
        filters.map(({ element }) => element),
      ),
      !only &&
        hint(
          `Type a whole name, or ${NONE} for calls that have none.`,
          h("datalist", { id: "key-ids" }, keys),
        ),
    ],
    action: "Apply filters",
    run: () => changeFilters(Object.fromEntries(filters.map(({ id, read }) => [id, read()]))),
  });
}

/** @param {Dimension[]} [only] The filters of a page that does not take them all. */
export const filterButton = (only) => button("Filter", () => editFilters(only));

/** @param {Dimension} id */
function chip(id) {
  const name = currentFilters()[id] || NONE;
  const text = `${labelOf(id)}: ${id === "key" ? keyLabel(name) : name}`;
  const attributes = { class: "chip", "aria-label": `Remove filter ${text}` };
  return button(text, () => changeFilters({ [id]: null }), attributes);
}

/**
 * A filter that was ignored in silence would make the whole pass for a part.
 * @param {string[]} ids
 */
function ignoredNotice(ids) {
  const remove = () => changeFilters(Object.fromEntries(ids.map((id) => [id, null])));
  const names = ids.map((id) => `\`${id}\``).join(", ");
  const cause = `This page has no filter ${names}, so what it shows is not narrowed by that.`;
  return notice("warn", "Part of the address is ignored", cause, button("Remove it", remove));
}

/**
 * @param {AbortSignal} signal
 * @param {Dimension[]} [only]
 */
export function filterChips(signal, only) {
  const element = h("div", { class: "row chips" });
  /** @param {string} id */
  const isTaken = (id) => only?.includes(id) ?? isFilter(id);

  function draw() {
    const given = Object.keys(currentView().params);
    const ignored = given.filter((id) => !isTaken(id) && !SETTINGS.includes(id));
    const chips = Object.keys(currentFilters()).filter(isTaken).map(chip);
    fill(element, chips, ignored.length > 0 && ignoredNotice(ignored));
  }

  watchView(signal, () => {
    draw();
    const { key } = currentFilters();
    if (key && !keyNames.has(key)) loadKeyNames(signal).then(draw);
  });
  return element;
}
