//! Callers' keys.

use axum::{Extension, Json};
use http::StatusCode;
use serde::Serialize;
use usher_ledger::keys;
use usher_ledger::keys::{KeyOrder, KeyRing, ListedKey, NewKey};
use usher_policies::Operator;
use utoipa::ToSchema;

use super::extract::{Posted, Segment};
use super::{Admin, Answer, ApiError, State};

impl Admin {
    fn key_ring<'a>(&'a self, operator: &'a Operator) -> KeyRing<'a> {
        KeyRing { store: &self.services.store, audit: &self.services.audit, actor: &operator.name }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Keys {
    keys: Vec<ListedKey>,
    /// Those that a key can be made for.
    callers: Vec<String>,
}

/// The keys made at run time, oldest first
#[utoipa::path(get, path = "/api/keys", operation_id = "list_keys", tag = "keys", responses((status = OK, body = Keys)))]
pub(super) async fn list(admin: State) -> Answer<Keys> {
    let callers = admin.services.snapshot().policy.callers.keys().cloned().collect();
    Ok(Json(Keys { keys: keys::list(&admin.services.store).await?, callers }))
}

/// Make a key for a caller
#[utoipa::path(post, path = "/api/keys", operation_id = "create_key", tag = "keys", request_body = KeyOrder, responses((status = CREATED, body = NewKey)))]
pub(super) async fn create(
    admin: State,
    Extension(operator): Extension<Operator>,
    Posted(order): Posted<KeyOrder>,
) -> Result<(StatusCode, Json<NewKey>), ApiError> {
    let new = order.make(&admin.services.snapshot().policy).map_err(ApiError::invalid)?;
    admin.key_ring(&operator).add(&new).await?;
    Ok((StatusCode::CREATED, Json(new)))
}

/// Stop a key from working, at once
#[utoipa::path(delete, path = "/api/keys/{id}", operation_id = "revoke_key", tag = "keys", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn revoke(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
) -> Result<StatusCode, ApiError> {
    admin
        .key_ring(&operator)
        .revoke(&id)
        .await?
        .ok_or_else(|| ApiError::not_found("there is no such key"))?;
    admin.services.stored_keys.refresh().await?;
    Ok(StatusCode::NO_CONTENT)
}
