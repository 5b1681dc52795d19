//! What was used and spent. All of it is read from sums, never from the ledger's rows.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use usher_ledger::report::series::{Rank, Series};
use usher_ledger::report::{
    Dimension, Question, Report, Selection, SelectionQuery, Step, Usage, dimensions,
};
use usher_ledger::requests::endings::Failures;
use usher_ledger::{Refusals, ReportStore, RequestStore};
use usher_policies::{Operator, Window};
use utoipa::{IntoParams, ToSchema};

use super::download::{Format, csv_file, first_bytes};
use super::extract::Params;
use super::team_view::{sees, team_of};
use super::{Admin, Answer, ApiError, State};

impl Admin {
    /// Checks a range and its filters, and brings the store up to date for them.
    pub(super) async fn select(&self, query: SelectionQuery) -> Result<Selection, ApiError> {
        self.select_any_time(query).await?.for_sums().map_err(ApiError::invalid)
    }

    /// The same for a list, whose range need not be in quarters of an hour.
    pub(super) async fn select_any_time(
        &self,
        query: SelectionQuery,
    ) -> Result<Selection, ApiError> {
        let selection =
            query.resolve(&self.services.snapshot().policy.timezone).map_err(ApiError::invalid)?;
        self.catch_up().await;
        Ok(selection)
    }

