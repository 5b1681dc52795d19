// Past calls, as the records that a gateway writes to its journal.

export const DAY_MS = 86_400_000;

let made = 0;

/** One call. `details` replaces any field of the record. */
export function pastCall(atMs, details = {}) {
  made += 1;
  // A request's id is a UUID that starts with its time.
  const time = atMs.toString(16).padStart(12, "0");
  const root = `${time.slice(0, 8)}-${time.slice(8)}-7000-8000-${`${made}`.padStart(12, "0")}`;
  return {
    id: `${root}.1`,
    kind: "call",
    root,
    attempt: 1,
    at_ms: atMs,
    caller: "web",
    team: "shop",
    agent: "billing",
    skill: "refund",
    stage: "similarity",
    score: 1,
    outcome: "ok",
    estimated: false,
    cost_nanos: 4_500_000,
    policy_version: "example",
    latency_us: 400_000,
    usage: tokens(1000, 200),
    ...details,
  };
}

export function tokens(input, output) {
  return { fresh_input: input, cached_input: 0, cache_write: 0, output };
}

/** Numbers from 0 to 1 that are the same on every run. */
export function repeatableRandom() {
  let state = 20_240_229;
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}
