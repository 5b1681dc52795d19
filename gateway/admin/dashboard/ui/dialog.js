// Modal dialogs. The native element traps the focus, closes on Escape and gives the focus back.

import { messageOf } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { button, form, submitButton } from "./controls.js";
import { notice, stack } from "./layout.js";

/** @import { Child } from "../core/dom.js" */

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 */
function openDialog(title, content) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const close = () => dialog.close();
  fill(dialog, h("h2", {}, title), content(close));
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Child[]} buttons */
const footer = (...buttons) => h("div", { class: "row end" }, buttons);

/**
 * @param {string} title
 * @param {Child} body
 */
export function showDialog(title, body) {
  openDialog(title, (close) => stack(body, footer(button("Close", close))));
}

/**
 * Asks before doing something. If `run` fails, the dialog stays open and says why.
 * @template Result
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.body
 * @param {string} options.action The label of the button that goes ahead.
 * @param {string} [options.dismissal] The label of the button that does not.
 * @param {"primary" | "danger"} [options.kind]
 * @param {() => Result | Promise<Result>} options.run
 * @param {(result: Result) => unknown} [options.after] Called once the dialog has closed.
 */
export function confirmAction({ title, body, action, dismissal = "Cancel", kind, run, after }) {
  openDialog(title, (close) => {
    const failure = h("div");
    async function submit() {
      try {
        const result = await run();
        close();
        return after?.(result);
      } catch (error) {
        // The operator may have closed the dialog meanwhile, and must still hear of this.
        if (!failure.isConnected) throw error;
        fill(failure, notice("bad", "That did not work", messageOf(error)));
      }
    }
    const buttons = footer(button(dismissal, close), submitButton(action, kind));
    return form("stack", submit, body, failure, buttons);
  });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
