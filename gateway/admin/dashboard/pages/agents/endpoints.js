// The table of an agent's endpoints.

import { sentence } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { ABSENT, count, percent } from "../../core/format.js";
import { hint } from "../../ui/layout.js";
import { phrase } from "../../ui/phrase.js";
import { table } from "../../ui/table.js";
import { healthBadge } from "./health.js";

/** @import { Agent, Endpoint } from "../../core/types.js" */

/**
 * @param {Endpoint} endpoint
 * @param {Map<string | null, number>} weights
 */
function versionAndShare({ version }, weights) {
  const total = [...weights.values()].reduce((sum, weight) => sum + weight, 0);
  const share = total > 0 && hint(`${percent((weights.get(version) ?? 0) / total)} share`);
  return [version ?? ABSENT, share];
}

/** @param {Endpoint} endpoint */
function healthAndProblem({ health, problem }) {
  // A problem comes without its subject, as in "answered with status 500".
  return [healthBadge(health), problem && hint(phrase(sentence(`it ${problem}`)))];
}

/** @param {Endpoint} endpoint */
function load({ in_flight, max_concurrent }) {
  const cap = max_concurrent === null ? ", no cap" : ` of ${count(max_concurrent)}`;
  return [count(in_flight), h("span", { class: "muted" }, cap)];
}

/** @param {Agent} agent */
export function endpointTable({ name, endpoints, weights }) {
  const byVersion = new Map(Object.entries(weights));
  return table(
    `Endpoints of ${name}`,
    [
      { title: "Endpoint", cell: ({ origin }) => origin },
      { title: "Version", cell: (endpoint) => versionAndShare(endpoint, byVersion) },
      { title: "Health", cell: healthAndProblem },
      { title: "Load", kind: "number", cell: load },
    ],
    // One batch, since each change of load would fold a longer list up again.
    { items: endpoints, next: null },
  );
}
