// Keys: callers' API keys, which are created and revoked here.

import { get, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { expiryOf, termsOf } from "../core/expiry.js";
import { fromNow, plural, wallClock, words } from "../core/format.js";
import { clockZone } from "../core/range.js";
import { hrefTo } from "../core/view.js";
import { adminButton, button, field, select } from "../ui/controls.js";
import { confirmAction, showDialog } from "../ui/dialog.js";
import { emptyState, facts, hint, pageHeader } from "../ui/layout.js";
import { roleNotice } from "../ui/notices.js";
import { phrase } from "../ui/phrase.js";
import { loadedRegion } from "../ui/region.js";
import { table } from "../ui/table.js";
import { toast } from "../ui/toast.js";
import { badge, timestamp } from "../ui/values.js";

/** @import { Key } from "../core/types.js" */

/** @param {Key & {key: string, limits: string[]}} created */
function showSecret({ key, caller, expires, limits }) {
  const secret = h("input", { class: "secret", readonly: true, value: key });
  const outcome = h("p", { class: "hint", role: "status" });
  async function copy() {
    secret.select();
    try {
      await navigator.clipboard.writeText(key);
      outcome.textContent = "Copied.";
    } catch {
      // Browsers offer the clipboard only over HTTPS and on localhost.
      outcome.textContent = "The key is selected. Copy it with the keyboard.";
    }
  }
  showDialog("Copy the key now", [
    hint("Usher keeps only its hash, so it cannot be shown again."),
    h(
      "div",
      { class: "row lead" },
      field("Key", secret),
      button("Copy", copy, { class: "primary" }),
    ),
    outcome,
    facts({
      Caller: caller,
      Expires: expires ? timestamp(expires) : "Never",
      Limits: limits.length > 0 ? limits.map((limit) => h("p", {}, phrase(limit))) : "None",
    }),
  ]);
}

/** @param {string} text */
function expiryPreview(text) {
  if (!text) return "It never expires.";
  const time = expiryOf(text);
  if (!time) return "That is not yet a length or a day.";
  if (Date.parse(time) <= Date.now()) return "That is in the past.";
  const terms = termsOf(text);
  const length = terms?.map(({ amount, unit }) => plural(amount, unit)).join(" and ");
  const months = /^\d+\s*m$/.test(text) ? ` For months, write ${text.replace("m", "months")}.` : "";
  return `It expires ${length ? `in ${length}` : fromNow(time)}: ${wallClock(time)} (${clockZone()}).${months}`;
}

/** @param {() => void} refresh */
async function createKey(refresh) {
  /** @type {{callers: string[]}} */
  const { callers } = await get("keys");
  if (callers.length === 0) {
    showDialog(
      "Create a key",
      h("p", {}, "A key belongs to a caller. Add one to the policy first."),
    );
    return;
  }
  const choices = callers.map((each) => [each]);
  const caller = select(choices, { required: true });
  const name = h("input", { maxlength: 200 });
  const preview = h("p", { role: "status" }, expiryPreview(""));
  const expires = h("input", {
    placeholder: "Never",
    oninput: () => {
      preview.textContent = expiryPreview(expires.value.trim());
    },
  });
  confirmAction({
    title: "Create a key",
    body: [
      field("Caller", caller, "The key gets this caller's agents, rates and budgets."),
      field("Name (optional)", name),
      field("Expires (optional)", expires, "A length such as 90d, or a day such as 2030-03-31."),
      preview,
    ],
    action: "Create",
    run: () =>
      send("POST", "keys", {
        caller: caller.value,
        name: name.value.trim() || undefined,
        expires: expires.value.trim() || undefined,
      }),
    after: (created) => {
      showSecret(created);
      refresh();
    },
  });
}

/**
 * @param {Key} key
 * @param {() => void} refresh
 */
function revokeButton({ id, name, caller }, refresh) {
  const warning = `Requests from ${caller} with the key ${name || id} will be refused from now on.`;
  const confirm = () =>
    confirmAction({
      title: "Revoke this key?",
      body: h("p", {}, `${warning} This cannot be undone.`),
      action: "Revoke",
      kind: "danger",
      run: () => send("DELETE", `keys/${encodeURIComponent(id)}`),
      after: () => {
        toast("The key is revoked.");
        refresh();
      },
    });
  return adminButton("Revoke", confirm, { class: "quiet", "aria-label": `Revoke ${name || id}` });
}

/**
 * @param {() => void} refresh
 * @returns {import("../ui/table.js").Column<Key>[]}
 */
function columns(refresh) {
  /** @param {Key} key */
  const isActive = (key) => key.state === "active";
  return [
    { title: "Name", kind: "name", cell: ({ name }) => name || "Unnamed" },
    {
      title: "Id",
      cell: ({ id }) =>
        h(
          "a",
          { href: hrefTo("cost", { key: id }), title: "What it has spent" },
          h("code", {}, id),
        ),
    },
    { title: "Caller", kind: "name", cell: ({ caller }) => caller },
    { title: "State", cell: (key) => badge(words(key.state), isActive(key) ? "good" : "neutral") },
    { title: "Created", cell: ({ created }) => timestamp(created) },
    { title: "Expires", cell: ({ expires }) => (expires ? timestamp(expires) : "Never") },
    {
      title: "Actions",
      kind: "actions",
      cell: (key) => isActive(key) && revokeButton(key, refresh),
    },
  ];
}

/** @type {import("../core/view.js").Page} */
export function keysPage() {
  const list = loadedRegion(async (signal) => {
    /** @type {{keys: Key[]}} */
    const { keys } = await get("keys", {}, signal);
    if (keys.length === 0) return emptyState("No keys yet", "Create one for a caller to use.");
    return table("Keys", columns(refresh), keys.toReversed());
  });

  function refresh() {
    list.refresh();
  }

  const about = "API keys for callers. Those written in the policy file are not listed.";
  const actions = adminButton("Create key", () => createKey(refresh), { class: "primary" });
  return [
    pageHeader("Keys", { about, actions }),
    roleNotice("create or revoke keys"),
    h("div", { class: "card" }, list.element),
  ];
}
