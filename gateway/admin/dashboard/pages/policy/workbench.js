// Editing the policy: the draft is checked as it is typed, then compared, replayed and applied.

import { get, hasCode, send } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { button, field, form, submitButton } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { card, hint, stack } from "../../ui/layout.js";
import { region } from "../../ui/region.js";
import { toast } from "../../ui/toast.js";
import { badge } from "../../ui/values.js";
import { loadConflict } from "./conflict.js";
import { diffView } from "./diff.js";
import { savedDraft } from "./draft.js";
import { codeEditor } from "./editor.js";
import { diffOf, merge, unresolvedMarkers } from "./merge.js";
import { isIrreversible, removalNotices } from "./removals.js";
import { replayPanel } from "./replay.js";

/** @import { Check, Policy } from "../../core/types.js" */
/** @import { Removals } from "./removals.js" */

const TYPING_PAUSE_MS = 300;
const NO_REMOVALS = { limits: [], secrets: [], keys: [] };
const MOVED =
  "The policy has moved since this draft began. These are your own edits. Merge above to replay or apply them.";

export class Workbench {
  #policy;
  #onChanged;
  /** The version that the draft started from. */
  #base;
  /** The latest version that is known to be in force. */
  #versionInForce;
  #editor = codeEditor({ readOnly: false, onEdit: () => this.#edited() });
  #changes = region((signal) => this.#check(signal));
  #replay = replayPanel(() => this.#editor.getText());
  #conflict = region((signal) => this.#describeConflict(signal));
  /** @type {Removals} What the draft takes away, as of its last check. */
  #removals = NO_REMOVALS;
  #note = h("input", { maxlength: 200, placeholder: "Why, for the history" });
  #applyButton = submitButton("Apply");
  #discardButton = button("Discard draft", () => this.#confirmDiscard());
  #draftBadge = badge("Draft, not applied", "warn");

  /**
   * @param {Policy} policy
   * @param {import("./history.js").OnChanged} onChanged
   */
  constructor(policy, onChanged) {
    this.#policy = policy;
    this.#versionInForce = policy.version;
    this.#onChanged = onChanged;
    const draft = savedDraft.get();
    this.#base = draft?.base ?? policy;
    this.#editor.setText(draft?.text ?? policy.text);
    this.#edited();
    if (this.#base.version !== policy.version) this.#conflict.refresh();
  }

  render() {
    const about = "Comments, variables and masked secrets are kept as they are.";
    const actions = [this.#draftBadge, this.#discardButton];
    const note = field("Note (optional)", this.#note);
    const apply = form("row lead", () => this.#askToApply(), note, this.#applyButton);
    return [
      this.#conflict.element,
      card("Editor", { about, actions }, this.#editor.element),
      card("Changes", {}, this.#changes.element),
      this.#replay.element,
      card(
        "Apply",
        { about: "The draft is written to the file, and takes effect at once." },
        apply,
      ),
    ];
  }

  #edited() {
    const text = this.#editor.getText();
    const isDraft = text !== this.#base.text;
    this.#draftBadge.hidden = !isDraft;
    this.#discardButton.disabled = !isDraft;
    this.#applyButton.disabled = true;
    this.#replay.reset(false);
    if (isDraft) {
      this.#changes.refresh();
    } else {
      this.#editor.showFindings([], this.#policy.warnings);
      this.#changes.show(hint("Edit the policy above, and the difference will show here."));
    }
    savedDraft.set({ text, base: { text: this.#base.text, version: this.#base.version } });
  }

  /** @param {AbortSignal} signal The next keystroke aborts it. */
  async #check(signal) {
    await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
    const text = this.#editor.getText();
    /** @type {Check & {removes: Removals}} */
    const check = await send("POST", "policy/check", { text }, signal);
    /** @type {Policy} */
    const { version } = await get("policy", {}, signal);
    signal.throwIfAborted();
    const isStale = version !== this.#base.version;
    if (version !== this.#versionInForce) {
      this.#versionInForce = version;
      if (isStale) this.#conflict.refresh();
      else this.#conflict.show(null);
    }
    const markers = unresolvedMarkers(text);
    const problems = markers.length > 0 ? markers : check.problems;
    const isValid = problems.length === 0;
    this.#editor.showFindings(problems, check.warnings);
    this.#applyButton.disabled = !isValid;
    this.#replay.reset(isValid && !isStale);
    this.#removals = isStale ? NO_REMOVALS : check.removes;
    // The check compares with the policy in force, so it would show others' edits as undone by this.
    if (isStale) return [hint(MOVED), diffView(diffOf(this.#base.text, text))];
    if (isValid) return stack(removalNotices(check.removes), diffView(check.diff));
    return [check.diff && diffView(check.diff), hint("Fix the errors above to replay or apply.")];
  }

  async #askToApply() {
    // A rollback may have brought the base back, and the removals of a stale draft are unknown.
    if (this.#versionInForce !== this.#base.version) await this.#changes.refresh();
    if (!isIrreversible(this.#removals)) return this.#apply();
    confirmAction({
      title: "Apply the draft?",
      body: removalNotices(this.#removals),
      action: "Apply anyway",
      kind: "danger",
      run() {},
      after: () => this.#apply(),
    });
  }

  async #apply() {
    const text = this.#editor.getText();
    const note = this.#note.value.trim() || undefined;
    try {
      await send("PUT", "policy", { text, base: this.#base.version, note });
    } catch (error) {
      if (!hasCode(error, "conflict")) throw error;
      await this.#changes.refresh();
      await this.#conflict.refresh();
      this.#conflict.element.querySelector("button")?.focus();
      return;
    }
    // Anything typed while the policy was being applied remains a draft.
    if (savedDraft.get()?.text === text) savedDraft.clear();
    await this.#onChanged("The policy is applied.");
  }

  /** @param {AbortSignal} signal */
  #describeConflict(signal) {
    const waysForward = { merge: this.#merge.bind(this), discard: () => this.#confirmDiscard() };
    return loadConflict(this.#base.text, waysForward, signal);
  }

  /** @param {Policy} current */
  #merge(current) {
    const text = merge({
      base: this.#base.text,
      mine: this.#editor.getText(),
      theirs: current.text,
    });
    this.#policy = current;
    this.#base = current;
    this.#editor.setText(text);
    this.#conflict.show(null);
    this.#edited();
    this.#editor.focus();
    if (unresolvedMarkers(text).length === 0) toast("Merged. Check the changes, then apply.");
    else toast("Both edits changed the same lines. Choose between them in the editor.", "bad");
  }

  #confirmDiscard() {
    confirmAction({
      title: "Discard your draft?",
      body: h("p", {}, "The editor goes back to the policy in force."),
      action: "Discard",
      kind: "danger",
      run: savedDraft.clear,
      after: () => this.#onChanged("The draft is discarded."),
    });
  }
}
