//! The audit log.

use axum::Json;
use serde::Serialize;
use usher_ledger::AuditStore;
use usher_ledger::audit::{ListedEntry, Verdict};
use utoipa::ToSchema;

use super::extract::{PageQuery, Params};
use super::{Answer, State};

#[derive(Serialize, ToSchema)]
pub(super) struct Entries {
    entries: Vec<ListedEntry>,
}

/// Admin actions and refusals, newest first
#[utoipa::path(get, path = "/api/audit", operation_id = "list_audit", tag = "audit", params(PageQuery), responses((status = OK, body = Entries)))]
pub(super) async fn list(admin: State, Params(query, _): Params<PageQuery>) -> Answer<Entries> {
    admin.catch_up().await;
    let entries = admin.services.store.audit_before(query.page()?).await?;
    Ok(Json(Entries { entries: entries.into_iter().map(Into::into).collect() }))
}

/// Check that no entry was edited or removed
#[utoipa::path(get, path = "/api/audit/verify", tag = "audit", responses((status = OK, body = Verdict)))]
pub(super) async fn verify(admin: State) -> Answer<Verdict> {
    Ok(Json(admin.services.audit.verify(None).await?))
}
