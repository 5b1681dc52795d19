//! One row of the log of requests. It holds no text of the request or the answer.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use usher_guards::Hit;
use usher_policies::{Role, Tags};
use usher_router::{Decision, Settings, Stage};
use utoipa::ToSchema;

use crate::record::{Kind, Outcome, Record};

/// The endpoint of a request for a routing decision alone.
pub const ROUTE_ENDPOINT: &str = "route";
/// The endpoint of a request that a workflow's step made.
pub const STEP_ENDPOINT: &str = "step";

pub struct LoggedRequest {
    pub id: Arc<str>,
    pub at_ms: i64,
    pub endpoint: Cow<'static, str>,
    pub caller: Arc<str>,
    pub team: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub agent: Option<Arc<str>>,
    pub skill: Option<Arc<str>>,
    pub stage: Option<Cow<'static, str>>,
    pub status: u16,
    /// The error's code.
    pub error: Option<Cow<'static, str>>,
    pub cause: Option<String>,
    pub duration_us: u64,
    pub trace_id: Option<String>,
    pub policy_version: Arc<str>,
    pub review: Option<Review>,
    pub reasons: Reasons,
    /// For a request that an agent made: its root, and the request that the agent was serving.
    pub tree: Option<(Arc<str>, Arc<str>)>,
}

/// Why a request deserves a second look.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Review {
    /// No skill fitted, so it was refused or went to the fallback.
    Unrouted,
    /// Two skills fitted about equally.
    CloseCall,
}

/// Why a request was routed as it was. The store keeps this as JSON.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Reasons {
    pub score: Option<f64>,
    /// The decision's reason, in a phrase.
    why: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<Arc<str>>,
    /// The agent that was chosen, when another took over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instead_of: Option<Arc<str>>,
    /// Whether parts of the message were left out, such as a signature, a quotation or a paste.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    trimmed: bool,
    /// What guards found: each one's `guard`, `detector`, `direction` and `action`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub guards: Vec<Hit>,
    /// Whether the cache answered it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    /// Whether its older turns were summarised.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub summarised: bool,
    /// Its key, if it made no call. Otherwise its calls have that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Arc<str>>,
    /// The same for its tags.
    #[serde(skip_serializing_if = "Tags::is_empty")]
    #[schema(value_type = Object)]
    pub tags: Tags,
    /// The skills that its text was compared with, best first.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Candidate {
    pub agent: Arc<str>,
    pub skill: Option<Arc<str>>,
    pub score: f64,
    /// The cosine to its nearest trigger.
    similarity: f64,
    /// Null for the read-only role, since a trigger may have been a user's message.
    nearest_trigger: Option<String>,
    /// Why it could not be chosen, whatever its score.
    #[serde(skip_serializing_if = "Option::is_none")]
    barred: Option<String>,
    /// What lowered its score, without ruling it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    weakened: Option<String>,
}

/// A description may be a page long, and every request would store it.
const MAX_TRIGGER_BYTES: usize = 200;

impl Review {
    pub fn of(decision: &Decision) -> Option<Self> {
        let was_compared =
            decision.candidates.first().is_some_and(|best| best.nearest_trigger.is_some());
        if decision.is_close_call() && decision.parts.is_empty() {
            return Some(Self::CloseCall);
        }
        (was_compared && decision.stage >= Stage::Fallback).then_some(Self::Unrouted)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Unrouted => "unrouted",
            Self::CloseCall => "close_call",
        }
    }
}

impl Reasons {
    pub fn of(decision: &Decision, settings: Settings) -> Self {
        let compared = |candidate: &usher_router::Candidate| {
            let trigger = candidate.nearest_trigger.as_deref()?;
            Some(Candidate {
                agent: Arc::clone(&candidate.target.agent),
                skill: candidate.target.skill.clone(),
                score: rounded(candidate.score),
                similarity: rounded(candidate.similarity),
                nearest_trigger: Some(
                    trigger[..trigger.floor_char_boundary(MAX_TRIGGER_BYTES)].to_owned(),
                ),
                barred: candidate.barred.map(str::to_owned),
                weakened: candidate.weakened.map(str::to_owned),
            })
        };
        Self {
            score: Some(rounded(decision.score)),
            why: Some(decision.reason(settings)),
            rule: decision.rule.clone(),
            trimmed: decision.trimmed,
            candidates: decision.candidates.iter().filter_map(compared).collect(),
            ..Self::default()
        }
    }

    /// As an operator of this role may see them, for a decision of this stage.
    pub fn shown_to(mut self, role: Role, stage: Option<&str>) -> Self {
        if role != Role::Admin {
            let quoting = [Stage::Similarity, Stage::Classifier];
            self.why.take_if(|_| quoting.iter().any(|quotes| stage == Some(quotes.name())));
            self.candidates.iter_mut().for_each(|candidate| candidate.nearest_trigger = None);
        }
        self
    }
}

impl LoggedRequest {
    /// Whether it named its agent, or its conversation did.
    pub fn was_explicit(&self) -> bool {
        self.stage.as_deref() == Some(Stage::Explicit.name())
    }

    /// As much of a request as its attempt's record tells.
    pub fn of(record: &Record) -> Self {
        let is_ok = record.outcome == Outcome::Ok;
        Self {
            id: record.request_id().into(),
            tree: record.parent.as_deref().map(|parent| (Arc::clone(&record.root), parent.into())),
            at_ms: record.at_ms,
            endpoint: if record.kind == Kind::Step { STEP_ENDPOINT } else { "chat" }.into(),
            caller: Arc::clone(&record.caller),
            team: record.team.clone(),
            user: record.user.clone(),
            agent: Some(Arc::clone(&record.agent)),
            skill: record.skill.clone(),
            stage: Some(record.stage.clone().into()),
            status: if is_ok { 200 } else { 502 },
            error: match record.outcome {
                Outcome::Ok => None,
                // These two outcomes' names are whole classes of errors.
                Outcome::Failed | Outcome::Refused => Some("agent_error".into()),
                other => Some(other.name().into()),
            },
            cause: None,
            duration_us: record.latency_us,
            trace_id: None,
            policy_version: Arc::clone(&record.policy_version),
            review: None,
            reasons: Reasons { score: Some(rounded(record.score)), ..Reasons::default() },
        }
    }
}

fn rounded(score: f32) -> f64 {
    (f64::from(score) * 1e4).round() / 1e4
}

/// `agent` or `agent/skill`.
pub fn target_name(agent: &str, skill: Option<&str>) -> String {
    skill.map_or_else(|| agent.to_owned(), |skill| format!("{agent}/{skill}"))
}
