//! The limiter in a process's memory. One lock covers every scope, which makes admission atomic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::counter::Counter;
use super::leasing::Leasing;
use super::state::{Claim, State};
use super::{
    Ask, Clock, Gauges, Hold, Input, Limiter, Refusal, Release, Slot, SpendSource, Standing,
};
use crate::{Account, Scope, ScopeKind, Spend, Window};

/// End users come and go, so each caller's are capped. The policy bounds the other scopes.
const MAX_USERS: usize = 100_000;
/// A scope that has been idle this long is forgotten. Its spend is read again if it returns.
const IDLE_LIFETIME: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A read is repeated only if a window ends or a correction arrives while it is under way.
const MAX_READS: usize = 4;
/// For this long after the store was read, a spent budget is refused without asking it again.
const BALANCE_LIFETIME: Duration = Duration::from_secs(1);
/// No call can use more, and without a bound, absurd caps could saturate the sums of holds.
const MAX_HELD_TOKENS: u64 = 1 << 40;

/// Keeps every counter in memory, and reads past spend from the ledger.
/// Its budgets can be [leased](Self::start_leasing), so that other processes may share them.
pub struct LocalLimiter {
    pub(super) scopes: Arc<Mutex<Scopes>>,
    ledger: Arc<dyn SpendSource>,
}

pub(super) struct Scopes {
    pub(super) clock: Arc<dyn Clock>,
    pub(super) states: HashMap<Scope, State>,
    pub(super) leasing: Leasing,
    /// How many of those are each caller's users.
    users: HashMap<String, usize>,
    counters_made: u64,
    last_sweep: Duration,
}

/// What an admission may go by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// Its counters, which are the whole truth.
    Balances,
    /// Only its leases, since other processes have spent meanwhile.
    Leases,
}

pub(super) struct Admitted {
    claim: Claim,
    cap: Option<u64>,
    gauges: Gauges,
}

/// The counters that must be read before a decision: their scopes and windows, and their ids.
#[derive(Default)]
struct Unread {
    windows: Vec<(Scope, Window)>,
    ids: Vec<u64>,
}

impl LocalLimiter {
    /// A limiter that starts with every rate full.
    pub fn new(ledger: Arc<dyn SpendSource>, clock: Arc<dyn Clock>) -> Self {
        let scopes = Scopes {
            clock,
            states: HashMap::new(),
            leasing: Leasing::default(),
            users: HashMap::new(),
            counters_made: 0,
            last_sweep: Duration::ZERO,
        };
        Self { scopes: Arc::new(Mutex::new(scopes)), ledger }
    }

    /// Runs `decide` under the lock, once every counter of `accounts` is known and current. While
    /// budgets are leased, only a renewal can read a counter, and so this may return `None`.
    async fn with_counters<T>(
        &self,
        accounts: &[Account],
        decide: impl FnOnce(&mut Scopes, Timestamp) -> Result<Option<T>, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        for _ in 0..MAX_READS {
            let unread = {
                let mut scopes = self.scopes.lock();
                // Read under the lock, so that admissions are in the order of their times.
                let now = scopes.clock.now();
                let unread = scopes.advance(accounts, now)?;
                if unread.ids.is_empty() {
                    return decide(&mut scopes, now);
                }
                if scopes.leasing.is_on {
                    return Ok(None);
                }
                unread
            };
            let (spent, position) =
                self.ledger.spent(&unread.windows).await.map_err(Refusal::Unavailable)?;
            let mut scopes = self.scopes.lock();
            for (((scope, _), id), spent) in unread.windows.iter().zip(unread.ids).zip(spent) {
                let mut counters =
                    scopes.states.get_mut(scope).into_iter().flat_map(|state| &mut state.counters);
                if let Some(counter) = counters.find(|counter| counter.id == id) {
                    counter.finish_reading(spent, position);
                }
            }
        }
        Err(unsettled())
    }

    pub(super) fn hold(&self, accounts: Vec<Account>, admitted: Admitted) -> Hold {
        let (Admitted { claim, cap, gauges }, scopes) = (admitted, Arc::clone(&self.scopes));
        let release = Release::new(move |settlement| {
            let Scopes { clock, states, leasing, .. } = &mut *scopes.lock();
            for account in &accounts {
                let Some(state) = states.get_mut(&account.scope) else { continue };
                state.give_back(account, &claim, settlement, clock.elapsed());
                if !leasing.is_on {
                    continue;
                }
                // The store takes every record out of a lease, also that of a call that met no budget.
                settlement.inspect(|settled| state.tenancy.settle(*settled));
                let has_budget = !account.limits.budgets.is_empty();
                if (has_budget || state.tenancy.is_stored) && state.tenancy.is_low(state.held) {
                    leasing.make_due(&account.scope, has_budget);
                }
            }
        });
        Hold { at: claim.at, cap, gauges, release }
    }
}

