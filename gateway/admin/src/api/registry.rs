//! Registers and removes agents at run time.

use std::time::Duration;

use axum::Extension;
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use usher_policies::Operator;
use utoipa::IntoParams;

use super::extract::{Params, Posted, Segment};
use super::{ApiError, State};

const MAX_SECTION_BYTES: usize = 1 << 20;
const LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_hours(24 * 365);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Lease {
    /// How long the agent stays with no heartbeat, such as `30s`. The default is for ever.
    lease: Option<String>,
}

fn unknown() -> ApiError {
    ApiError::not_found("no agent of that name is registered; the policy's own are changed there")
}

/// Register an agent, or replace its registration
///
/// The body is what the policy would have under `agents`.
#[utoipa::path(put, path = "/api/agents/{name}", operation_id = "register_agent", tag = "agents", params(("name" = String, Path), Lease), request_body = Object, responses((status = CREATED), (status = NO_CONTENT, description = "It replaced another")))]
pub(super) async fn register(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(name): Segment<String>,
    Params(Lease { lease }, _): Params<Lease>,
    Posted(section): Posted<Value>,
) -> Result<StatusCode, ApiError> {
    let read =
        |text: String| humantime::parse_duration(&text).ok().filter(|lease| LEASES.contains(lease));
    let wrong = || ApiError::invalid("`lease` is a duration from 1s to a year, such as 30s");
    let (lease, section) =
        (lease.map(|text| read(text).ok_or_else(wrong)).transpose()?, section.to_string());
    if section.len() > MAX_SECTION_BYTES {
        return Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            "a registration can be at most 1 MiB",
        ));
    }
    let is_new = admin.keeper.register(&name, section, lease, &operator.name).await?;
    Ok(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}

/// Remove a registered agent
#[utoipa::path(delete, path = "/api/agents/{name}", operation_id = "remove_agent", tag = "agents", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn remove(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(name): Segment<String>,
) -> Result<StatusCode, ApiError> {
    let was_registered = admin.keeper.deregister(name, &operator.name).await?;
    was_registered.then_some(StatusCode::NO_CONTENT).ok_or_else(unknown)
}

/// Renew a registered agent's lease
#[utoipa::path(post, path = "/api/agents/{name}/heartbeat", tag = "agents", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn heartbeat(
    admin: State,
    Segment(name): Segment<String>,
) -> Result<StatusCode, ApiError> {
    // One that the policy has left out must register again, and so learn why.
    let services = &admin.services;
    let is_renewed = match services.snapshot().policy.left_out.contains_key(&name) {
        true => false,
        false if services.peers.are_possible() => services.registry.renew_everywhere(&name).await?,
        false => services.registry.renew(&name),
    };
    is_renewed.then_some(StatusCode::NO_CONTENT).ok_or_else(unknown)
}
