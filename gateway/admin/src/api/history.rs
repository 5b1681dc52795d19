//! The versions of the policy, and going back to one.

use std::sync::Arc;

use axum::{Extension, Json};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use usher_policies::Operator;
use usher_store::{Page, PolicyVersion};
use utoipa::ToSchema;

use super::extract::{PageQuery, Params, Posted, Segment};
use super::policy::{Applied, diff, shown_to};
use super::{Admin, Answer, ApiError, State};
use crate::changes::{Author, Proposal, Removals};

#[derive(Serialize, ToSchema)]
struct ListedVersion {
    number: i64,
    /// The hash that the ledger's rows carry.
    version: String,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    /// An operator, or `file` for an edit on disk.
    author: String,
    note: Option<String>,
}

impl From<PolicyVersion> for ListedVersion {
    fn from(PolicyVersion { number, version, at_ms, author, note, .. }: PolicyVersion) -> Self {
        Self {
            number,
            version,
            time: Timestamp::from_millisecond(at_ms).unwrap_or_default(),
            author,
            note,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Versions {
    versions: Vec<ListedVersion>,
}

/// Every version that has been in force, newest first
#[utoipa::path(get, path = "/api/policy/versions", operation_id = "list_versions", tag = "policy", params(PageQuery), responses((status = OK, body = Versions)))]
pub(super) async fn list(admin: State, Params(query, _): Params<PageQuery>) -> Answer<Versions> {
    admin.keeper.history_stored().await;
    let versions = admin.services.store.versions(query.page()?, false).await?;
    Ok(Json(Versions { versions: versions.into_iter().map(Into::into).collect() }))
}

impl Admin {
    /// One version, and the text of the one before it.
    async fn version(&self, number: i64) -> Result<(PolicyVersion, String), ApiError> {
        self.keeper.history_stored().await;
        let mut newest = self
            .services
            .store
            .versions(Page { before: number.saturating_add(1), limit: 2 }, true)
            .await?
            .into_iter();
        let version = newest.next().filter(|version| version.number == number);
        let version = version.ok_or_else(|| ApiError::not_found("there is no such version"))?;
        Ok((version, newest.next().map(|earlier| earlier.text).unwrap_or_default()))
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct VersionDetail {
    #[serde(flatten)]
    listed: ListedVersion,
    /// With its secrets masked.
    text: String,
    /// From the version before it.
    diff: String,
    /// What rolling back to it would change.
    rollback_diff: String,
    /// What rolling back to it would take away.
    rollback_removes: Removals,
}

/// One version
#[utoipa::path(get, path = "/api/policy/versions/{number}", operation_id = "show_version", tag = "policy", params(("number" = i64, Path)), responses((status = OK, body = VersionDetail)))]
pub(super) async fn show(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(number): Segment<i64>,
) -> Answer<VersionDetail> {
    let (version, earlier) = admin.version(number).await?;
    let current = admin.services.snapshot();
    let rolled_back = admin.keeper.renewed(Arc::clone(&current), version.text.clone()).await?;
    let rollback_removes =
        admin.keeper.rollback_removals(Arc::clone(&current), version.text.clone()).await?;
    let in_force = admin.keeper.masked(current).await?;
    let shown = |text| shown_to(&operator, text);
    let text = shown(version.text.clone()).await?;
    Ok(Json(VersionDetail {
        diff: diff(shown(earlier).await?, text.clone()).await?,
        rollback_diff: diff(shown(in_force).await?, shown(rolled_back).await?).await?,
        rollback_removes,
        text,
        listed: version.into(),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rollback {
    /// The `version` in force. If it is another, the answer is 409.
    base: String,
    /// Whether to go ahead although a secret would be lost. Otherwise the answer is then 409.
    #[serde(default)]
    confirm: bool,
}

/// Apply an earlier version again
///
/// It is an edit like any other, so today's secrets stay, and none can be brought back.
#[utoipa::path(post, path = "/api/policy/versions/{number}/rollback", tag = "policy", params(("number" = i64, Path)), request_body = Rollback, responses((status = OK, body = Applied)))]
pub(super) async fn roll_back(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(number): Segment<i64>,
    Posted(Rollback { base, confirm }): Posted<Rollback>,
) -> Answer<Applied> {
    let (PolicyVersion { text, .. }, _) = admin.version(number).await?;
    let author = Author {
        name: operator.name,
        action: "policy.roll_back",
        note: Some(format!("Rolled back to version {number}")),
    };
    let proposal = Proposal::Earlier { text, base, may_lose_secrets: confirm };
    Ok(Json(Applied::of(&*admin.keeper.apply(proposal, author).await?)))
}
