// Routing: a playground, the share of each stage, and the requests worth a second look.

import { watchView } from "../../core/view.js";
import { card, pageHeader } from "../../ui/layout.js";
import { recordingNotice, roleNotice } from "../../ui/notices.js";
import { rangePicker } from "../../ui/range-picker.js";
import { region } from "../../ui/region.js";
import { playground } from "./playground.js";
import { loadReview } from "./review.js";
import { loadStages } from "./stages.js";

/** @type {import("../../core/view.js").Page} */
export function routingPage(signal) {
  const stages = region(loadStages);
  const review = region(loadReview);
  watchView(signal, stages.refresh);
  watchView(signal, review.refresh);
  return [
    pageHeader("Routing", { actions: rangePicker(signal) }),
    playground(signal),
    card("Stages", { about: "The first stage that decides wins." }, stages.element),
    card(
      "Review",
      {
        about: "Unrouted requests and close calls. Reword one to add it as a trigger.",
      },
      roleNotice("read these requests and add triggers"),
      recordingNotice("turn these requests into triggers"),
      review.element,
    ),
  ];
}
