// The admin API's answers, as far as the dashboard reads them. `api/openapi.json` has the rest.
// Money is an exact decimal string, or null when there is no price.

/**
 * @typedef {string} Dimension Such as `agent`, `month` or `tag:project`.
 * @typedef {Record<Dimension, any>} Group Its name in each dimension, or null for none.
 * @typedef {{agent: string, skill: string}} Skill
 * @typedef {{agents: string[], skills: Skill[], callers: string[], teams: string[], tags: string[]}} Names
 * @typedef {{
 *   name: string, role: "admin" | "read_only", teams: string[] | null, timezone: string,
 *   recording: boolean,
 * }} Session
 */

/**
 * @typedef {{guard: string, detector: string, direction: string, action: string}} GuardHit
 * @typedef {GuardHit & {caller: string, count: number}} GuardHits
 * @typedef {{agent: string, hits: number, saved_tokens: number, saved_usd: string}} CacheHits
 * @typedef {{
 *   kind: string, name: string, pinned: unknown, live: unknown, incompatibility: string | null,
 * }} Change
 * @typedef {{agent: string, held: boolean, changes: Change[], fingerprint: string}} ChangedAgent
 */

/**
 * @typedef {{
 *   requests: number, attempts: number, errors: number, estimated: number, unpriced: number,
 *   input_tokens: number, output_tokens: number, cost_usd: string | null,
 *   cached_input_tokens: number, cache_write_tokens: number,
 *   p50_ms: number | null, p95_ms: number | null, p99_ms: number | null,
 * }} Figures
 * @typedef {{rows: (Group & Figures)[], total: Figures}} Usage
 * @typedef {{
 *   step: string, times: string[], total: Figures[], groups: (Group & {points: Figures[]})[],
 * }} Series
 * @typedef {{
 *   scope: string, name: string | null, per: string, unit: "usd" | "tokens",
 *   limit: string, spent: string, held: string, left: string, share: number,
 *   starts: string | null, resets: string | null, timezone: string | null, runs_out: string | null,
 *   refusing: boolean, refused: number, last_refused: string | null, last_needed: string | null,
 *   user: string | null,
 * }} Budget
 * @typedef {{
 *   caller: string, budget: string, users: number, near_limit: number, is_partial: boolean,
 *   top: Budget[],
 * }} UserBudget
 * @typedef {{budgets: Budget[], per_user: UserBudget[]}} Budgets
 * @typedef {{
 *   failed: number, refused: number, codes: Record<string, number>, unlisted: number,
 * }} FailureCounts
 * @typedef {{rows: (Group & FailureCounts)[], total: FailureCounts}} Failures
 * @typedef {{requests: number, unrouted: number}} UnroutedShare
 * @typedef {{
 *   is_store_up: boolean, is_redis_up: boolean | null, is_policy_refused: boolean,
 *   is_indexing: boolean, dead_replicas: number,
 *   unrouted: {
 *     since: string, recent: UnroutedShare, earlier: UnroutedShare, is_rising: boolean,
 *   } | null,
 * }} Overview
 */

/**
 * @typedef {{
 *   name: string, description: string | null, triggers: number, examples: string[],
 * }} AgentSkill
 * @typedef {"healthy" | "unknown" | "failing" | "resting" | "out" | "unsupported"} Health
 * @typedef {{
 *   origin: string, version: string | null, health: Health, problem: string | null,
 *   in_flight: number, max_concurrent: number | null,
 * }} Endpoint
 * @typedef {{name: string, public_name: string}} Tool
 * @typedef {{name: string, agents: string[], needs: string[]}} PlannedStep
 * @typedef {{
 *   name: string, protocol: string, health: Health, endpoints: Endpoint[],
 *   weights: Record<string, number>, fallback: string | null, tools: Tool[],
 *   registered: boolean, lease_seconds: number | null,
 *   price: string | null, limits: string, in_flight: number, queued: number,
 *   requests: {served: number, failed: number, refused: number, handed_over: number} | null, since: string,
 *   success_rate: number | null, last_day: Figures | null, skills: AgentSkill[],
 *   last_error: {time: string, code: string, message: string, request_id: string} | null,
 *   workflow: {steps: PlannedStep[], last_day_cost_usd: string | null} | null,
 * }} Agent
 */

