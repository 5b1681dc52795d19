// Merges two edits of the same text, line by line.

/** @typedef {{start: number, end: number, lines: string[]}} Edit Replaces `start..end` of the base. */

const MINE = "<<<<<<< your draft";
const DIVIDER = "=======";
const THEIRS = ">>>>>>> the policy in force";

/**
 * The longest run of lines that both lists have.
 * @param {string[]} before
 * @param {string[]} after
 */
function longestSharedRun(before, after) {
  const places = Map.groupBy(after.keys(), (index) => after[index]);
  let best = { inBefore: 0, inAfter: 0, length: 0 };
  /** @type {Map<number, number>} The length of the run that ends at each line of `after`. */
  let runs = new Map();
  for (const [index, line] of before.entries()) {
    const previous = runs;
    runs = new Map();
    for (const place of places.get(line) ?? []) {
      const length = (previous.get(place - 1) ?? 0) + 1;
      runs.set(place, length);
      if (length <= best.length) continue;
      best = { inBefore: index + 1 - length, inAfter: place + 1 - length, length };
    }
  }
  return best;
}

/**
 * @param {string[]} before
 * @param {string[]} after
 * @param {number} [start] Where `before` starts in the base.
 * @returns {Edit[]}
 */
function editsBetween(before, after, start = 0) {
  if (before.length === 0 && after.length === 0) return [];
  const { inBefore, inAfter, length } = longestSharedRun(before, after);
  if (length === 0) return [{ start, end: start + before.length, lines: after }];
  const rest = inBefore + length;
  return [
    ...editsBetween(before.slice(0, inBefore), after.slice(0, inAfter), start),
    ...editsBetween(before.slice(rest), after.slice(inAfter + length), start + rest),
  ];
}

/**
 * Gathers edits that overlap or touch, since the order of their lines would be a guess.
 * @param {Edit[]} edits
 */
function clusters(edits) {
  /** @type {{start: number, end: number, edits: Edit[]}[]} */
  const found = [];
  for (const edit of edits.toSorted((one, other) => one.start - other.start)) {
    const last = found.at(-1);
    if (last && edit.start <= last.end) {
      last.end = Math.max(last.end, edit.end);
      last.edits.push(edit);
    } else {
      found.push({ start: edit.start, end: edit.end, edits: [edit] });
    }
  }
  return found;
}

/**
 * The lines `start..end` of the base, after some edits within them.
 * @param {string[]} base
 * @param {Edit[]} edits In order.
 * @param {{start: number, end: number}} span
 */
function applied(base, edits, { start, end }) {
  const edited = edits.flatMap((edit, index) => [
    ...base.slice(edits[index - 1]?.end ?? start, edit.start),
    ...edit.lines,
  ]);
  return [...edited, ...base.slice(edits.at(-1)?.end ?? start, end)];
}

/**
 * Where both sides changed the same lines, both versions are kept between markers.
 * @param {{base: string, mine: string, theirs: string}} texts
 */
export function merge(texts) {
  const base = texts.base.split("\n");
  const mine = new Set(editsBetween(base, texts.mine.split("\n")));
  const theirs = editsBetween(base, texts.theirs.split("\n"));
  const merged = clusters([...mine, ...theirs]).map(({ edits, ...span }) => {
    const { own, other } = Object.groupBy(edits, (edit) => (mine.has(edit) ? "own" : "other"));
    const first = applied(base, own ?? edits, span);
    const second = applied(base, other ?? edits, span);
    const agree = first.join("\n") === second.join("\n");
    return { ...span, lines: agree ? first : [MINE, ...first, DIVIDER, ...second, THEIRS] };
  });
  return applied(base, merged, { start: 0, end: base.length }).join("\n");
}

/**
 * The markers that a merge left, as problems to show in the editor.
 * @param {string} text
 * @returns {import("../../core/types.js").Problem[]}
 */
export function unresolvedMarkers(text) {
  const message = "both edits changed these lines: keep what you want, and delete the markers";
  const problem = { column: 1, path: "", message };
  return text
    .split(/\r?\n/)
    .flatMap((line, index) => (line === MINE ? [{ ...problem, line: index + 1 }] : []));
}

/**
 * What changed between two texts, as a unified diff without context.
 * @param {string} before
 * @param {string} after
 */
export function diffOf(before, after) {
  const base = before.split("\n");
  const hunks = editsBetween(base, after.split("\n")).flatMap(({ start, end, lines }) => [
    `@@ line ${start + 1} @@`,
    ...base.slice(start, end).map((line) => `-${line}`),
    ...lines.map((line) => `+${line}`),
  ]);
  return hunks.join("\n");
}
