//! How agents' tools and cards differ from the pinned ones, and the approval of that.

use std::sync::Arc;

use axum::{Extension, Json};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use usher_fleet::pins::fingerprint;
use usher_guards::contracts::Change;
use usher_policies::Operator;
use usher_policies::file::PinMode;
use utoipa::ToSchema;

use super::extract::{Posted, Segment};
use super::{Answer, ApiError, State};

#[derive(Serialize, ToSchema)]
pub(super) struct ChangedAgents {
    agents: Vec<ChangedAgent>,
}

#[derive(Serialize, ToSchema)]
struct ChangedAgent {
    agent: Arc<str>,
    /// Whether the pinned ones stay in force until this is approved.
    held: bool,
    /// Each has a `kind`, a `name`, the item as it was `pinned` and as it is `live`, and any
    /// `incompatibility`.
    #[schema(value_type = Vec<Object>)]
    changes: Vec<Change>,
    fingerprint: String,
}

/// The agents whose tools or cards differ from the pinned ones
#[utoipa::path(get, path = "/api/pins", operation_id = "list_pins", tag = "agents", responses((status = OK, body = ChangedAgents)))]
pub(super) async fn list(admin: State) -> Json<ChangedAgents> {
    let snapshot = admin.services.snapshot();
    let changed =
        snapshot.policy.agents.iter().zip(&snapshot.offered).filter_map(|(agent, offered)| {
            let changes = admin.services.health_checker.pins.changes(agent, offered.as_ref()?);
            (!changes.is_empty()).then(|| ChangedAgent {
                agent: Arc::clone(agent.name()),
                held: agent.pin == PinMode::Hold,
                fingerprint: fingerprint(&changes),
                changes,
            })
        });
    Json(ChangedAgents { agents: changed.collect() })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    /// That of the changes that were read. If the agent has changed again, this is refused.
    fingerprint: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Approved {
    changes: usize,
}

/// Approve an agent's changes, by pinning what it offers now
#[utoipa::path(put, path = "/api/pins/{agent}", operation_id = "approve_pin", tag = "agents", params(("agent" = String, Path)), request_body = Approval, responses((status = OK, body = Approved)))]
pub(super) async fn approve(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(name): Segment<String>,
    Posted(approval): Posted<Approval>,
) -> Answer<Approved> {
    let (services, snapshot) = (&admin.services, admin.services.snapshot());
    let found = snapshot.router.find(&name).and_then(|target| {
        Some((
            &snapshot.policy.agents[target.agent_index],
            snapshot.offered[target.agent_index].as_ref()?,
        ))
    });
    let (agent, offered) =
        found.ok_or_else(|| ApiError::not_found("no agent of that name has tools or a card"))?;
    let pins = &services.health_checker.pins;
    if fingerprint(&pins.changes(agent, offered)) != approval.fingerprint {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "conflict",
            "the agent's changes are no longer those; read them again",
        ));
    }
    let changes =
        pins.approve(&services.store, &services.audit, &operator.name, agent, offered).await?;
    Ok(Json(Approved { changes: changes.len() }))
}
