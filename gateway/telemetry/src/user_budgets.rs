//! The budgets that a caller's end users each have, and those users who are nearest to their limit.

use jiff::Timestamp;
use serde::Serialize;
use usher_ledger::LedgerStore;
use usher_limiter::Standing;
use usher_policies::{Budget, Caller, Spend};
use usher_store::Store;
use utoipa::ToSchema;

use crate::budgets::{BudgetStatus, forecast};

/// Of one caller. It bounds the time that a listing takes.
const MAX_USERS: u32 = 50_000;
const SHOWN_USERS: usize = 10;
const NEAR_LIMIT: f64 = 0.8;

/// One `per_user` budget of one caller, in its current window.
#[derive(Serialize, ToSchema)]
pub struct UserBudget {
    caller: String,
    /// In words, such as `$5 a day (UTC)`.
    budget: String,
    /// How many end users have spent any of theirs.
    users: usize,
    /// How many have spent four fifths or more.
    near_limit: usize,
    /// Whether the caller has more end users than were read.
    is_partial: bool,
    /// The ten who have spent the most.
    top: Vec<BudgetStatus>,
}

pub async fn of(store: &Store, caller: &Caller) -> anyhow::Result<Vec<UserBudget>> {
    let Some(limits) = caller.per_user.as_ref().filter(|limits| !limits.budgets.is_empty()) else {
        return Ok(Vec::new());
    };
    let scopes = store.user_scopes(caller.id().to_string(), MAX_USERS).await?;
    let mut budgets = Vec::new();
    for budget in &limits.budgets {
        let window = budget.calendar.window(Timestamp::now());
        let spends =
            store.spent(scopes.iter().map(|scope| (scope.clone(), window)).collect()).await?;
        let mut users: Vec<_> =
            scopes.iter().zip(spends).filter(|(_, spent)| *spent != Spend::default()).collect();
        users.sort_by(|(_, one), (_, other)| share(budget, *other).total_cmp(&share(budget, *one)));
        let standing = |(scope, spent): &(&_, Spend)| Standing {
            scope: caller.show_user(scope),
            budget: budget.clone(),
            window,
            spent: *spent,
            held: Spend::default(),
        };
        let top: Vec<_> = users.iter().take(SHOWN_USERS).map(standing).collect();
        budgets.push(UserBudget {
            caller: caller.name().to_string(),
            budget: budget.to_string(),
            users: users.len(),
            near_limit: users
                .iter()
                .filter(|(_, spent)| share(budget, *spent) >= NEAR_LIMIT)
                .count(),
            is_partial: scopes.len() == MAX_USERS as usize,
            top: forecast(store, &top).await?,
        });
    }
    Ok(budgets)
}

/// Of the limit that is nearer.
fn share(budget: &Budget, spent: Spend) -> f64 {
    let of_usd = budget.usd.map(|limit| spent.usd.nanos() as f64 / limit.nanos() as f64);
    let of_tokens = budget.tokens.map(|limit| spent.tokens as f64 / limit as f64);
    of_usd.into_iter().chain(of_tokens).fold(0.0, f64::max)
}
