// What the router has learned, with the means to accept it, remove it and roll it back.

import { get, send, sentence } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, plural, words } from "../../core/format.js";
import { changeView, param } from "../../core/view.js";
import { adminButton, field, select } from "../../ui/controls.js";
import { confirmAction } from "../../ui/dialog.js";
import { emptyState, hint, row } from "../../ui/layout.js";
import { table } from "../../ui/table.js";
import { toast } from "../../ui/toast.js";
import { badge, requestLink, tag, timestamp } from "../../ui/values.js";

/** @import { Learned, Verdict } from "../../core/types.js" */

const SOURCES = [
  ["", "Any source"],
  ["review", "Review"],
  ["cases", "Cases"],
  ["feedback", "Callers' feedback"],
  ["judge", "The judge"],
];
const AGES = [
  ["1h", "The last hour"],
  ["1d", "The last day"],
  ["7d", "The last week"],
  ["30d", "The last 30 days"],
];

/** @param {() => void} refresh */
function rollBack(refresh) {
  const source = select(SOURCES);
  const since = select(AGES);
  const which = () => ({ source: source.value || undefined, since: since.value });
  const preview = hint();
  async function countThem() {
    const { total } = await get("verdicts", { ...which(), limit: 1 });
    preview.textContent = `This removes ${plural(total, "verdict")} for good.`;
  }
  for (const control of [source, since]) control.addEventListener("change", countThem);
  confirmAction({
    title: "Roll back",
    body: [field("From", source), field("Given in", since), preview],
    action: "Remove them",
    kind: "danger",
    run: () => send("POST", "verdicts/remove", which()),
    after: (removed) => {
      toast(`Removed ${plural(removed.count, "verdict")}.`);
      refresh();
    },
  });
  return countThem();
}

/**
 * @param {Verdict} verdict
 * @param {() => void} refresh
 */
function rowActions({ id, state, source, shared }, refresh) {
  async function accept() {
    /** @type {Learned} */
    const { held_back, causes } = await send("POST", "verdicts/accept", { id });
    if (held_back > 0) toast(`Held back, since ${causes.join("; ")}.`, "bad");
    refresh();
  }
  const remove = () => send("POST", "verdicts/remove", { id }).then(refresh);
  const canShare = source === "feedback" && !shared;
  return row(
    state === "held_back"
      ? adminButton("Use anyway", accept)
      : canShare && adminButton("Use for all", accept),
    adminButton("Remove", remove, { class: "quiet" }),
  );
}

/** @param {Verdict} verdict */
const requestOf = ({ request_id: id, text }) =>
  id ? requestLink(id, text ?? "The request") : (text ?? hint("Not kept"));

/** @param {Verdict} verdict */
const stateOf = ({ state, cause, shared, author }) => [
  badge(words(state), state === "active" && !cause ? "good" : "warn"),
  !shared && tag(`only for ${author}`),
  cause && hint(sentence(cause)),
];

/**
 * @param {AbortSignal} signal
 * @param {() => void} refresh
 */
export async function loadVerdicts(signal, refresh) {
  const filter = { source: param("source"), state: param("state") };
  const wrong = [
    !SOURCES.some(([id]) => id === (filter.source ?? "")) && `the source \`${filter.source}\``,
    !["", "active", "held_back"].includes(filter.state ?? "") && `the state \`${filter.state}\``,
  ].find(Boolean);
  if (wrong) throw new Error(`No verdict has ${wrong}. Take it out of the address.`);
  /** @type {{verdicts: Verdict[], total: number}} */
  const { verdicts, total } = await get("verdicts", { ...filter, limit: 500 }, signal);
  if (total === 0 && !filter.source && !filter.state) {
    return emptyState("Nothing learned yet", "Answer a question above, or run usher learn.");
  }
  /** @type {(label: string, name: "source" | "state", choices: string[][]) => HTMLElement} */
  const picker = (label, name, choices) => {
    const control = select(choices, {
      onchange: () => changeView({ [name]: control.value || null }),
    });
    control.value = filter[name] ?? "";
    return field(label, control);
  };
  const states = [["", "Any state"], ...["active", "held_back"].map((id) => [id, words(id)])];
  const shown = `${count(verdicts.length)} of ${plural(total, "verdict")}, newest first.`;
  return [
    h(
      "div",
      { class: "row lead" },
      picker("Source", "source", SOURCES),
      picker("State", "state", states),
      adminButton("Roll back…", () => rollBack(refresh)),
    ),
    table(
      "Verdicts",
      [
        { title: "Time", cell: (each) => timestamp(each.time) },
        { title: "Request", kind: "prose", cell: requestOf },
        { title: "Goes to", kind: "name", cell: (each) => each.target ?? "Out of scope" },
        { title: "From", cell: (each) => [words(each.source), hint(each.author)] },
        { title: "State", kind: "prose", cell: stateOf },
        { title: "Actions", kind: "actions", cell: (each) => rowActions(each, refresh) },
      ],
      verdicts,
    ),
    hint(shown),
  ];
}
