//! One row of the ledger. The journal holds these as JSON lines.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use usher_policies::{Scope, ScopeKind, Spend, Tags, Usd};
use usher_protocol::Usage;

/// What one attempt used and cost, or a later change to that cost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// `<request id>.<attempt>`, and `.c<n>` after that for a correction. A record is stored once,
    /// however often it is replayed.
    pub id: String,
    pub kind: Kind,
    /// The request that began the work.
    pub root: Arc<str>,
    /// The request or attempt that caused this record, if another did.
    pub parent: Option<String>,
    /// For a call that an agent or a task made: its root's sender, who pays too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payer: Option<Box<Payer>>,
    pub attempt: u32,
    /// When the attempt was admitted, in milliseconds since 1970.
    pub at_ms: i64,
    pub caller: Arc<str>,
    /// The caller's id in budgets, if that differs from its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller_id: Option<Arc<str>>,
    pub team: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    /// The issuer of the token that named the end user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<Arc<str>>,
    /// The id of the API key that it came with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    /// Those from a request's `metadata`. They join `tags` when the record is stored.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub metadata_tags: Tags,
    pub agent: Arc<str>,
    /// The model that the agent was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Arc<str>>,
    pub skill: Option<Arc<str>>,
    pub stage: String,
    pub score: f32,
    pub outcome: Outcome,
    pub usage: Usage,
    pub estimated: bool,
    /// `None` when the agent has no price. For a correction, this is the difference.
    pub cost_nanos: Option<i64>,
    pub price: Option<Arc<str>>,
    pub policy_version: Arc<str>,
    pub latency_us: u64,
    /// Why a correction was made.
    pub note: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Payer {
    pub caller: Arc<str>,
    /// The caller's id in budgets, if that differs from its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller_id: Option<Arc<str>>,
    pub team: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    /// The issuer of the token that named the end user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<Arc<str>>,
    /// The workflows whose steps led here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workflows: Vec<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// An attempt to serve a caller's request.
    Call,
    /// An attempt at a step of a workflow, on its run's behalf.
    Step,
    /// A question to the router's judge, on a request's behalf.
    Judge,
    /// A question to a guard's agent, on a request's behalf.
    Guard,
    /// A call for the summary of a request's older turns.
    Summary,
    /// A call to a remote encoder.
    Embedding,
    /// A change to the cost of an attempt.
    Correction,
    /// A correction that gives an unpriced attempt its first cost.
    Pricing,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Step => "step",
            Self::Judge => "judge",
            Self::Guard => "guard",
            Self::Summary => "summary",
            Self::Embedding => "embedding",
            Self::Correction => "correction",
            Self::Pricing => "pricing",
        }
    }

    /// Whether Usher itself asked a model, to serve a request.
    pub fn is_ancillary(self) -> bool {
        matches!(self, Self::Judge | Self::Guard | Self::Summary)
    }

    pub(crate) fn is_correction(self) -> bool {
        matches!(self, Self::Correction | Self::Pricing)
    }
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// A cap that Usher added for a budget cut the answer short.
    Capped,
    /// The request never got to the agent.
    Unsent,
    /// The agent turned the request away.
    Refused,
    /// The agent answered with a server error. It may have acted, but bills nothing.
    ServerError,
    /// The agent's answer was cut, unusable or an error.
    Failed,
    TimedOut,
    /// The caller left, or the gateway was stopping.
    Aborted,
    /// The gateway died first. Each attempt is journalled like this before it is sent, and its
    /// real ending then takes that record's place.
    Interrupted,
}

impl Outcome {
    pub const ALL: [Self; 9] = [
        Self::Ok,
        Self::Capped,
        Self::Unsent,
        Self::Refused,
        Self::ServerError,
        Self::Failed,
        Self::TimedOut,
        Self::Aborted,
        Self::Interrupted,
    ];

    pub fn may_have_run(self) -> bool {
        !matches!(self, Self::Unsent | Self::Refused)
    }

    pub fn is_billed(self) -> bool {
        self.may_have_run() && self != Self::ServerError
    }

