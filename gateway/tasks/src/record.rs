//! A task as the store keeps it, in JSON. Its text is in payloads, which it names by their hashes.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use usher_agents::Affinity;
use usher_ledger::RequestCharges;
use usher_pipeline::{Error, Failure, Lineage, Plan, ThreadName};
use usher_policies::Usd;
use usher_protocol::Usage;
use usher_store::time::now_ms;
use usher_store::{Payload, TaskRow, TaskState};
use utoipa::ToSchema;

const LISTED_REQUESTS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub revision: i64,
    /// The revision at which a person last set it going.
    #[serde(default)]
    pub resumed_revision: i64,
    pub owner: String,
    pub lineage: Lineage,
    #[serde(rename = "front")]
    pub caller_protocol: CallerProtocol,
    pub plan: Plan,
    /// Those of the caller's that its calls need.
    pub headers: Vec<(String, String)>,
    pub thread: Option<ThreadName>,
    pub policy_version: String,
    /// For a workflow, only its input.
    pub request: String,
    /// The start of that, for lists.
    #[serde(default)]
    pub summary: String,
    pub request_bytes: i64,
    /// What the request takes in memory while it is being sent.
    #[serde(default)]
    pub request_footprint: u64,
    /// The answer that began this turn, if it is not the first.
    pub last_answer: Option<String>,
    pub turns: u32,
    /// The workflow as it was when the run began.
    pub workflow: Option<String>,
    pub retries: u32,
    pub created_ms: i64,
    pub updated_ms: i64,
    /// How long each turn may take.
    pub allowed_ms: i64,
    pub deadline_ms: i64,
    pub expires_ms: Option<i64>,
    pub is_cancel_asked: bool,
    /// Whether it came back from a backup, and its question is about the whole task.
    #[serde(default)]
    pub is_parked: bool,
    /// Whether an operator gave the last answer, which the person in its conversation has not seen.
    #[serde(default)]
    pub is_answered_by_operator: bool,
    pub outcome: Outcome,
    /// The step whose question it has put.
    pub asking_step: Option<String>,
    /// For a workflow, this is the run itself, and costs nothing.
    pub call: CallRecord,
    pub steps: IndexMap<String, StepRecord>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallerProtocol {
    A2a,
    Mcp,
    /// The name of a model API.
    #[serde(untagged)]
    Model(String),
}

/// A state, and what goes with it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub state: TaskState,
    /// The answer, or the question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asks: Option<QuestionKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

/// What kind of answer a question takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Asks)]
pub enum QuestionKind {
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
    pub fn completed(output: &Payload) -> Self {
        Self { output: Some(output.hash.clone()), ..TaskState::Completed.into() }
    }

    pub fn asking(state: TaskState, asks: QuestionKind, question: &Payload) -> Self {
        Self { asks: Some(asks), state, ..Self::completed(question) }
    }
}

impl From<TaskState> for Outcome {
    fn from(state: TaskState) -> Self {
        Self { state, ..Self::default() }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { error: Some(failure), ..TaskState::Failed.into() }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepRecord {
    pub needs: Vec<String>,
    pub outcome: Outcome,
    pub source: Option<OutputSource>,
    /// The agent whose answer was used.
    pub chosen: Option<String>,
    pub started_ms: Option<i64>,
    pub ended_ms: Option<i64>,
    pub calls: Vec<CallRecord>,
    /// How many of its questions have been answered.
    #[serde(default)]
    pub answers: u32,
    /// The requests of its lock's earlier holders that it last asked about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<String>,
    /// Those that a person has said are over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unlocked: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<StepVerdict>,
}

/// A person's answer to an approval.
#[derive(Clone, Serialize, Deserialize)]
pub struct StepVerdict {
    pub is_approved: bool,
    pub comment: String,
    /// An operator, or else the task's end user or caller.
    pub by: String,
    pub is_by_operator: bool,
    pub at_ms: i64,
}

/// A verdict for a run that is active.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EarlyVerdict {
    pub(crate) task: String,
    pub(crate) step: String,
    pub(crate) verdict: StepVerdict,
}

/// Where a step's output came from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Source)]
pub enum OutputSource {
    Agent,
    Fallback,
    LastGood,
    Person,
}

impl StepRecord {
    pub(crate) fn new(needs: Vec<String>) -> Self {
        Self { needs, outcome: TaskState::Pending.into(), ..Self::default() }
    }

