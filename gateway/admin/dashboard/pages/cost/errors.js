// The errors that callers saw, by cause.

import { h } from "../../core/dom.js";
import { count, words } from "../../core/format.js";
import { requestsHref } from "../../core/range.js";
import { card, hint } from "../../ui/layout.js";
import { table } from "../../ui/table.js";

/** @param {import("../../core/types.js").FailureCounts} failures */
export const errorCount = ({ codes }) => Object.values(codes).reduce((sum, each) => sum + each, 0);

/** @param {import("./report.js").Report} report */
export function errorsCard({ failures, filters }) {
  if (!failures || errorCount(failures) === 0) return null;
  const causes = Object.entries(failures.codes).sort(([, one], [, other]) => other - one);
  /** @type {(status: string, label: string) => HTMLElement} */
  const link = (status, label) => h("a", { href: requestsHref({ ...filters, status }) }, label);
  return card(
    "Errors by cause",
    {
      about: "What callers saw, whether or not an agent was called.",
      actions: link("error", "View all errors"),
    },
    table(
      "Errors by cause",
      [
        { title: "Cause", cell: ([code]) => link(code, words(code)) },
        { title: "Requests", kind: "number", cell: ([, amount]) => count(amount) },
      ],
      causes,
      { linked: true },
    ),
    failures.unlisted > 0 &&
      hint(`${count(failures.unlisted)} of them came in a flood, and are counted but not listed.`),
  );
}
