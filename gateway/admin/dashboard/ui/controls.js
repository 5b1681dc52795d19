// Buttons, fields and forms.

import { messageOf } from "../core/api.js";
import { h } from "../core/dom.js";
import { isAdmin } from "../core/session.js";
import { toast } from "./toast.js";

/** @import { Attributes, Child } from "../core/dom.js" */

/**
 * A listener that runs one action at a time and reports its failure. The control is marked as
 * busy rather than disabled, which would drop the focus.
 * @param {() => unknown} action
 * @returns {EventListener}
 */
function oneAtATime(action) {
  return async (event) => {
    event.preventDefault();
    const control = /** @type {HTMLElement} */ (event.currentTarget);
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(messageOf(error), "bad");
    } finally {
      control.ariaBusy = null;
    }
  };
}

/**
 * @param {Child} label
 * @param {() => unknown} action
 * @param {Attributes} [attributes]
 */
export function button(label, action, attributes = {}) {
  return h("button", { type: "button", onclick: oneAtATime(action), ...attributes }, label);
}

/**
 * A button that the read-only role cannot press.
 * @type {typeof button}
 */
export function adminButton(label, action, attributes = {}) {
  const barred = isAdmin() ? {} : { disabled: true, title: "This needs the admin role" };
  return button(label, action, { ...attributes, ...barred });
}

/**
 * @param {string} className
 * @param {() => unknown} submit
 * @param {Child[]} children
 */
export function form(className, submit, ...children) {
  return h("form", { class: className, onsubmit: oneAtATime(submit) }, children);
}

/**
 * @param {string} label
 * @param {string} [kind]
 */
export const submitButton = (label, kind = "primary") => h("button", { class: kind }, label);

let fieldCount = 0;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export function field(label, control, help) {
  fieldCount += 1;
  control.id = `field-${fieldCount}`;
  const helpText = help && h("p", { class: "hint", id: `${control.id}-help` }, help);
  if (helpText) control.setAttribute("aria-describedby", helpText.id);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, helpText);
}

/**
 * @param {Child} label
 * @param {HTMLInputElement} box
 */
export const checkField = (label, box) => h("label", { class: "check" }, box, label);

/**
 * @param {string[][]} choices Each a value, and a label if that differs.
 * @param {Attributes} [attributes]
 */
export function select(choices, attributes = {}) {
  const options = choices.map(([value, label]) => h("option", { value }, label ?? value));
  return h("select", attributes, options);
}