    /// The same for a report that takes no filters.
    pub(super) async fn select_range(&self, query: SelectionQuery) -> Result<Selection, ApiError> {
        let selection = self.select(query).await?;
        match selection.filters.is_empty() {
            true => Ok(selection),
            false => Err(ApiError::invalid("this takes a range, and no filter")),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct UsageQuery {
    /// Any of agent, model, skill, stage, caller, team, user, key, day, month and tag:NAME, joined by
    /// commas. The default is agent.
    by: Option<String>,
    #[param(inline)]
    format: Option<Format>,
    /// Whether the CSV starts with the byte order mark that Excel needs.
    bom: Option<bool>,
}

/// Usage and cost by group
#[utoipa::path(get, path = "/api/usage", tag = "usage", params(UsageQuery, SelectionQuery),
    responses((status = OK, content((Usage = "application/json"), (String = "text/csv")))))]
pub(super) async fn usage(
    admin: State,
    Params(query, range): Params<UsageQuery, SelectionQuery>,
) -> Result<Response, ApiError> {
    let by = dimensions(query.by.as_deref()).map_err(ApiError::invalid)?;
    let selection = admin.select(range).await?;
    let report = Report::build(&admin.services.store, &by, selection.clone()).await?;
    // There may be very many rows.
    let write = move || match query.format {
        Some(Format::Csv) => {
            let text = first_bytes(query.bom).to_owned() + &report.to_csv()?;
            anyhow::Ok(csv_file("usage", &selection, text.into()))
        }
        Some(Format::Json) | None => Ok(Json(report.usage()).into_response()),
    };
    Ok(tokio::task::spawn_blocking(write).await.map_err(ApiError::unavailable)??)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct SeriesQuery {
    /// What to give a line each. It is any `by` of `/api/usage` but day and month.
    split: Option<String>,
    rank: Option<Rank>,
    /// The default suits the range.
    step: Option<Step>,
}

/// Usage and cost over time
#[utoipa::path(get, path = "/api/series", tag = "usage", params(SeriesQuery, SelectionQuery), responses((status = OK, body = Series)))]
pub(super) async fn series(
    admin: State,
    Params(query, range): Params<SeriesQuery, SelectionQuery>,
) -> Answer<Series> {
    let split = query.split.map(|name| name.parse::<Dimension>()).transpose();
    let split = split.map_err(|cause| ApiError::invalid(format!("`split`: {cause}")))?;
    if split.as_ref().is_some_and(Dimension::is_time) {
        return Err(ApiError::invalid("a series is over time already; use `step=day`"));
    }
    let (store, selection) = (&admin.services.store, admin.select(range).await?);
    Ok(Json(
        Series::build(store, selection, split, query.rank.unwrap_or_default(), query.step).await?,
    ))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Names {
    agents: BTreeSet<String>,
    #[schema(inline)]
    skills: BTreeSet<SkillName>,
    callers: BTreeSet<String>,
    teams: BTreeSet<String>,
    /// The names of tags.
    tags: BTreeSet<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
struct SkillName {
    agent: String,
    skill: String,
}

/// The names to filter by: those in the policy, and any other that has usage
#[utoipa::path(get, path = "/api/names", tag = "usage", responses((status = OK, body = Names)))]
pub(super) async fn names(admin: State, Extension(operator): Extension<Operator>) -> Answer<Names> {
    // Each row starts with its team.
    let used = async |by: &[Dimension]| {
        let by = [&[Dimension::Team], by].concat();
        let question = Question::new(by, Vec::new(), Window::FOREVER);
        let rows = admin.services.store.totals(question).await?.into_keys();
        let seen = rows.filter(|row| sees(&operator, row.first().map(String::as_str)));
        anyhow::Ok(seen.collect::<Vec<_>>())
    };
    let snapshot = admin.services.snapshot();
    let policy = &snapshot.policy;
    let mut names = Names {
        agents: BTreeSet::new(),
        skills: BTreeSet::new(),
        tags: BTreeSet::new(),
        callers: policy
            .callers
            .iter()
            .filter(|(_, caller)| sees(&operator, team_of(caller)))
            .map(|(name, _)| name.clone())
            .collect(),
        teams: policy.teams.keys().filter(|team| sees(&operator, Some(team))).cloned().collect(),
    };
    for [team, caller] in
        used(&[Dimension::Caller]).await?.into_iter().flat_map(<[String; 2]>::try_from)
    {
        names.callers.insert(caller);
        names.teams.extend(Some(team).filter(|team| !team.is_empty()));
    }
    let mut pairs: Vec<_> = used(&[Dimension::Agent, Dimension::Skill])
        .await?
        .into_iter()
        .map(|row| row[1..].to_vec())
        .collect();
    for agent in snapshot.skills.iter().filter(|_| operator.teams.is_none()) {
        names.agents.insert(agent.name.clone());
        pairs.extend(agent.skills.keys().map(|skill| vec![agent.name.clone(), skill.clone()]));
    }
    for [agent, skill] in pairs.into_iter().filter_map(|pair| <[String; 2]>::try_from(pair).ok()) {
        names.agents.insert(agent.clone());
        names.skills.extend((!skill.is_empty()).then_some(SkillName { agent, skill }));
    }
    let tags = admin.services.store.tag_names().await?.into_iter();
    names.tags =
        tags.filter(|(caller, _)| names.callers.contains(caller)).map(|(_, tag)| tag).collect();
    Ok(Json(names))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct FailureQuery {
    /// Any of agent, skill, caller, team and stage, joined by commas. The default is agent.
    by: Option<String>,
}

/// How many requests ended in an error for their callers, whether or not they reached an agent
///
/// It cannot be filtered by `model`, `user`, `key` or a tag. `/api/requests?count=true` can, by all but `model`.
#[utoipa::path(get, path = "/api/failures", tag = "usage", params(FailureQuery, SelectionQuery), responses((status = OK, body = Failures)))]
pub(super) async fn failures(
    admin: State,
    Params(query, range): Params<FailureQuery, SelectionQuery>,
) -> Answer<Failures> {
    let by = dimensions(query.by.as_deref()).map_err(ApiError::invalid)?;
    let failures =
        Failures::build(&admin.services.store, &by, &admin.select(range).await?, None).await?;
    let refusal =
        || ApiError::invalid("failures are counted by agent, skill, caller, team and stage");
    failures.map(Json).ok_or_else(refusal)
}

#[derive(Serialize, ToSchema)]
pub(super) struct RefusalCounts {
    rows: Vec<Refusals>,
}

/// How many requests reached no agent, by caller and cause
///
/// Of the filters, only `caller` applies.
#[utoipa::path(get, path = "/api/refusals", tag = "usage", params(SelectionQuery), responses((status = OK, body = RefusalCounts)))]
pub(super) async fn refusals(
    admin: State,
    Params(range, _): Params<SelectionQuery>,
) -> Answer<RefusalCounts> {
    let Selection { window, filters, .. } = admin.select(range).await?;
    let mut rows = admin.services.store.refusals(window).await?;
    for (dimension, name) in filters {
        if dimension != Dimension::Caller {
            return Err(ApiError::invalid("refusals are counted by caller alone"));
        }
        rows.retain(|row| row.caller.as_deref().unwrap_or_default() == name);
    }
    Ok(Json(RefusalCounts { rows }))
}
