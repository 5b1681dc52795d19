//! What the guards have found, and what the cache has saved.

use axum::Json;
use serde::Serialize;
use usher_ledger::report::{Dimension, Selection, SelectionQuery};
use usher_ledger::requests::hits::{CacheHits, GuardHits, cache_hits, guard_hits};
use utoipa::ToSchema;

use super::extract::Params;
use super::{Answer, ApiError, State};

#[derive(Serialize, ToSchema)]
pub(super) struct GuardCounts {
    /// How many guards the policy has.
    guards: usize,
    rows: Vec<GuardHits>,
}

/// In how many requests each guard found something
///
/// Of the filters, only `team` applies.
#[utoipa::path(get, path = "/api/guards", tag = "usage", params(SelectionQuery), responses((status = OK, body = GuardCounts)))]
pub(super) async fn guards(
    admin: State,
    Params(range, _): Params<SelectionQuery>,
) -> Answer<GuardCounts> {
    let Selection { window, mut filters, .. } = admin.select(range).await?;
    let team = filters.pop_if(|(dimension, _)| *dimension == Dimension::Team).map(|(_, name)| name);
    if !filters.is_empty() {
        return Err(ApiError::invalid("guards' hits can be filtered by team alone"));
    }
    let rows = guard_hits(&admin.services.store, window, team).await?;
    Ok(Json(GuardCounts { guards: admin.services.snapshot().policy.guards.len(), rows }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct CacheCounts {
    rows: Vec<CacheHits>,
}

/// What the cache saved, by agent
///
/// Hits are counted by caller, team, agent and skill, so any other filter finds none.
#[utoipa::path(get, path = "/api/cache", tag = "usage", params(SelectionQuery), responses((status = OK, body = CacheCounts)))]
pub(super) async fn cache(
    admin: State,
    Params(range, _): Params<SelectionQuery>,
) -> Answer<CacheCounts> {
    let Selection { window, filters, .. } = admin.select(range).await?;
    let counted = [Dimension::Caller, Dimension::Team, Dimension::Agent, Dimension::Skill];
    let rows = match filters.iter().any(|(dimension, _)| !counted.contains(dimension)) {
        true => Vec::new(),
        false => cache_hits(&admin.services.store, window, &filters).await?,
    };
    Ok(Json(CacheCounts { rows }))
}
