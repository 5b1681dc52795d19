//! A task as the store keeps it, in JSON. Its text is in payloads, which it names by their hashes.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use usher_agents::Usage;
use usher_policies::Usd;
use utoipa::ToSchema;

use super::{Payload, now_ms};
use crate::path::{Error, Failure, Lineage, Place, Plan, ThreadName};
use crate::store::TaskRow;

const LISTED_REQUESTS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) id: String,
    pub(crate) revision: i64,
    /// The revision at which a person last set it going.
    #[serde(default)]
    pub(crate) resumed_revision: i64,
    pub(crate) owner: String,
    pub(crate) lineage: Lineage,
    pub(crate) front: Front,
    pub(crate) plan: Plan,
    /// Those of the caller's that its calls need.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) thread: Option<ThreadName>,
    pub(crate) policy_version: String,
    /// For a workflow, only its input.
    pub(crate) request: String,
    pub(crate) request_bytes: i64,
    /// The answer that began this turn, if it is not the first.
    pub(crate) last_answer: Option<String>,
    pub(crate) turns: u32,
    /// The workflow as it was when the run began.
    pub(crate) workflow: Option<String>,
    pub(crate) retries: u32,
    pub(crate) created_ms: i64,
    pub(crate) updated_ms: i64,
    /// How long each turn may take.
    pub(crate) allowed_ms: i64,
    pub(crate) deadline_ms: i64,
    pub(crate) expires_ms: Option<i64>,
    pub(crate) is_cancel_asked: bool,
    /// Whether it came back from a backup, and its question is about the whole task.
    #[serde(default)]
    pub(crate) is_parked: bool,
    pub(crate) outcome: Outcome,
    /// The step whose question it has put.
    pub(crate) asking_step: Option<String>,
    /// For a workflow, this is the run itself, and costs nothing.
    pub(crate) call: Call,
    pub(crate) steps: IndexMap<String, Step>,
}

/// What its caller spoke.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Front {
    Chat,
    A2a,
    Mcp,
}

/// Where a task, a step or a call stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TaskState)]
pub(crate) enum State {
    /// A step that has not begun.
    Pending,
    /// A step that waits for its lock.
    Waiting,
    #[default]
    Queued,
    /// A call in this state may have been sent.
    Working,
    InputRequired,
    NeedsDecision,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

impl State {
    pub(crate) const OF_TASKS: [Self; 8] = [
        Self::Queued,
        Self::Working,
        Self::InputRequired,
        Self::NeedsDecision,
        Self::Completed,
        Self::Failed,
        Self::Canceled,
        Self::Rejected,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Waiting => "waiting",
            Self::Queued => "queued",
            Self::Working => "working",
            Self::InputRequired => "input_required",
            Self::NeedsDecision => "needs_decision",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::Rejected => "rejected",
        }
    }

    /// Whether it goes on by itself.
    pub(crate) fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Waiting | Self::Queued | Self::Working)
    }

    /// Whether it waits for a person.
    pub(crate) fn is_paused(self) -> bool {
        matches!(self, Self::InputRequired | Self::NeedsDecision)
    }

    pub(crate) fn has_ended(self) -> bool {
        !self.is_active() && !self.is_paused()
    }

    pub(crate) fn phase(self) -> &'static str {
        match self {
            _ if self.is_active() => "active",
            _ if self.is_paused() => "paused",
            _ => "ended",
        }
    }
}

/// A state, and what goes with it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) state: State,
    /// The answer, or the question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) asks: Option<Asks>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<Failure>,
}

/// What kind of answer a question takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Asks {
    /// `approve` or `reject`.
    Approval,
    /// `retry`, `stop`, or `use:` and a result.
    Decision,
    /// `retry`, `unlock` or `stop`.
    Lock,
    /// Whatever the agent asked for.
    Agent,
}

impl Outcome {
    pub(crate) fn completed(output: &Payload) -> Self {
        Self { output: Some(output.hash.clone()), ..State::Completed.into() }
    }

    pub(crate) fn asking(state: State, asks: Asks, question: &Payload) -> Self {
        Self { asks: Some(asks), state, ..Self::completed(question) }
    }
}

impl From<State> for Outcome {
    fn from(state: State) -> Self {
        Self { state, ..Self::default() }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { error: Some(failure), ..State::Failed.into() }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) needs: Vec<String>,
    pub(crate) outcome: Outcome,
    pub(crate) source: Option<Source>,
    /// The agent whose answer was used.
    pub(crate) chosen: Option<String>,
    pub(crate) started_ms: Option<i64>,
    pub(crate) ended_ms: Option<i64>,
    pub(crate) calls: Vec<Call>,
    /// How many of its questions have been answered.
    #[serde(default)]
    pub(crate) answers: u32,
    /// The requests of its lock's earlier holders that it last asked about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) blockers: Vec<String>,
    /// Those that a person has said are over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unlocked: Vec<String>,
}

/// Where a step's output came from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Agent,
    Fallback,
    LastGood,
    Person,
}

impl Step {
    pub(super) fn new(needs: Vec<String>) -> Self {
        Self { needs, outcome: State::Pending.into(), ..Self::default() }
    }

    pub(crate) fn set(&mut self, outcome: Outcome) {
        self.started_ms.get_or_insert_with(now_ms);
        self.ended_ms = outcome.state.has_ended().then(now_ms);
        self.outcome = outcome;
    }
}

