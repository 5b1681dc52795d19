//! Where each budget stands, and when it will run out.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use usher_ledger::requests::budget_refusals::{self, BudgetRefusals};
use usher_ledger::totals::{bucket_of, signed};
use usher_ledger::{LedgerStore, ReportStore};
use usher_limiter::{Limiter, Standing};
use usher_policies::{Account, Period, ScopeKind, Spend, Usd, Window};
use usher_store::Store;
use utoipa::ToSchema;

/// While its last refusal is this recent, a budget that also admits smaller calls counts as refusing.
const RECENT_REFUSAL: SignedDuration = SignedDuration::from_mins(15);
/// Spend is dated only to its quarter of an hour. Over less, a new gateway's first call is a flood.
const SHORTEST_PACE: SignedDuration = SignedDuration::from_mins(15);

/// One limit of one budget, in its current window. Amounts are decimals in its `unit`.
#[derive(Clone, Serialize, ToSchema)]
pub struct BudgetStatus {
    /// `user`, `caller`, `team`, `agent`, `gateway` or `judge`.
    pub scope: &'static str,
    pub name: Option<String>,
    /// For an end user: their name, without their caller's. It is empty for the requests that name none.
    user: Option<String>,
    /// `hour`, `day`, `week`, `month` or `lifetime`.
    pub per: &'static str,
    /// `usd` or `tokens`.
    pub unit: &'static str,
    pub limit: String,
    pub spent: String,
    /// What calls in flight may still spend.
    held: String,
    left: String,
    /// The part of the limit that is spent, where 1 is all.
    pub share: f64,
    /// Whether it has no room for the calls that it is being asked for, whatever is left.
    refusing: bool,
    /// How many calls it has refused in this window.
    refused: i64,
    #[schema(value_type = Option<String>, format = DateTime)]
    last_refused: Option<Timestamp>,
    /// What the last of those would have held.
    last_needed: Option<String>,
    /// The zone whose midnight starts its days.
    timezone: Option<String>,
    /// The start of its window. Like `resets`, it is null for a lifetime.
    #[schema(value_type = Option<String>, format = DateTime)]
    starts: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub resets: Option<Timestamp>,
    /// When it will be spent at the recent pace, if that is before it resets.
    #[schema(value_type = Option<String>, format = DateTime)]
    runs_out: Option<Timestamp>,
}

/// What was spent lately, and in how long.
#[derive(Clone, Copy)]
struct Pace {
    spend: Spend,
    over: SignedDuration,
    until: Timestamp,
}

/// The budgets of `accounts`, from memory alone and so with no forecast.
pub async fn statuses(
    limiter: &impl Limiter,
    accounts: &[Account],
) -> anyhow::Result<Vec<BudgetStatus>> {
    let standings = limiter.standings(accounts).await?;
    Ok(standings.iter().flat_map(|standing| describe(standing, None, None)).collect())
}

/// The budgets of `accounts`, each with the time at which it will run out.
pub async fn forecasts(
    limiter: &impl Limiter,
    store: &Store,
    accounts: &[Account],
) -> anyhow::Result<Vec<BudgetStatus>> {
    forecast(store, &limiter.standings(accounts).await?).await
}

pub(crate) async fn forecast(
    store: &Store,
    standings: &[Standing],
) -> anyhow::Result<Vec<BudgetStatus>> {
    let now = Timestamp::now();
    let first_use = store.first_use().await?.unwrap_or(i64::MIN);
    let recent = |standing: &Standing| {
        let is_short = matches!(standing.budget.calendar.period, Period::Hour | Period::Day);
        let lately = now.checked_sub(SignedDuration::from_hours(if is_short { 1 } else { 24 }))?;
        let start = Timestamp::from_millisecond(bucket_of(lately.as_millisecond()).max(first_use))?;
        anyhow::Ok((standing.scope.clone(), Window { start, ..Window::FOREVER }))
    };
    let windows: Vec<_> = standings.iter().map(recent).collect::<Result<_, _>>()?;
    let spends = store.spent(windows.clone()).await?;
    let paces = windows.iter().zip(spends).map(|((_, window), spend)| Pace {
        spend,
        over: now.duration_since(window.start).max(SHORTEST_PACE),
        until: now,
    });
    let keys = standings.iter().map(|one| budget_refusals::key(&one.scope, &one.budget));
    let refusals = budget_refusals::read(store, keys.collect()).await?;
    let all = standings.iter().zip(paces).zip(refusals);
    Ok(all
        .flat_map(|((standing, pace), refusals)| describe(standing, Some(pace), refusals))
        .collect())
}

fn describe(
    standing: &Standing,
    pace: Option<Pace>,
    refusals: Option<BudgetRefusals>,
) -> impl Iterator<Item = BudgetStatus> {
    let Standing { scope, budget, window, spent, held } = standing;
    let has_windows = budget.calendar.period != Period::Lifetime;
    let last = refusals.map(|refusals| refusals.last);
    let last_refused = last.and_then(|last| Timestamp::from_millisecond(last.at_ms).ok());
    let is_recent =
        last_refused.is_some_and(|time| Timestamp::now().duration_since(time) < RECENT_REFUSAL);
    let status = |unit, limit: i64, count: fn(Spend) -> i64, write: fn(i64) -> String| {
        let unspent = count(budget.left(*spent));
        let runs_out = pace.and_then(|pace| {
            let seconds = pace.over.as_secs_f64() * unspent as f64 / count(pace.spend) as f64;
            pace.until.checked_add(SignedDuration::try_from_secs_f64(seconds.round()).ok()?).ok()
        });
        let lacks_room = last.is_some_and(|last| {
            count(last.needed()) > unspent && (is_recent || count(last.spent()) == count(*spent))
        });
        BudgetStatus {
            user: scope.end_user(),
            refusing: lacks_room || unspent == 0,
            refused: refusals.map_or(0, |refusals| refusals.count),
            last_refused,
            last_needed: last.map(|last| write(count(last.needed()))),
            timezone: budget.calendar.zone.iana_name().map(str::to_owned),
            starts: has_windows.then_some(window.start),
            scope: scope.kind.name(),
            name: (!matches!(scope.kind, ScopeKind::Gateway | ScopeKind::Judge))
                .then(|| scope.label()),
            per: budget.calendar.period.name(),
            unit,
            limit: write(limit),
            spent: write(count(*spent)),
            held: write(count(*held)),
            left: write(count(budget.left(*spent + *held))),
            share: if limit > 0 { count(*spent) as f64 / limit as f64 } else { 1.0 },
            resets: has_windows.then_some(window.end),
            runs_out: runs_out.filter(|time| *time < window.end),
        }
    };
    let usd = budget.usd.map(|limit| {
        status(
            "usd",
            limit.nanos(),
            |spend| spend.usd.nanos(),
            |nanos| Usd::from_nanos(nanos).to_string(),
        )
    });
    let tokens = budget.tokens.map(|limit| {
        status("tokens", signed(limit), |spend| signed(spend.tokens), |tokens| tokens.to_string())
    });
    usd.into_iter().chain(tokens)
}
