//! The limiter of a single process. One lock covers every scope, which makes admission atomic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::counter::Counter;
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
/// No call can use more, and without a bound, absurd caps could saturate the sums of holds.
const MAX_HELD_TOKENS: u64 = 1 << 40;

/// Keeps every counter in memory, and reads past spend from the ledger.
pub struct LocalLimiter {
    scopes: Arc<Mutex<Scopes>>,
    ledger: Arc<dyn SpendSource>,
}

struct Scopes {
    clock: Arc<dyn Clock>,
    states: HashMap<Scope, State>,
    /// How many of those are each caller's users.
    users: HashMap<String, usize>,
    counters_made: u64,
    last_sweep: Duration,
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
            users: HashMap::new(),
            counters_made: 0,
            last_sweep: Duration::ZERO,
        };
        Self { scopes: Arc::new(Mutex::new(scopes)), ledger }
    }

    /// Runs `decide` under the lock, once every counter of `accounts` is known and current.
    async fn with_counters<T>(
        &self,
        accounts: &[Account],
        decide: impl FnOnce(&mut Scopes, Timestamp) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        for _ in 0..MAX_READS {
            let unread = {
                let mut scopes = self.scopes.lock();
                // Read under the lock, so that admissions are in the order of their times.
                let now = scopes.clock.now();
                let unread = scopes.advance(accounts, now)?;
                if unread.ids.is_empty() {
                    return decide(&mut scopes, now);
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
        Err(Refusal::Unavailable("the ledger keeps changing".to_owned()))
    }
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
        let (claim, cap, gauges) =
            self.with_counters(ask.accounts, |scopes, now| scopes.admit(ask, now)).await?;
        let (scopes, accounts) = (Arc::clone(&self.scopes), ask.accounts.to_vec());
        let release = Release::new(move |settlement| {
            let mut scopes = scopes.lock();
            let now = scopes.clock.elapsed();
            for account in &accounts {
                if let Some(state) = scopes.states.get_mut(&account.scope) {
                    state.give_back(account, &claim, settlement, now);
                }
            }
        });
        Ok(Hold { at: claim.at, cap, gauges, release })
    }

    async fn standings(&self, accounts: &[Account]) -> Result<Vec<Standing>, Refusal> {
        let read = |scopes: &mut Scopes, _| {
            let states = accounts
                .iter()
                .filter_map(|account| Some((account, scopes.states.get(&account.scope)?)));
            Ok(states.flat_map(|(account, state)| state.standings(account)).collect())
        };
        self.with_counters(accounts, read).await
    }

    fn forget_spend(&self) {
        self.scopes.lock().states.values_mut().for_each(|state| state.counters.clear());
    }
}

impl Scopes {
    fn state(&mut self, scope: &Scope) -> Result<&mut State, Refusal> {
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

    fn admit(
        &mut self,
        ask: &Ask<'_>,
        at: Timestamp,
    ) -> Result<(Claim, Option<u64>, Gauges), Refusal> {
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
        if !is_counted
            && !states.iter().all(|(account, state)| state.is_far_from_limits(account, &claim))
        {
            return Err(Refusal::NeedsCount);
        }

        // A refusal that no retry can cure comes before one that a retry can.
        states.iter().try_for_each(|(account, state)| state.check_unspent(account, &claim))?;
        states.iter().try_for_each(|(account, state)| state.check_unheld(account, &claim))?;
        states.iter().try_for_each(|(account, state)| state.check_rates(account, &claim, input))?;

        let (mut gauges, now) = (Gauges::default(), self.clock.elapsed());
        for account in ask.accounts {
            gauges.merge(
                self.states
                    .get_mut(&account.scope)
                    .map(|s| s.take(account, &claim, now))
                    .unwrap_or_default(),
            );
        }
        Ok((claim, cap, gauges))
    }
}
