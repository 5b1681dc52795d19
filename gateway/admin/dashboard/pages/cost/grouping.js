// Chooses what usage is split by: one dimension, or several.

import { get } from "../../core/api.js";
import { DIMENSION_IDS, labelOf, TAG_PREFIX } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { changeView, hrefWith } from "../../core/view.js";
import { button, checkField } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { hint } from "../../ui/layout.js";

/** @import { Dimension, Names } from "../../core/types.js" */

/** @param {Dimension[]} by */
async function combine(by) {
  /** @type {Names} */
  const { tags } = await get("names");
  const ids = new Set([...DIMENSION_IDS, ...tags.map((name) => TAG_PREFIX + name), ...by]);
  const chosen = new Set(by);
  /** @param {Dimension} id */
  function choice(id) {
    const onchange = () => chosen.delete(id) || chosen.add(id);
    return checkField(
      labelOf(id),
      h("input", { type: "checkbox", checked: chosen.has(id), onchange }),
    );
  }
  confirmAction({
    title: "Split by several",
    body: [
      h("div", { class: "paired" }, [...ids].map(choice)),
      hint(
        "Columns come in the order in which you tick them.",
        tags.length === 0 && " No call has had a tag yet.",
      ),
    ],
    action: "Split",
    run() {
      if (chosen.size === 0) throw new Error("Tick at least one.");
      changeView({ by: [...chosen].join() });
    },
  });
}

/** @param {Dimension[]} by */
export function splitPicker(by) {
  const links = DIMENSION_IDS.map((id) =>
    h("a", { href: hrefWith({ by: id }), "aria-current": `${by.includes(id)}` }, labelOf(id)),
  );
  return [
    h("nav", { class: "segments", "aria-label": "Split by" }, links),
    button("Tags and more…", () => combine(by)),
  ];
}
