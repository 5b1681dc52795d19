//! `GET /v1/usage`: what the caller has used, and what its budgets have left.

use std::time::Duration;

use axum::extract::Query;
use http::Uri;
use serde::{Deserialize, Serialize};
use usher_agents::openai::InvalidRequest;
use usher_policies::Identity;

use crate::gateway::Gateway;
use crate::path::{Context, Error, Exchange, identify};
use crate::report::budgets::{self, BudgetStatus};
use crate::report::{Dimension, Report, Selection, SelectionQuery, Usage, dimensions};

const PATIENCE: Duration = Duration::from_secs(10);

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

/// This takes nothing from the caller's rate, so one that is at a limit can still learn why.
pub(crate) async fn usage(
    context: Context<'_>,
    uri: &Uri,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let identity = identify(context, exchange).await?;
    let invalid = |message| InvalidRequest { message, param: None };
    let Query::<Asked>(asked) =
        Query::try_from_uri(uri).map_err(|rejection| invalid(rejection.body_text()))?;
    let by = dimensions(asked.by.as_deref()).map_err(invalid)?;
    let selection = asked.selection.resolve(&context.snapshot.policy.timezone).map_err(invalid)?;

    let reading = read(context.gateway, &identity, asked.user.as_deref(), &by, selection);
    let own = exchange.wait(tokio::time::timeout(PATIENCE, reading)).await?;
    exchange
        .send_json(
            &own.ok()
                .and_then(Result::ok)
                .ok_or(Error::Unavailable("the store is not answering"))?,
        )
        .await
}

async fn read<'a>(
    gateway: &Gateway,
    identity: &'a Identity,
    user: Option<&str>,
    by: &[Dimension],
    mut selection: Selection,
) -> anyhow::Result<OwnUsage<'a>> {
    let _turn = gateway.callers_reports.acquire().await?;
    gateway.ledger.flush().await?;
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
        None => Some(Report::build(&*gateway.store, by, selection).await?.usage()),
    };
    let accounts: Vec<_> = identity.accounts(user).collect();
    Ok(OwnUsage {
        caller: identity.name(),
        usage,
        budgets: budgets::forecasts(gateway, &accounts).await?,
    })
}
