// The facts of a task.

import { targetName } from "../../core/dimensions.js";
import { h } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { card, facts } from "../../ui/layout.js";
import { requestLink, tag, timestamp, versionLink } from "../../ui/values.js";
import { cost, taskCostMarks } from "./cost.js";
import { waitText } from "./outcome.js";
import { hasEnded, stateBadge } from "./states.js";

/** @param {import("../../core/types.js").Task} task */
export function summaryCard(task) {
  const isOver = hasEnded(task);
  const what = facts({
    State: stateBadge(task),
    Reason: waitText(task),
    Caution: task.may_have_run && "A call may have run, so its agent may have acted.",
    Agent: [targetName(task), task.steps.length > 0 && tag("workflow")],
    Caller: task.caller,
    "End user": task.user,
    Tokens: `${count(task.input_tokens)} in, ${count(task.output_tokens)} out`,
    Cost: [cost(task), taskCostMarks(task)],
  });
  const when = facts({
    Created: timestamp(task.created),
    [isOver ? "Ended" : "Updated"]: timestamp(task.updated),
    Deadline: !isOver && timestamp(task.deadline),
    "Kept until": task.expires && timestamp(task.expires),
    Policy: versionLink(task.policy_version),
  });
  const actions = requestLink(task.request_id, "Request and tree of calls");
  return card("Summary", { actions }, h("div", { class: "columns halves" }, what, when));
}
