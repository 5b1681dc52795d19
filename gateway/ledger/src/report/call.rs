//! One attempt, as the API shows it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use usher_policies::{Tags, Usd};
use utoipa::ToSchema;

use crate::attempts::CorrectedAttempt;

/// One call to an agent, as it stands after any corrections.
#[derive(Default, Serialize, ToSchema)]
pub struct ListedCall {
    id: String,
    /// `call`, `step` or `embedding`, or else `judge`, `guard` or `summary` for a call of Usher's own.
    kind: &'static str,
    /// The request that began the work.
    root: Arc<str>,
    /// The request that caused it, for the judge's call or an agent's.
    parent: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    caller: Arc<str>,
    team: Option<Arc<str>>,
    user: Option<Arc<str>>,
    /// The id of the API key that it came with.
    key: Option<Arc<str>>,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    tags: Tags,
    agent: Arc<str>,
    /// The model that the agent was asked for.
    model: Option<Arc<str>>,
    skill: Option<Arc<str>>,
    stage: String,
    outcome: &'static str,
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_tokens: u64,
    output_tokens: u64,
    estimated: bool,
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    corrections: u32,
    price: Option<Arc<str>>,
    policy_version: Arc<str>,
    latency_ms: f64,
}

impl From<&CorrectedAttempt> for ListedCall {
    fn from(call: &CorrectedAttempt) -> Self {
        let CorrectedAttempt { record, cost, corrections } = call.clone();
        Self {
            user: record.end_user().cloned(),
            id: record.id,
            kind: record.kind.name(),
            root: record.root,
            parent: record.parent,
            time: Timestamp::from_millisecond(record.at_ms).unwrap_or_default(),
            caller: record.caller,
            team: record.team,
            key: record.key,
            tags: record.tags,
            agent: record.agent,
            model: record.model,
            skill: record.skill,
            stage: record.stage,
            outcome: record.outcome.name(),
            input_tokens: record.usage.input(),
            cached_input_tokens: record.usage.cached_input,
            cache_write_tokens: record.usage.cache_write,
            output_tokens: record.usage.output,
            estimated: record.estimated,
            cost_usd: cost,
            corrections,
            price: record.price,
            policy_version: record.policy_version,
            latency_ms: record.latency_us as f64 / 1000.0,
        }
    }
}
