// The steps of an agent that is a workflow.

import { ABSENT } from "../../core/format.js";
import { inBatches } from "../../ui/paging.js";
import { table } from "../../ui/table.js";
import { badge } from "../../ui/values.js";

/**
 * @param {string} name
 * @param {import("../../core/types.js").PlannedStep[]} steps
 */
export function planTable(name, steps) {
  return table(
    `Steps of ${name}`,
    [
      { title: "Step", cell: (step) => step.name },
      { title: "Calls", cell: ({ agents }) => agents.join(", ") || badge("Approval") },
      { title: "Needs", cell: ({ needs }) => needs.join(", ") || ABSENT },
    ],
    inBatches(steps, 8),
  );
}