fn unsettled() -> Refusal {
    Refusal::Unavailable("the ledger keeps changing".to_owned())
}

#[async_trait]
impl Limiter for LocalLimiter {
    async fn pace(&self, accounts: &[Account]) -> Result<Slot, Refusal> {
        let mut gauges = Gauges::default();
        let mut taken = Vec::with_capacity(accounts.len());
        let result = {
            let mut scopes = self.scopes.lock();
            let clock = Arc::clone(&scopes.clock);
            scopes.sweep();
            accounts.iter().try_for_each(|account| {
                gauges.merge(scopes.state(&account.scope)?.pace(account, &clock)?);
                taken.push(account.scope.clone());
                Ok(())
            })
        };
        let scopes = Arc::clone(&self.scopes);
        let release = Release::new(move |_| {
            let mut scopes = scopes.lock();
            for scope in &taken {
                scopes.states.get_mut(scope).into_iter().for_each(State::free_slot);
            }
        });
        result.map(|()| Slot { gauges, release })
    }

    async fn admit(&self, ask: &Ask<'_>) -> Result<Hold, Refusal> {
        let admit = |scopes: &mut Scopes, now| {
            let trust = if scopes.leasing.is_on { Trust::Leases } else { Trust::Balances };
            scopes.admit(ask, now, trust)
        };
        for _ in 0..MAX_READS {
            if let Some(admitted) = self.with_counters(ask.accounts, admit).await? {
                return Ok(self.hold(ask.accounts.to_vec(), admitted));
            }
            if let Some(hold) = Box::pin(self.admit_by_lease(ask)).await? {
                return Ok(hold);
            }
        }
        Err(unsettled())
    }

    async fn standings(&self, accounts: &[Account]) -> Result<Vec<Standing>, Refusal> {
        let has_budgets = accounts.iter().any(|account| !account.limits.budgets.is_empty());
        if has_budgets && self.scopes.lock().leasing.is_on {
            // During an outage, the last balances are better than none.
            drop(self.wait_for_renewal(accounts, None).await);
        }
        let read = |scopes: &mut Scopes, _| {
            let states = accounts
                .iter()
                .filter_map(|account| Some((account, scopes.states.get(&account.scope)?)));
            Ok(Some(states.flat_map(|(account, state)| state.standings(account)).collect()))
        };
        let unread = || Refusal::Unavailable("the store is not answering".to_owned());
        self.with_counters(accounts, read).await?.ok_or_else(unread)
    }

    fn forget_spend(&self) {
        for state in self.scopes.lock().states.values_mut() {
            state.counters.clear();
            state.tenancy.until = Timestamp::MIN;
        }
    }
}

impl Scopes {
    pub(super) fn state(&mut self, scope: &Scope) -> Result<&mut State, Refusal> {
        if let Some(caller) = scope.caller_of_user().filter(|_| !self.states.contains_key(scope)) {
            let users = self.users.entry(caller.to_owned()).or_default();
            if *users >= MAX_USERS {
                return Err(Refusal::Unavailable(format!(
                    "caller `{caller}` has {MAX_USERS} active end users"
                )));
            }
            *users += 1;
        }
        let busy_until = self.last_sweep;
        Ok(self.states.entry(scope.clone()).or_insert_with(|| State::idle_since(busy_until)))
    }

    fn sweep(&mut self) {
        let now = self.clock.elapsed();
        if now >= self.last_sweep + SWEEP_INTERVAL {
            self.last_sweep = now;
            // The policy's own scopes keep their spend, so that they can ride out a store outage.
            self.states.retain(|scope, state| {
                let is_kept = scope.kind != ScopeKind::User && !state.counters.is_empty();
                let is_kept = is_kept
                    || state.borrowers > 0
                    || state.tenancy.is_stored
                    || now < state.busy_until.saturating_add(IDLE_LIFETIME);
                if let Some(users) =
                    scope.caller_of_user().and_then(|caller| self.users.get_mut(caller))
                {
                    *users -= usize::from(!is_kept);
                }
                is_kept
            });
        }
    }

