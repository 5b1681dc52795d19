//! `GET /v1/usage`: what the caller has used, and what its budgets have left.

use std::time::Duration;

use async_trait::async_trait;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use usher_ledger::report::{
    Dimension, Report, Selection, SelectionQuery, TooManyRows, Usage, dimensions,
};
use usher_pipeline::{Error, RequestKind, Services};
use usher_policies::Identity;
use usher_store::STORE_IS_DOWN;
use usher_telemetry::budgets::{self, BudgetStatus};

use crate::frontend::{Frontend, Head, Path, Route};
use crate::reply::Reply;

const PATIENCE: Duration = Duration::from_secs(10);
/// Fewer than the store's readers, so that callers cannot keep operators from their reports.
const REPORTS_AT_ONCE: usize = 2;
const MAX_ROWS: usize = 20_000;

#[derive(Deserialize)]
struct Asked {
    by: Option<String>,
    /// One of the caller's end users, whose own budgets are wanted too.
    user: Option<String>,
    #[serde(flatten)]
    selection: SelectionQuery,
}

#[derive(Serialize)]
struct OwnUsage<'a> {
    caller: &'a str,
    #[serde(flatten)]
    usage: Option<Usage>,
    budgets: Vec<BudgetStatus>,
}

pub(crate) fn routes() -> Vec<Route> {
    let kind = RequestKind::new("usage", "GET /v1/usage");
    vec![Route::get(
        Path::Exact("/v1/usage"),
        kind,
        UsageApi { reports: Semaphore::new(REPORTS_AT_ONCE) },
    )]
}

/// It takes nothing from the caller's rate, so one that is at a limit can still learn why.
struct UsageApi {
    reports: Semaphore,
}

#[async_trait]
impl Frontend for UsageApi {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let context = head.context;
        let identity = head.identify(reply).await?;
        let Query::<Asked>(asked) = Query::try_from_uri(&head.uri)
            .map_err(|rejection| Error::invalid(rejection.body_text()))?;
        let by = dimensions(asked.by.as_deref()).map_err(Error::invalid)?;
        let selection =
            asked.selection.resolve(&context.snapshot.policy.timezone).map_err(Error::invalid)?;
        let selection = selection.for_sums().map_err(Error::invalid)?;

        let reading = async {
            let _permit = self.reports.acquire().await?;
            read(context.services, &identity, asked.user.as_deref(), &by, selection).await
        };
        let own = reply.wait(tokio::time::timeout(PATIENCE, reading)).await?;
        match own.map_err(Into::into).flatten() {
            Ok(own) => reply.send_json(&own).await,
            Err(error) if error.is::<TooManyRows>() => Err(Error::invalid(error)),
            Err(_) => Err(Error::Unavailable(STORE_IS_DOWN)),
        }
    }
}

async fn read<'a>(
    services: &Services,
    identity: &'a Identity,
    user: Option<&str>,
    by: &[Dimension],
    mut selection: Selection,
) -> anyhow::Result<OwnUsage<'a>> {
    services.ledger.flush().await?;
    selection.filters.push((Dimension::Caller, identity.name().to_string()));
    // Tokens of several teams may share one caller.
    let team_of = |team: &Option<usher_policies::Account>| {
        team.as_ref().map(|team| team.scope.name.to_string())
    };
    let named_team = team_of(&identity.team)
        .filter(|team| Some(team) != team_of(&identity.caller.team).as_ref());
    selection.filters.extend(named_team.map(|team| (Dimension::Team, team)));
    // One end user must not learn what the caller's other users do.
    let usage = match identity.verified_user {
        Some(_) => None,
        None => {
            Some(Report::build_at_most(MAX_ROWS, &services.store, by, selection).await?.usage())
        }
    };
    let accounts: Vec<_> = identity.accounts(user).collect();
    Ok(OwnUsage {
        caller: identity.name(),
        usage,
        budgets: budgets::forecasts(&services.limiter, &services.store, &accounts).await?,
    })
}
