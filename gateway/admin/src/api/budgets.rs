//! Where each budget stands.

use axum::{Extension, Json};
use serde::Serialize;
use usher_policies::Operator;
use usher_telemetry::budgets::{BudgetStatus, forecasts};
use usher_telemetry::user_budgets::{self, UserBudget};
use utoipa::ToSchema;

use super::team_view::{sees, team_of};
use super::{Answer, State};

#[derive(Serialize, ToSchema)]
pub(super) struct Budgets {
    /// Those of callers, teams, agents, the judge and the gateway.
    budgets: Vec<BudgetStatus>,
    per_user: Vec<UserBudget>,
}

/// Every budget, and whether it is refusing calls
#[utoipa::path(get, path = "/api/budgets", operation_id = "budgets", tag = "usage", responses((status = OK, body = Budgets)))]
pub(super) async fn list(
    admin: State,
    Extension(operator): Extension<Operator>,
) -> Answer<Budgets> {
    admin.catch_up().await;
    let services = &admin.services;
    let policy = &services.snapshot().policy;
    let callers: Vec<_> =
        policy.callers.values().filter(|caller| sees(&operator, team_of(caller))).collect();
    let accounts: Vec<_> = match operator.teams {
        None => policy.accounts().cloned().collect(),
        Some(_) => {
            let teams = policy.teams.iter().filter(|(name, _)| sees(&operator, Some(name)));
            let teams = teams.map(|(_, team)| &team.account);
            callers.iter().map(|caller| &caller.account).chain(teams).cloned().collect()
        }
    };
    let mut per_user = Vec::new();
    for caller in callers {
        per_user.extend(user_budgets::of(&services.store, caller).await?);
    }
    let budgets = forecasts(&services.limiter, &services.store, &accounts).await?;
    Ok(Json(Budgets { budgets, per_user }))
}
