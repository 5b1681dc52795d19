// The facts of a task.

import { targetName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { card, facts } from "../../ui/layout.js";
import { requestLink, tag, timestamp } from "../../ui/values.js";
import { cost } from "./cost.js";
import { hasEnded, stateBadge } from "./states.js";

/** @param {import("../../core/types.js").Task} task */
export function summaryCard(task) {
  const isOver = hasEnded(task);
  const what = facts({
    State: stateBadge(task),
    Agent: [targetName(task), task.steps.length > 0 && tag("workflow")],
    Caller: task.caller,
    "End user": task.user,
    Tokens: `${count(task.input_tokens)} in, ${count(task.output_tokens)} out`,
    Cost: cost(task),
  });
  const when = facts({
    Created: timestamp(task.created),
    [isOver ? "Ended" : "Updated"]: timestamp(task.updated),
    Deadline: !isOver && timestamp(task.deadline),
    "Kept until": task.expires && timestamp(task.expires),
    Policy: h("code", {}, task.policy_version),
  });
  const actions = requestLink(task.request_id, "Request and tree of calls");
  return card("Summary", { actions }, h("div", { class: "columns halves" }, what, when));
}
