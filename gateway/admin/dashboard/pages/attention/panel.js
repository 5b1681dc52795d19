// The first thing on the first page: whether anything is wrong.

import { h } from "../../core/dom.js";
import { session } from "../../core/session.js";
import { button } from "../../ui/controls.js";
import { hint } from "../../ui/layout.js";
import { livePart } from "../../ui/live.js";
import { phrase } from "../../ui/phrase.js";
import { concernsOf } from "./concerns.js";

const FIRST_SHOWN = 8;

/** @param {import("./concerns.js").Concern} concern */
function item({ tone, title, detail, href }) {
  const subject = href ? h("a", { href }, title) : h("strong", {}, title);
  return h(
    "li",
    { class: tone },
    subject,
    " ",
    detail && h("span", { class: "muted" }, "· ", phrase(detail)),
  );
}

function allWell() {
  const scope = session.teams
    ? "No budget of your teams is near its end, and none of their requests failed in the last hour."
    : "No agent is down, no budget is near its end, and no task waits for a person.";
  return hint(h("span", { class: "good toned" }, "✓ Nothing needs attention."), " ", scope);
}

export function attentionPanel() {
  const panel = livePart(h("section", { class: "attention", "aria-label": "Needs attention" }));
  let limit = FIRST_SHOWN;

  /** @param {import("./checks.js").Checks} checks */
  function show(checks) {
    const concerns = concernsOf(checks);
    const isPending = Object.values(checks).some((check) => check.isPending);
    const showAll = () => {
      limit = Infinity;
      show(checks);
    };
    panel.element.ariaBusy = isPending ? "true" : null;
    panel.show([concerns, isPending, limit], () => {
      if (concerns.length === 0) return isPending ? hint("Checking…") : allWell();
      return h(
        "div",
        { class: `notice ${concerns[0].tone}` },
        h("h2", {}, "Needs attention"),
        h("ul", {}, concerns.slice(0, limit).map(item)),
        concerns.length > limit &&
          button(`Show ${concerns.length - limit} more`, showAll, { class: "link" }),
      );
    });
  }

  return { element: panel.element, show };
}