    /// Brings the state of `accounts` up to `now`, creating what is missing.
    fn advance(&mut self, accounts: &[Account], now: Timestamp) -> Result<Unread, Refusal> {
        let elapsed = self.clock.elapsed();
        let mut unread = Unread::default();
        for account in accounts {
            let mut next_id = self.counters_made;
            self.counters_made += account.limits.budgets.len() as u64;
            let state = self.state(&account.scope)?;
            state.drain(account, elapsed);
            state.counters.retain_mut(|counter| counter.advance(now));
            for budget in &account.limits.budgets {
                let found =
                    state.counters.iter().position(|counter| counter.calendar == budget.calendar);
                let position = found.unwrap_or_else(|| {
                    next_id += 1;
                    state.counters.push(Counter::new(&budget.calendar, now, next_id));
                    state.counters.len() - 1
                });
                let counter = &state.counters[position];
                if counter.spent().is_none() {
                    unread.windows.push((account.scope.clone(), counter.window));
                    unread.ids.push(counter.id);
                }
            }
        }
        Ok(unread)
    }

    /// `None` if only the store can decide.
    pub(super) fn admit(
        &mut self,
        ask: &Ask<'_>,
        at: Timestamp,
        trust: Trust,
    ) -> Result<Option<Admitted>, Refusal> {
        let states = ask
            .accounts
            .iter()
            .filter_map(|account| Some((account, self.states.get(&account.scope)?)));
        let states: Vec<(&Account, &State)> = states.collect();

        // The cap depends on what is spent, not on what is held: holds mostly come back, and an
        // answer must not be cut short because other calls happened to be in flight.
        let affordable = |(account, state): &(&Account, &State)| {
            let least =
                if account.scope.kind == ScopeKind::Agent { ask.agents_least_cap } else { 1 };
            Some((state.affordable_output(account, ask)? / ask.choices.max(1)).max(least))
        };
        let cap = states.iter().filter_map(affordable).min();
        let cap = cap.map(|affordable| ask.own_cap.unwrap_or(affordable.min(ask.default_cap)));

        let input = ask.input.tokens();
        let output =
            |cap: Option<u64>| cap.unwrap_or(0).saturating_mul(ask.choices).min(MAX_HELD_TOKENS);
        let worst = |output: u64| Spend {
            tokens: input.saturating_add(output),
            usd: ask.price.worst_cost(input, output),
        };
        let is_counted = matches!(ask.input, Input::Counted(_));
        let claim = Claim {
            at,
            held: if cap.is_some() { worst(output(cap)) } else { Spend::default() },
            uncounted: if is_counted {
                Spend::default()
            } else {
                worst(0) - Spend { tokens: 0, usd: ask.price.per_call }
            },
            tokens: input.saturating_add(output(ask.own_cap)),
        };
        let now = self.clock.elapsed();
        let verdict = check(&states, &claim, ask.input, trust, now);
        let (mut gauges, is_admitted) = (Gauges::default(), verdict == Ok(true));
        for account in ask.accounts {
            let Some(state) = self.states.get_mut(&account.scope) else { continue };
            if self.leasing.is_on && !account.limits.budgets.is_empty() {
                state.tenancy.last_ask = Some((now, claim.held));
            }
            if is_admitted {
                gauges.merge(state.take(account, &claim, now));
            }
        }
        Ok(verdict?.then_some(Admitted { claim, cap, gauges }))
    }
}

/// Whether every limit has room, or false if only the store can tell.
fn check(
    states: &[(&Account, &State)],
    claim: &Claim,
    input: Input,
    trust: Trust,
    now: Duration,
) -> Result<bool, Refusal> {
    let is_counted = matches!(input, Input::Counted(_));
    if !is_counted
        && !states.iter().all(|(account, state)| state.is_far_from_limits(account, claim))
    {
        return Err(Refusal::NeedsCount);
    }
    let budgeted = || states.iter().filter(|(account, _)| !account.limits.budgets.is_empty());
    // A refusal that no retry can cure comes before one that a retry can.
    for (account, state) in budgeted() {
        let is_fresh = state.tenancy.others.is_some_and(|(read, _)| now < read + BALANCE_LIFETIME);
        match state.check_unspent(account, claim) {
            Err(_) if trust == Trust::Leases && !is_fresh => return Ok(false),
            checked => checked?,
        }
    }
    for (account, state) in budgeted() {
        let (held, unheld) = (state.held + claim.held, state.check_unheld(account, claim));
        if trust == Trust::Leases
            && (unheld.is_err() || !state.tenancy.covers(&account.limits.budgets, held, claim.at))
        {
            return Ok(false);
        }
        unheld?;
    }
    let rates =
        |(account, state): &(&Account, &State)| state.check_rates(account, claim, input.tokens());
    states.iter().try_for_each(rates).map(|()| true)
}
