//! Reading, checking, replaying and applying the policy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use similar::TextDiff;
use usher_pipeline::Snapshot;
use usher_policies::edit::hide_triggers;
use usher_policies::{Operator, Role};
use utoipa::ToSchema;

use super::error::{Finding, findings};
use super::extract::Posted;
use super::{Answer, ApiError, State};
use crate::changes::{Author, EditError, Proposal, Removals, Review};
use crate::replay::{self as replaying, Replay, Trial};

const MAX_NOTE_CHARACTERS: usize = 500;
/// Past this, a diff is still right, but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(500);
const REPLAYED_REQUESTS: usize = 5000;
/// What is left after this counts as skipped.
const REPLAY_TIME: Duration = Duration::from_secs(45);

#[derive(Serialize, ToSchema)]
pub(super) struct ShownPolicy {
    /// The file in force, with each literal secret replaced by a token.
    text: String,
    /// The `base` for an edit of this text.
    version: Arc<str>,
    /// Why no edit can be applied, or null if one can.
    read_only: Option<String>,
    warnings: Vec<Finding>,
}

/// The policy in force
#[utoipa::path(get, path = "/api/policy", operation_id = "show_policy", tag = "policy", responses((status = OK, body = ShownPolicy)))]
pub(super) async fn show(
    admin: State,
    Extension(operator): Extension<Operator>,
) -> Answer<ShownPolicy> {
    let snapshot = admin.services.snapshot();
    Ok(Json(ShownPolicy {
        version: Arc::clone(&snapshot.policy.version),
        warnings: findings(&snapshot.policy.warnings),
        read_only: admin.keeper.read_only_reason().await?,
        text: shown_to(&operator, admin.keeper.masked(snapshot).await?).await?,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    text: String,
    /// The `version` that `text` was made from. If another is in force, the answer is 409.
    base: String,
    /// Why, for the history.
    note: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Applied {
    version: Arc<str>,
    warnings: Vec<Finding>,
}

impl Applied {
    pub(super) fn of(Snapshot { policy, .. }: &Snapshot) -> Self {
        Self { version: Arc::clone(&policy.version), warnings: findings(&policy.warnings) }
    }
}

/// Write the policy file, and put it in force
#[utoipa::path(put, path = "/api/policy", tag = "policy", request_body = Edit, responses((status = OK, body = Applied)))]
pub(super) async fn apply(
    admin: State,
    Extension(operator): Extension<Operator>,
    Posted(Edit { text, base, note }): Posted<Edit>,
) -> Answer<Applied> {
    if note.as_ref().is_some_and(|note| note.chars().count() > MAX_NOTE_CHARACTERS) {
        return Err(ApiError::invalid(format!(
            "a note has at most {MAX_NOTE_CHARACTERS} characters"
        )));
    }
    let author = Author { name: operator.name, action: "policy.apply", note };
    Ok(Json(Applied::of(&*admin.keeper.apply(Proposal::Text { text, base }, author).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    text: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Checked {
    /// Empty if the draft can be applied.
    problems: Vec<Finding>,
    warnings: Vec<Finding>,
    /// What applying it would take away.
    removes: Removals,
    /// A unified diff from the policy in force.
    diff: String,
}

/// Check a draft, and compare it with the policy in force
#[utoipa::path(post, path = "/api/policy/check", tag = "policy", request_body = Draft, responses((status = OK, body = Checked)))]
pub(super) async fn check(admin: State, Posted(Draft { text }): Posted<Draft>) -> Answer<Checked> {
    let current = admin.services.snapshot();
    let (problems, Review { warnings, removals }) =
        match admin.keeper.check(Arc::clone(&current), text.clone()).await {
            Err(EditError::Invalid(problems)) => (problems, Review::default()),
            checked => (Vec::new(), checked?),
        };
    let diff = diff(admin.keeper.masked(current).await?, text.replace("\r\n", "\n")).await?;
    Ok(Json(Checked {
        problems: findings(&problems),
        warnings: findings(&warnings),
        removes: removals,
        diff,
    }))
}

/// A policy's masked text as `operator` may read it. A trigger may have been a user's message.
pub(super) async fn shown_to(operator: &Operator, text: String) -> Result<String, ApiError> {
    if operator.role == Role::Admin {
        return Ok(text);
    }
    tokio::task::spawn_blocking(move || hide_triggers(&text)).await.map_err(ApiError::unavailable)
}

pub(super) async fn diff(old: String, new: String) -> Result<String, ApiError> {
    let compare = move || {
        TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new).unified_diff().to_string()
    };
    tokio::task::spawn_blocking(compare).await.map_err(ApiError::unavailable)
}

/// Run the newest 5,000 recorded requests through a draft
///
/// No agent is called.
#[utoipa::path(post, path = "/api/policy/replay", tag = "policy", request_body = Draft, responses((status = OK, body = Replay)))]
pub(super) async fn replay(admin: State, Posted(Draft { text }): Posted<Draft>) -> Answer<Replay> {
    let turn = tokio::time::timeout(REPLAY_TIME, admin.replays.acquire()).await;
    let _turn = turn.map_err(|_| ApiError::unavailable("another replay is still running"))?;
    admin.catch_up().await;
    let (store, in_force) = (&admin.services.store, admin.services.snapshot());
    let ids = replaying::recorded(store, &in_force.policy, REPLAYED_REQUESTS).await?;
    if ids.is_empty() && !in_force.policy.is_recording {
        return Err(ApiError::not_recording(replaying::NOT_RECORDING));
    }
    let proposed = admin.keeper.preview(Arc::clone(&in_force), text).await?;
    let (recorded, deadline) = (ids.len(), Instant::now() + REPLAY_TIME);
    let in_time = ids.into_iter().take_while(move |_: &String| Instant::now() < deadline);
    let services = Some(&*admin.services);
    let trial = Trial { store, in_force: &in_force, proposed: &proposed, services };
    let mut replay = trial.run(in_time).await?;
    replay.skipped = recorded - replay.requests;
    Ok(Json(replay))
}