    pub(crate) fn awaits_approval(&self) -> bool {
        self.outcome.state.is_paused() && self.outcome.asks == Some(QuestionKind::Approval)
    }

    pub fn set(&mut self, outcome: Outcome) {
        self.started_ms.get_or_insert_with(now_ms);
        self.ended_ms = outcome.state.has_ended().then(now_ms);
        self.outcome = outcome;
    }
}

/// The work of one agent, over all its tries and turns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallRecord {
    pub target: String,
    pub role: Role,
    pub outcome: Outcome,
    /// Whether its output is a person's, given in place of the agent's.
    #[serde(default)]
    pub is_supplied: bool,
    /// Who was last sent it, which may be a stand-in, and where.
    pub sent_to: Option<(String, Affinity)>,
    /// The answer to that agent's question, until it has been given.
    pub answer: Option<String>,
    pub failures: u32,
    pub attempts: u32,
    pub ended_us: i64,
    /// The latest requests that it was made as.
    pub requests: Vec<String>,
    /// The one among them that is not in `spent` yet.
    pub open_request: Option<String>,
    pub spent: Spent,
    /// Whether an earlier try may have run, and was never heard from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    may_have_run: bool,
    /// The limit or refusal that it last waited out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_up_by: Option<String>,
    /// Its agent's own words for its last failure. Only an operator is shown them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_error: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CallRole)]
pub enum Role {
    #[default]
    Agent,
    Reviewer,
    Fallback,
}

impl CallRecord {
    pub fn new(target: &str, role: Role) -> Self {
        Self { target: target.to_owned(), role, ..Self::default() }
    }

    /// Whoever was sent it, or else whoever it is meant for.
    pub fn agent(&self) -> &str {
        self.sent_to.as_ref().map_or(&self.target, |(target, _)| target)
    }

    pub fn note_request(&mut self, id: &str) {
        if self.requests.last().is_none_or(|last| last != id) {
            self.requests.drain(..self.requests.len().saturating_sub(LISTED_REQUESTS - 1));
            self.requests.push(id.to_owned());
        }
    }

    /// Has it made again from its start, with all its retries.
    pub(crate) fn reopen(&mut self) {
        self.overrule(Outcome::default());
        self.sent_to = None;
        self.answer = None;
        self.failures = 0;
    }

    /// Gives it an outcome that its agent did not, and keeps in mind that the agent may have acted.
    pub(crate) fn overrule(&mut self, outcome: Outcome) {
        self.may_have_run = self.may_have_run() || self.outcome.state == TaskState::Working;
        self.outcome = outcome;
    }

