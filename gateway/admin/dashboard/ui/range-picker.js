// The controls for the range of time and the time zone.

import { h } from "../core/dom.js";
import { currentRange, currentZone, daysBefore, isZone, RANGES, today } from "../core/range.js";
import { changeView, param, watchView } from "../core/view.js";
import { field, select } from "./controls.js";

/** @param {string} range */
function chooseRange(range) {
  if (range === "custom") changeView({ range, from: daysBefore(today(), 6), to: today() });
  else changeView({ range, from: null, to: null });
}

/** @param {HTMLInputElement} input */
function chooseZone(input) {
  const zone = input.value.trim();
  const isValid = zone === "" || isZone(zone);
  input.setCustomValidity(isValid ? "" : "Give a zone such as Asia/Tokyo, or +05:30.");
  if (input.reportValidity()) changeView({ zone: zone || null });
}

/**
 * @param {"from" | "to"} name
 * @param {string} label
 * @param {AbortSignal} signal
 */
function dayField(name, label, signal) {
  const input = h("input", {
    type: "date",
    // A year is valid only once all of it is typed.
    min: "2000-01-01",
    max: "9999-12-31",
    onchange: () => input.validity.valid && changeView({ [name]: input.value || null }),
  });
  const element = field(label, input);
  watchView(signal, () => {
    element.hidden = currentRange() !== "custom";
    if (input.value !== param(name)) input.value = param(name) ?? "";
  });
  return element;
}

/** @param {AbortSignal} signal */
export function rangePicker(signal) {
  const presets = Object.entries(RANGES).map(([id, { label }]) => [id, label]);
  const range = select(presets, { onchange: () => chooseRange(range.value) });
  const zone = h("input", { list: "zones", spellcheck: "false", onchange: () => chooseZone(zone) });
  const zones = ["UTC", ...Intl.supportedValuesOf("timeZone")].map((id) => h("option", {}, id));
  watchView(signal, () => {
    range.value = currentRange();
    zone.value = currentZone();
  });
  return [
    field("Range", range),
    dayField("from", "From", signal),
    dayField("to", "To", signal),
    field("Time zone", zone),
    h("datalist", { id: "zones" }, zones),
  ];
}
