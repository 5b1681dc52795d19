// Policy: the file that is in force, and its history.

import { get, sentence } from "../../core/api.js";
import { isAdmin, openSession } from "../../core/session.js";
import { card, codeBlock, notice, pageHeader } from "../../ui/layout.js";
import { roleNotice } from "../../ui/notices.js";
import { loadedRegion } from "../../ui/region.js";
import { toast } from "../../ui/toast.js";
import { savedDraft } from "./draft.js";
import { codeEditor } from "./editor.js";
import { historyCard } from "./history.js";
import { Workbench } from "./workbench.js";

/** @import { Policy } from "../../core/types.js" */

/** @param {Policy} policy */
function viewer({ text, warnings, read_only: reason }) {
  const editor = codeEditor({ readOnly: true, onEdit() {} });
  editor.setText(text);
  editor.showFindings([], warnings);
  const draft = savedDraft.get();
  return [
    roleNotice("edit the policy or roll it back"),
    reason && notice("warn", "The policy cannot be edited here", sentence(reason)),
    card("Editor", {}, editor.element),
    draft && card("Your draft", { about: "It was not applied." }, codeBlock("Draft", draft.text)),
  ];
}

/** @type {import("../../core/view.js").Page} */
export function policyPage() {
  const content = loadedRegion(async (signal) => {
    /** @type {[Policy, void]} */
    const [policy] = await Promise.all([get("policy", {}, signal), openSession()]);
    const canEdit = isAdmin() && policy.read_only === null;
    const editor = canEdit ? new Workbench(policy, onChanged).render() : viewer(policy);
    return [editor, historyCard(policy, onChanged)];
  });

  /** @param {string} outcome */
  async function onChanged(outcome) {
    await content.refresh();
    toast(outcome);
  }

  const about = "The file is the source of truth. What you apply here is written to it.";
  return [pageHeader("Policy", { about }), content.element];
}