    /// Whether its agent may have acted on a try that gave no answer.
    pub(crate) fn may_have_run(&self) -> bool {
        self.may_have_run
            || self.outcome.state == TaskState::NeedsDecision
            || self.outcome.error.as_ref().is_some_and(|error| error.may_have_run)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Spent {
    /// `None` until a call has had a price.
    cost_nanos: Option<i64>,
    input_tokens: u64,
    output_tokens: u64,
    /// Whether `cost_nanos` leaves out work that had no price.
    #[serde(default)]
    has_unpriced: bool,
    #[serde(default)]
    pub is_estimated: bool,
    /// Read from the ledger when a task is shown.
    #[serde(skip)]
    pub is_corrected: bool,
}

impl Spent {
    /// `is_chargeable` says whether an agent with a price would have charged for the request.
    pub fn add(&mut self, usage: Usage, cost: Option<Usd>, is_chargeable: bool) {
        self.has_unpriced = self.is_unpriced() || (is_chargeable && cost.is_none());
        let known = self.cost_nanos.map(Usd::from_nanos);
        self.cost_nanos = known.into_iter().chain(cost).reduce(|a, b| a + b).map(Usd::nanos);
        self.input_tokens = self.input_tokens.saturating_add(usage.input());
        self.output_tokens = self.output_tokens.saturating_add(usage.output);
    }

    pub fn of<'a>(calls: impl IntoIterator<Item = &'a CallRecord>) -> Self {
        let mut sum = Self::default();
        for CallRecord { spent, .. } in calls {
            sum.add(spent.usage(), spent.cost(), spent.is_unpriced());
            sum.is_estimated |= spent.is_estimated;
            sum.is_corrected |= spent.is_corrected;
        }
        sum
    }

    /// Takes in what the ledger now says of its requests.
    pub(crate) fn correct(&mut self, charges: &[RequestCharges]) {
        let corrections = charges.iter().filter_map(|request| request.correction);
        if let Some(correction) = corrections.reduce(|sum, more| sum + more) {
            self.cost_nanos = Some(self.cost_nanos.unwrap_or(0).saturating_add(correction.nanos()));
            self.has_unpriced &= charges.iter().any(|request| request.is_unpriced);
            self.is_corrected = true;
        }
    }

    /// Whether any of its work had no price, so that its cost is unknown.
    pub fn is_unpriced(self) -> bool {
        self.has_unpriced || (self.cost_nanos.is_none() && self.usage().total() > 0)
    }

    /// `None` if it is unknown, or if no agent has been called.
    pub fn cost(self) -> Option<Usd> {
        self.cost_nanos.filter(|_| !self.is_unpriced()).map(Usd::from_nanos)
    }

    pub fn usage(self) -> Usage {
        Usage::new(self.input_tokens, self.output_tokens)
    }
}

/// A step's position and its call's, or `None` for the task's own call.
pub(crate) type Address = Option<(usize, usize)>;

impl Task {
    /// `None` if it cannot be decoded.
    pub(crate) fn read(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub fn state(&self) -> TaskState {
        self.outcome.state
    }

    /// Whether it has stopped on a question of Usher's own, about work that may have run.
    pub fn awaits_operator(&self) -> bool {
        matches!(self.outcome.asks, Some(QuestionKind::Decision | QuestionKind::Lock))
    }

    /// The step whose question is open, if a step asks, and that question. While other steps are still at
    /// work, only an approval can be answered.
    pub(crate) fn question(&self) -> Option<(Option<&String>, &Outcome)> {
        if !self.state().is_active() {
            return self.outcome.asks.map(|_| (self.asking_step.as_ref(), &self.outcome));
        }
        let (name, step) = self.steps.iter().find(|(_, step)| step.awaits_approval())?;
        Some((Some(name), &step.outcome))
    }

    /// Refuses an action whose sender saw the task before it last began or ceased to wait for a
    /// person, or ended. The progress of a task that is running makes no revision stale.
    pub fn check_revision(&self, seen: Option<i64>) -> Result<(), Error> {
        let oldest = if self.state().is_active() { self.resumed_revision } else { self.revision };
        let is_current = seen.is_none_or(|seen| (oldest..=self.revision).contains(&seen));
        is_current.then_some(()).ok_or_else(changed)
    }

    pub fn call_mut(&mut self, address: Address) -> &mut CallRecord {
        match address {
            Some((step, call)) => &mut self.steps[step].calls[call],
            None => &mut self.call,
        }
    }

    /// Those that go to agents.
    pub(crate) fn calls(&self) -> impl Iterator<Item = &CallRecord> {
        let own = Some(&self.call).filter(|_| self.workflow.is_none());
        own.into_iter().chain(self.steps.values().flat_map(|step| &step.calls))
    }

    pub(crate) fn calls_mut(&mut self) -> impl Iterator<Item = &mut CallRecord> {
        let own = Some(&mut self.call).filter(|_| self.workflow.is_none());
        own.into_iter().chain(self.steps.values_mut().flat_map(|step| &mut step.calls))
    }

    pub fn spent(&self) -> Spent {
        Spent::of(self.calls())
    }

    /// Moves to the next revision, and returns that as the store takes it.
    pub(crate) fn next_row(&mut self, runner: &str, payloads: Vec<Payload>) -> TaskRow {
        self.revision += 1;
        self.updated_ms = now_ms();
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

/// For an action whose sender saw the task as it no longer is.
pub fn changed() -> Error {
    Error::WrongState("the task has changed since it was read; read it again".to_owned())
}
