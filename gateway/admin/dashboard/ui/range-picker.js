// The controls for the range of time and the time zone.

import { h } from "../core/dom.js";
import {
  between,
  currentBounds,
  currentRange,
  currentZone,
  DAY_ADVICE,
  daysBefore,
  FIRST_DAY,
  instantOf,
  isBound,
  isZone,
  LAST_DAY,
  localTime,
  RANGES,
  takesMinutes,
  today,
  ZONE_ADVICE,
} from "../core/range.js";
import { changeView, watchView } from "../core/view.js";
import { field, select } from "./controls.js";
import { toast } from "./toast.js";

/** @param {string} range */
function chooseRange(range) {
  const lastHour = RANGES["1h"].bounds();
  if (range === "custom") changeView({ range, from: daysBefore(today(), 6), to: today() });
  else if (range === "exact") changeView(between(lastHour.from, lastHour.to));
  else changeView({ range, from: null, to: null });
}

/** @param {HTMLInputElement} input */
function chooseZone(input) {
  const zone = input.value.trim();
  const isValid = zone === "" || isZone(zone);
  input.setCustomValidity(isValid ? "" : ZONE_ADVICE);
  if (input.reportValidity()) changeView({ zone: zone || null });
}

/**
 * @param {"from" | "to"} name
 * @param {string} label
 * @param {AbortSignal} signal
 */
function boundField(name, label, signal) {
  const isTime = () => currentRange() === "exact";
  const input = h("input", { onchange: choose, onblur: leave });

  function leave() {
    if (input.validity.valid) showBound();
    else toast(DAY_ADVICE, "bad");
  }

  function choose() {
    const { value } = input;
    // A year is valid only once all of it is typed, so the advice waits until the field is left.
    input.setCustomValidity(value && !isBound(value) ? DAY_ADVICE : "");
    if (!input.validity.valid) return;
    changeView({ [name]: value && isTime() ? instantOf(value) : value || null });
  }

  function showBound() {
    const bound = currentBounds()[name] ?? "";
    let value = "";
    if (isBound(bound)) value = isTime() ? localTime(bound) : bound.slice(0, 10);
    input.setCustomValidity("");
    if (input.value !== value) input.value = value;
  }

  const element = field(label, input);
  watchView(signal, () => {
    element.hidden = !isTime() && currentRange() !== "custom";
    const type = isTime() ? "datetime-local" : "date";
    if (input.type !== type) input.type = type;
    input.min = isTime() ? `${FIRST_DAY}T00:00` : FIRST_DAY;
    input.max = isTime() ? `${LAST_DAY}T23:59` : LAST_DAY;
    // A time that is rounded for sums must not change under the fingers of someone who types it.
    if (input !== document.activeElement || !isTime()) showBound();
  });
  return element;
}

/** @param {AbortSignal} signal */
export function rangePicker(signal) {
  const presets = Object.entries(RANGES)
    .filter(([, { inMinutes }]) => !inMinutes || takesMinutes())
    .map(([id, { label }]) => [id, label]);
  const range = select(presets, { onchange: () => chooseRange(range.value) });
  const zone = h("input", { list: "zones", spellcheck: "false", onchange: () => chooseZone(zone) });
  const zones = ["UTC", ...Intl.supportedValuesOf("timeZone")].map((id) => h("option", {}, id));
  watchView(signal, () => {
    range.value = currentRange();
    zone.value = currentZone();
  });
  return [
    field("Range", range),
    boundField("from", "From", signal),
    boundField("to", "To", signal),
    field("Time zone", zone),
    h("datalist", { id: "zones" }, zones),
  ];
}
