// Every applied version of the policy, with its diff and a way back to it.

import { get, send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { ABSENT } from "../../core/format.js";
import { param } from "../../core/view.js";
import { adminButton, button } from "../../ui/controls.js";
import { confirmAction, showDialog } from "../../ui/dialog.js";
import { card, codeBlock, notice } from "../../ui/layout.js";
import { numberedBatch } from "../../ui/paging.js";
import { loadedRegion } from "../../ui/region.js";
import { table } from "../../ui/table.js";
import { tag, timestamp } from "../../ui/values.js";
import { diffView } from "./diff.js";
import { removalNotices } from "./removals.js";

/**
 * @import { Policy, Problem, Version } from "../../core/types.js"
 * @typedef {(outcome: string) => unknown} OnChanged
 */

const VERSIONS = {
  path: "policy/versions",
  field: "versions",
  limit: 10,
  numberOf: (/** @type {Version} */ { number }) => number,
};

/** @param {Version} version */
export const authorOf = ({ author }) => (author === "file" ? "an edit on disk" : author);

/** @param {Version} version */
async function showVersion({ number }) {
  const { diff, text } = await get(`policy/versions/${number}`);
  const whole = h("details", {}, h("summary", {}, "The whole file"), codeBlock("Policy", text));
  showDialog(`Changes in version ${number}`, [diffView(diff), whole]);
}

/**
 * @param {Version} version
 * @param {OnChanged} onChanged
 */
async function confirmRollback({ number }, onChanged) {
  // Read before the diff, so that an edit in between is a conflict and is not undone unseen.
  const { version: base } = await get("policy");
  const { rollback_diff, rollback_removes: removes } = await get(`policy/versions/${number}`);
  const confirm = removes.secrets.length > 0;
  confirmAction({
    title: `Roll back to version ${number}?`,
    body: [
      removalNotices(removes),
      h("p", {}, "These changes take effect at once."),
      diffView(rollback_diff),
    ],
    action: confirm ? "Roll back and lose the secrets" : "Roll back",
    kind: "danger",
    run: () => send("POST", `policy/versions/${number}/rollback`, { base, confirm }),
    after: (/** @type {{warnings: Problem[]}} */ { warnings }) => {
      const notes = warnings.map(({ path, message }) => ` ${path}: ${message}.`);
      onChanged(`Rolled back to version ${number}.${notes.slice(0, 3).join("")}`);
    },
  });
}

/**
 * Reads back as far as the version that a link names.
 * @param {string | undefined} hash
 * @param {AbortSignal} signal
 */
async function versionsUpTo(hash, signal) {
  let batch = await numberedBatch(VERSIONS, signal);
  while (hash && batch.next && !batch.items.some(({ version }) => version === hash)) {
    const older = await batch.next();
    signal.throwIfAborted();
    batch = { ...older, items: [...batch.items, ...older.items] };
  }
  return batch;
}

/**
 * @param {Policy} policy
 * @param {OnChanged} onChanged
 */
export function historyCard(policy, onChanged) {
  const versions = loadedRegion(async (signal) => {
    const hash = param("version");
    const batch = await versionsUpTo(hash, signal);
    const linked = batch.items.find(({ version }) => version === hash);
    if (linked)
      requestAnimationFrame(() =>
        versions.element.querySelector(".sought")?.scrollIntoView({ block: "center" }),
      );
    const inForce = batch.items.find(({ version }) => version === policy.version);
    /** @param {Version} version */
    const actions = (version) => [
      button("View changes", () => showVersion(version), { class: "quiet" }),
      adminButton("Roll back", () => confirmRollback(version, onChanged), {
        class: "quiet",
        disabled: policy.read_only !== null || version.version === policy.version,
      }),
    ];
    /** @param {Version} version */
    const name = (version) => [
      `#${version.number}`,
      version === inForce && tag("in force", "good"),
    ];
    const hashOf = (/** @type {Version} */ { version }) =>
      h("code", { class: version === hash && "sought" }, version);
    const missing =
      hash && !linked && notice("warn", "No such version", `The history has no \`${hash}\`.`);
    const list = table(
      "Versions",
      [
        { title: "Version", cell: name },
        { title: "Hash", cell: hashOf },
        { title: "Applied", cell: ({ time }) => timestamp(time) },
        { title: "By", kind: "name", cell: authorOf },
        { title: "Note", kind: "prose", cell: ({ note }) => note || ABSENT },
        { title: "Actions", kind: "actions", cell: actions },
      ],
      batch,
    );
    return [missing, list];
  });
  return card("History", {}, versions.element);
}
