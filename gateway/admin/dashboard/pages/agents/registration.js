// An agent that was registered at run time: its lease, and its removal.

import { send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { timeSpan } from "../../core/format.js";
import { adminButton } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { toast } from "../../ui/toast.js";

/** @import { Agent } from "../../core/types.js" */

/** @param {Agent} agent */
export function registration({ registered, lease_seconds: left }) {
  if (!registered) return null;
  if (left === null) return "Registered at run time, with no lease.";
  return `Registered at run time. Its lease has ${timeSpan(Math.ceil(left))} left.`;
}

/**
 * @param {string} name
 * @param {() => unknown} onRemoved
 */
export function removeButton(name, onRemoved) {
  const confirm = () =>
    confirmAction({
      title: "Remove this agent?",
      body: h("p", {}, `No request will reach ${name} until it is registered again.`),
      action: "Remove",
      kind: "danger",
      run: () => send("DELETE", `agents/${encodeURIComponent(name)}`),
      after: () => {
        toast("The agent is removed.");
        return onRemoved();
      },
    });
  return adminButton("Remove", confirm, { class: "link", "aria-label": `Remove ${name}` });
}
