//! Lists replicas, and releases dead ones.

use axum::{Extension, Json};
use http::StatusCode;
use usher_pipeline::replicas::listing;
use usher_pipeline::replicas::listing::{NotReleased, ReplicaList};
use usher_policies::Operator;

use super::extract::Segment;
use super::{Answer, ApiError, State};

/// The replicas, and what each has leased
#[utoipa::path(get, path = "/api/replicas", operation_id = "list_replicas", tag = "replicas", responses((status = OK, body = ReplicaList)))]
pub(super) async fn list(admin: State) -> Answer<ReplicaList> {
    Ok(Json(listing::list(&admin.services.store).await?))
}

/// End the leases of a dead replica whose journal is lost
#[utoipa::path(delete, path = "/api/replicas/{id}", operation_id = "release_replica", tag = "replicas", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn release(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
) -> Result<StatusCode, ApiError> {
    let services = &admin.services;
    let released = listing::release(&services.store, &services.audit, &operator.name, &id).await;
    released.map(|()| StatusCode::NO_CONTENT).map_err(|error| match error {
        NotReleased::Unknown => ApiError::not_found(error),
        NotReleased::Live => ApiError::new(StatusCode::CONFLICT, "conflict", error),
        NotReleased::Store(error) => error.into(),
    })
}