/**
 * @typedef {{
 *   agent: string, skill: string | null, score: number, similarity: number,
 *   nearest_trigger: string | null, barred?: string, weakened?: string,
 * }} Candidate
 * @typedef {{
 *   agent: string | null, skill: string | null, stage: string | null, score: number | null,
 *   why: string | null, candidates: Candidate[],
 *   guards?: GuardHit[], cached?: boolean, summarised?: boolean,
 *   rule?: string, trimmed?: boolean, read?: string | null, instead_of?: string,
 *   parts?: (Group & {text: string})[],
 * }} Decision
 * @typedef {Decision & {
 *   id: string, time: string, endpoint: string, caller: string | null, team: string | null,
 *   user: string | null, status: number, error: string | null, cause: string | null,
 *   duration_ms: number, cost_usd: string | null, estimated: boolean, unpriced: boolean,
 *   input_tokens: number, output_tokens: number, trace_id: string | null, policy_version: string,
 *   review: "unrouted" | "close_call" | null, text: string | null,
 *   root: string | null, parent: string | null,
 * }} LoggedRequest
 * @typedef {{
 *   request_ids: string[], time: string, caller: string, review: "unrouted" | "close_call",
 *   text: string | null, can_learn: boolean, candidates: Candidate[],
 * }} ReviewQuestion
 * @typedef {{
 *   requests: number, distinct: number, subject: string | null, examples: string[],
 *   request_id: string,
 * }} Cluster
 * @typedef {{
 *   id: string, time: string, source: string, author: string, shared: boolean,
 *   target: string | null, state: string, cause: string | null, request_id: string | null,
 *   text: string | null,
 * }} Verdict
 * @typedef {{learned: number, held_back: number, causes: string[]}} Learned
 * @typedef {{
 *   decisions: number, judged: number, unrouted: number, held_out: number, correct: number,
 *   correct_without_verdicts: number,
 * }} RoutingPoint
 * @typedef {{
 *   kind: string, agent: string, skill: string | null, outcome: string, estimated: boolean,
 *   input_tokens: number, cached_input_tokens: number, output_tokens: number,
 *   cost_usd: string | null, corrections: number, price: string | null, latency_ms: number,
 * }} Attempt
 * @typedef {{requests: LoggedRequest[], cost_usd: string | null, truncated: boolean}} Tree
 * @typedef {LoggedRequest & {
 *   attempts: Attempt[],
 *   recording: {request: string | null, reply: string | null, purpose: string} | null,
 *   tree: Tree | null,
 * }} RequestDetail
 */

/**
 * @typedef {{
 *   status: number, code: string, message: string, step: string | null, may_have_run: boolean,
 * }} TaskError
 * @typedef {{
 *   kind: "approval" | "decision" | "lock" | "agent", step: string | null, text: string | null,
 * }} Question
 * @typedef {{
 *   agent: string, role: "agent" | "reviewer" | "fallback", state: string, failures: number,
 *   cost_usd: string | null, unpriced: boolean, request_ids: string[], error: TaskError | null,
 *   may_have_run: boolean, waiting_for: string | null,
 * }} TaskCall
 * @typedef {{
 *   approved: boolean, comment: string | null, by: string, by_operator: boolean, time: string,
 * }} StepVerdict
 * @typedef {{
 *   name: string, needs: string[], state: string, started: string | null, ended: string | null,
 *   cost_usd: string | null, source: "agent" | "fallback" | "last_good" | "person" | null,
 *   unpriced: boolean, chosen: string | null, error: TaskError | null, calls: TaskCall[],
 *   verdict: StepVerdict | null,
 * }} Step
 * @typedef {{
 *   id: string, state: string, revision: number, caller: string, user: string | null,
 *   agent: string, skill: string | null, request_id: string, policy_version: string,
 *   created: string, updated: string, deadline: string, expires: string | null,
 *   cost_usd: string | null, unpriced: boolean, input_tokens: number, output_tokens: number,
 *   text: string | null, data: unknown, result: unknown,
 *   incomplete: "length" | "content_filter" | "refusal" | null,
 *   question: Question | null, error: TaskError | null, calls: TaskCall[], steps: Step[],
 *   summary: string | null, waiting_for: string | null, may_have_run: boolean,
 *   estimated: boolean, corrected: boolean,
 * }} Task
 * @typedef {{
 *   name: string, input: string | null, output: string | null, agent_error: string | null,
 * }} StepTranscript
 * @typedef {{request: string, agent_error: string | null, steps: StepTranscript[]}} Transcript
 * @typedef {{tasks: Task[], next: string | null, counts: Record<string, number>}} TaskList
 * @typedef {{origin: string, pending: boolean, tries: number, last_error: string | null}} Callback
 * @typedef {Task & {callbacks: Callback[]}} TaskDetail
 */

/**
 * @typedef {{line: number, column: number, path: string, message: string}} Problem
 * @typedef {{text: string, version: string, read_only: string | null, warnings: Problem[]}} Policy
 * @typedef {{problems: Problem[], warnings: Problem[], diff: string}} Check
 * @typedef {{
 *   number: number, version: string, time: string, author: string, note: string | null,
 * }} Version
 * @typedef {"changed_agent" | "changed_skill" | "lost_access" | "lost_route" | "gained_route"} Effect
 * @typedef {{
 *   request_id: string, caller: string, text: string, change: Effect,
 *   before: string | null, after: string | null,
 *   cost_before_usd: string | null, cost_after_usd: string | null,
 * }} ReplayChange
 * @typedef {Record<Effect, number> & {
 *   requests: number, skipped: number, unchanged: number, unpriced: number,
 *   spent_usd: string, cost_before_usd: string, cost_after_usd: string, cost_change_usd: string,
 *   changes: ReplayChange[],
 * }} Replay
 */

/**
 * @typedef {{
 *   id: string, caller: string, name: string | null, state: "active" | "expired" | "revoked",
 *   created: string, expires: string | null,
 * }} Key
 * @typedef {{
 *   seq: number, time: string, actor: string | null, action: string,
 *   detail: Record<string, unknown> | null,
 * }} AuditEntry
 */

export {};
