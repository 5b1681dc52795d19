// Routes a message without calling an agent.

import { get, send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { field, form, select, submitButton } from "../../ui/controls.js";
import { explanation } from "../../ui/decision.js";
import { card } from "../../ui/layout.js";
import { region } from "../../ui/region.js";

/**
 * @param {HTMLSelectElement} control
 * @param {AbortSignal} signal
 */
async function listCallers(control, signal) {
  // These are the policy's callers, whereas `names` also has those that are gone.
  // Without the list, the playground still routes as a caller with no restrictions.
  /** @type {{callers: string[]}} */
  const { callers } = await get("keys", {}, signal).catch(() => ({ callers: [] }));
  control.append(...callers.map((name) => h("option", { value: name }, name)));
}

/** @param {AbortSignal} pageSignal */
export function playground(pageSignal) {
  const text = h("textarea", { required: true, rows: 2, placeholder: "What a user might ask" });
  // A mail has lines, so this is a text area. Enter still routes, as in a chat.
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    text.form?.requestSubmit();
  });
  const caller = select([["", "Anyone"]]);
  listCallers(caller, pageSignal);

  const result = region(async (signal) => {
    const body = { text: text.value, caller: caller.value || undefined };
    return explanation(await send("POST", "route", body, signal));
  });
  const route = () => {
    result.refresh();
  };
  const fields = [field("Message", text), field("As caller", caller)];
  return card(
    "Playground",
    { about: "See where a message would go. No agent is called, and no caller is charged." },
    form("row lead", route, fields, submitButton("Route")),
    h("div", { "aria-live": "polite" }, result.element),
  );
}