    /// A caller that leaves, or runs out of budget, is not an error.
    pub(crate) fn is_error(self) -> bool {
        !matches!(self, Self::Ok | Self::Capped | Self::Aborted)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Capped => "capped",
            Self::Unsent => "unsent",
            Self::Refused => "refused",
            Self::ServerError => "server_error",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Aborted => "aborted",
            Self::Interrupted => "interrupted",
        }
    }
}

impl Record {
    /// The `price` of an attempt whose agent reported its cost.
    pub const REPORTED_PRICE: &str = "reported";
    /// The term of a `price` that gives the sum of the fees, as for hosted tools.
    pub const FEES: &str = "fees";

    /// Adds to its `price` a term that few calls have.
    pub fn add_to_price(&mut self, term: &str, amount: Usd) {
        self.price = self.price.take().map(|price| format!("{price} {term}={amount}").into());
    }

    pub fn fees(&self) -> Option<Usd> {
        let mut terms = self.price.as_deref()?.split(' ').filter_map(|term| term.split_once('='));
        terms.find(|(name, _)| *name == Self::FEES)?.1.parse().ok()
    }

    pub fn request_id(&self) -> &str {
        self.id.split('.').next().unwrap_or(&self.id)
    }

    /// The person whom it was for: in a tree of calls, the one that the root names.
    pub fn end_user(&self) -> Option<&Arc<str>> {
        self.payer.as_ref().and_then(|root| root.user.as_ref()).or(self.user.as_ref())
    }

    pub fn cost(&self) -> Option<Usd> {
        self.cost_nanos.map(Usd::from_nanos)
    }

    pub fn spend(&self) -> Spend {
        Spend { tokens: self.usage.total(), usd: self.cost().unwrap_or_default() }
    }

    /// Whether the agent charges for this attempt at all.
    pub fn is_chargeable(&self) -> bool {
        self.outcome.is_billed() || self.usage.total() > 0
    }

    /// Whether this is a question to the judge, or the correction of one. The ids of those, unlike
    /// an attempt's, have a 0 after the request's id.
    pub(crate) fn is_judges(&self) -> bool {
        let is_numbered_so = || self.id[self.request_id().len()..].starts_with(".0");
        self.kind == Kind::Judge
            || (self.kind.is_correction() && self.stage == Kind::Judge.name() && is_numbered_so())
    }

    /// Everyone whose budgets this counts against, now or once they have one.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = Scope> {
        let caller = self.caller_id.as_ref().unwrap_or(&self.caller);
        let own = sender_scopes(caller, &self.team, &self.user, &self.issuer);
        let mut roots = self.payer.as_deref().map(Payer::scopes).unwrap_or_default();
        // A team that both belong to pays once.
        roots.iter_mut().filter(|scope| own.contains(scope)).for_each(|scope| *scope = None);
        let always = [Scope::new(ScopeKind::Agent, Arc::clone(&self.agent)), Scope::gateway()];
        let workflows = self.payer.iter().flat_map(|root| &root.workflows);
        let workflows = workflows.map(|name| Scope::new(ScopeKind::Agent, Arc::clone(name)));
        let judge = self.is_judges().then(Scope::judge);
        own.into_iter().chain(roots).flatten().chain(always).chain(workflows).chain(judge)
    }
}

impl Payer {
    fn scopes(&self) -> [Option<Scope>; 3] {
        let caller = self.caller_id.as_ref().unwrap_or(&self.caller);
        sender_scopes(caller, &self.team, &self.user, &self.issuer)
    }
}

fn sender_scopes(
    caller_id: &Arc<str>,
    team: &Option<Arc<str>>,
    user: &Option<Arc<str>>,
    issuer: &Option<Arc<str>>,
) -> [Option<Scope>; 3] {
    [
        Some(Scope::new(ScopeKind::Caller, Arc::clone(caller_id))),
        Some(Scope::user(caller_id, user.as_deref()).of_issuer(issuer.as_deref())),
        team.as_ref().map(|team| Scope::new(ScopeKind::Team, Arc::clone(team))),
    ]
}
