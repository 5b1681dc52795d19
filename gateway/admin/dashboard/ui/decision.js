// Explains a routing decision, for a past request and for the playground.

import { sentence } from "../core/api.js";
import { STAGES, targetName } from "../core/dimensions.js";
import { h } from "../core/dom.js";
import { score, words } from "../core/format.js";
import { facts, hint } from "./layout.js";
import { table } from "./table.js";
import { badge, meter, tag } from "./values.js";

/** @import { Candidate, Decision } from "../core/types.js" */

/** @param {Candidate} candidate */
const nearestTrigger = (candidate) => candidate.nearest_trigger ?? hint("Only admins see it");

/** @param {import("../core/types.js").Group & {text: string}} request */
const part = (request) => h("p", {}, request.text, tag(targetName(request)));

/** @param {Decision} decision */
function candidateTable(decision) {
  /** @param {Candidate} candidate */
  const name = (candidate) => [
    targetName(candidate),
    targetName(candidate) === targetName(decision) && tag("chosen", "good"),
    candidate.barred && [tag("barred", "warn"), hint(sentence(candidate.barred))],
    candidate.weakened && [tag("weakened", "warn"), hint(sentence(candidate.weakened))],
  ];
  return table(
    "Candidates",
    [
      { title: "Candidate", kind: "name", cell: name },
      {
        title: "Score",
        kind: "number",
        cell: (each) => meter(each.score, { label: score(each.score) }),
      },
      { title: "Similarity", kind: "number", cell: (each) => score(each.similarity) },
      { title: "Nearest trigger", kind: "prose", cell: nearestTrigger },
    ],
    decision.candidates,
  );
}

/** @param {Decision} decision */
export function explanation(decision) {
  const { stage, instead_of: replaced } = decision;
  const reason = decision.why ?? (stage ? STAGES[stage] : "It was refused before routing");
  return [
    facts({
      Destination: targetName(decision) || "No agent",
      Stage: stage && badge(words(stage), decision.agent ? "neutral" : "warn"),
      Reason: reason && sentence(reason),
      Rule: decision.rule,
      "Instead of":
        replaced && `${replaced}, which was out of service or had no room in its budget`,
      Parts: Boolean(decision.parts?.length) && decision.parts?.map(part),
      "Words read": decision.read,
      Text: decision.trimmed && "Parts of it were left out, such as a signature or a quotation.",
    }),
    decision.candidates.length > 0 && candidateTable(decision),
  ];
}
