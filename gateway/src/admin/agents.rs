//! What each agent can do, and how it is doing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use jiff::Timestamp;
use serde::Serialize;
use usher_policies::Window;
use usher_router::SkillConfig;
use utoipa::ToSchema;

use super::{Answer, State};
use crate::housekeeping::ago_ms;
use crate::ledger::totals::{Totals, bucket_of};
use crate::report::{Dimension, Figures, Report, Selection};
use crate::telemetry::LastError;

const SHOWN_TRIGGERS: usize = 5;

#[derive(Serialize, ToSchema)]
pub(super) struct Agents {
    agents: Vec<ListedAgent>,
}

#[derive(Serialize, ToSchema)]
struct ListedAgent {
    name: Arc<str>,
    /// The scheme, host and port of its URL.
    origin: String,
    price: Option<String>,
    limits: String,
    in_flight: i64,
    /// From 0 to 1, over the last 24 hours. Null if it had no calls.
    success_rate: Option<f64>,
    last_day: Figures,
    last_error: Option<LastError>,
    skills: Vec<ListedSkill>,
}

#[derive(Serialize, ToSchema)]
struct ListedSkill {
    name: String,
    description: Option<String>,
    /// How many it has.
    triggers: usize,
    /// The first few.
    examples: Vec<String>,
}

fn describe((name, skill): (&String, &SkillConfig)) -> ListedSkill {
    ListedSkill {
        name: name.clone(),
        description: skill.description.clone(),
        triggers: skill.triggers.len(),
        examples: skill.triggers.iter().take(SHOWN_TRIGGERS).cloned().collect(),
    }
}

/// The agents of the policy in force
#[utoipa::path(get, path = "/api/agents", operation_id = "list_agents", tag = "agents", responses((status = OK, body = Agents)))]
pub(super) async fn list(admin: State) -> Answer<Agents> {
    admin.catch_up().await;
    let policy = &admin.gateway.snapshot().policy;
    let start = Timestamp::from_millisecond(bucket_of(ago_ms(Duration::from_hours(24))))
        .unwrap_or_default();
    let selection = Selection {
        window: Window { start, ..Window::FOREVER },
        zone: policy.timezone.clone(),
        filters: Vec::new(),
    };
    let report = Report::build(&*admin.gateway.store, &[Dimension::Agent], selection).await?;
    let mut last_day: HashMap<String, Totals> =
        report.rows.into_iter().map(|(names, totals)| (names.concat(), totals)).collect();

    let agents = policy.agents.iter().zip(&policy.skills).map(|(agent, routed)| {
        let (totals, health) = (
            last_day.remove(&routed.name).unwrap_or_default(),
            admin.gateway.metrics.agent(&routed.name),
        );
        ListedAgent {
            name: Arc::clone(agent.name()),
            origin: agent.openai.endpoint().url().to_string(),
            price: agent.price.map(|price| price.to_string()),
            limits: agent.account.limits.to_string(),
            in_flight: health.as_ref().map_or(0, |health| health.in_flight()),
            success_rate: (totals.attempts > 0)
                .then(|| 1.0 - totals.errors as f64 / totals.attempts as f64),
            last_day: (&totals).into(),
            last_error: health.and_then(|health| health.last_error()),
            skills: routed.skills.iter().map(describe).collect(),
        }
    });
    Ok(Json(Agents { agents: agents.collect() }))
}