/// The work of one agent, over all its tries and turns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) target: String,
    pub(crate) role: Role,
    pub(crate) outcome: Outcome,
    /// Whether its output is a person's, given in place of the agent's.
    #[serde(default)]
    pub(crate) is_supplied: bool,
    /// Who was last sent it, which may be a stand-in, and where.
    pub(crate) sent_to: Option<(String, Place)>,
    /// The answer to that agent's question, until it has been given.
    pub(crate) answer: Option<String>,
    pub(crate) failures: u32,
    pub(crate) attempts: u32,
    pub(crate) ended_us: i64,
    /// The latest requests that it was made as.
    pub(crate) requests: Vec<String>,
    /// The one among them that is not in `spent` yet.
    pub(crate) open_request: Option<String>,
    pub(crate) spent: Spent,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CallRole)]
pub(crate) enum Role {
    #[default]
    Agent,
    Reviewer,
    Fallback,
}

impl Call {
    pub(crate) fn new(target: &str, role: Role) -> Self {
        Self { target: target.to_owned(), role, ..Self::default() }
    }

    /// Whoever was sent it, or else whoever it is meant for.
    pub(crate) fn agent(&self) -> &str {
        self.sent_to.as_ref().map_or(&self.target, |(target, _)| target)
    }

    pub(crate) fn note_request(&mut self, id: &str) {
        if self.requests.last().is_none_or(|last| last != id) {
            self.requests.drain(..self.requests.len().saturating_sub(LISTED_REQUESTS - 1));
            self.requests.push(id.to_owned());
        }
    }

    /// Has it made again from its start, with all its retries.
    pub(super) fn reopen(&mut self) {
        (self.outcome, self.sent_to, self.answer, self.failures) = Default::default();
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Spent {
    /// `None` until a call has had a price.
    cost_nanos: Option<i64>,
    input_tokens: u64,
    output_tokens: u64,
    /// Whether `cost_nanos` leaves out work that had no price.
    #[serde(default)]
    has_unpriced: bool,
}

impl Spent {
    /// `is_chargeable` says whether an agent with a price would have charged for the request.
    pub(crate) fn add(&mut self, usage: Usage, cost: Option<Usd>, is_chargeable: bool) {
        self.has_unpriced = self.is_unpriced() || (is_chargeable && cost.is_none());
        let known = self.cost_nanos.map(Usd::from_nanos);
        self.cost_nanos = known.into_iter().chain(cost).reduce(|a, b| a + b).map(Usd::nanos);
        self.input_tokens = self.input_tokens.saturating_add(usage.input());
        self.output_tokens = self.output_tokens.saturating_add(usage.output);
    }

    pub(crate) fn of<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        let mut sum = Self::default();
        for Call { spent, .. } in calls {
            sum.add(spent.usage(), spent.cost(), spent.is_unpriced());
        }
        sum
    }

    /// Whether any of its work had no price, so that its cost is unknown.
    pub(crate) fn is_unpriced(self) -> bool {
        self.has_unpriced || (self.cost_nanos.is_none() && self.usage().total() > 0)
    }

    /// `None` if it is unknown, or if no agent has been called.
    pub(crate) fn cost(self) -> Option<Usd> {
        self.cost_nanos.filter(|_| !self.is_unpriced()).map(Usd::from_nanos)
    }

    pub(crate) fn usage(self) -> Usage {
        Usage::new(self.input_tokens, self.output_tokens)
    }
}

/// A step's position and its call's, or `None` for the task's own call.
pub(crate) type Address = Option<(usize, usize)>;

impl Task {
    /// `None` if it cannot be decoded.
    pub(super) fn read(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub(crate) fn state(&self) -> State {
        self.outcome.state
    }

    /// Refuses an action whose sender saw the task before it last began or ceased to wait for a
    /// person, or ended. The progress of a task that is running makes no revision stale.
    pub(crate) fn check_revision(&self, seen: Option<i64>) -> Result<(), Error> {
        let oldest = if self.state().is_active() { self.resumed_revision } else { self.revision };
        let is_current = seen.is_none_or(|seen| (oldest..=self.revision).contains(&seen));
        is_current.then_some(()).ok_or_else(super::changed)
    }

    pub(crate) fn call_mut(&mut self, address: Address) -> &mut Call {
        match address {
            Some((step, call)) => &mut self.steps[step].calls[call],
            None => &mut self.call,
        }
    }

    /// Those that go to agents.
    pub(super) fn calls(&self) -> impl Iterator<Item = &Call> {
        let own = Some(&self.call).filter(|_| self.workflow.is_none());
        own.into_iter().chain(self.steps.values().flat_map(|step| &step.calls))
    }

    pub(super) fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        let own = Some(&mut self.call).filter(|_| self.workflow.is_none());
        own.into_iter().chain(self.steps.values_mut().flat_map(|step| &mut step.calls))
    }

    pub(crate) fn spent(&self) -> Spent {
        Spent::of(self.calls())
    }

    /// Moves to the next revision, and returns that as the store takes it.
    pub(super) fn next_row(&mut self, runner: &str, payloads: Vec<Payload>) -> TaskRow {
        (self.revision, self.updated_ms) = (self.revision + 1, now_ms());
        TaskRow {
            id: self.id.clone(),
            owner: self.owner.clone(),
            caller: self.lineage.caller.to_string(),
            agent: self.plan.agent().to_owned(),
            state: self.state(),
            revision: self.revision,
            runner: runner.to_owned(),
            due_ms: self.expires_ms.unwrap_or(self.deadline_ms),
            bytes: self.request_bytes,
            record: serde_json::to_string(self).unwrap_or_default(),
            payloads,
        }
    }
}
