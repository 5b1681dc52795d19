//! The limiter in a process's memory. One lock covers every scope, which makes admission atomic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::admission::{Admitted, Trust, Verdict};
use super::counter::Counter;
use super::leasing::Leasing;
use super::parents::Parents;
use super::queue::{Queue, WaiterId};
use super::state::{Claim, State};
use super::waiting::{Decided, Queued, tell};
use super::{
    Ask, Clock, Gauges, Hold, Limiter, Refusal, Release, Settlement, Slot, SpendSource, Standing,
};
use crate::{Account, Scope, ScopeKind, Window};

/// End users come and go, so each caller's are capped. The policy bounds the other scopes.
const MAX_USERS: usize = 100_000;
/// A scope that has been idle this long is forgotten. Its spend is read again if it returns.
const IDLE_LIFETIME: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A read is repeated only if a window ends or a correction arrives while it is under way.
const MAX_READS: usize = 4;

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
    /// The calls that wait, under the scope that stops each. No queue is empty.
    pub(super) queues: HashMap<Scope, Queue>,
    pub(super) parents: Parents,
    pub(super) admissions: u64,
    pub(super) waiters_made: WaiterId,
    /// How many of the states are each caller's users.
    users: HashMap<String, usize>,
    counters_made: u64,
    last_sweep: Duration,
}

/// Tells whether the leases that a call was admitted on have been voided since.
pub struct Fence(Option<(Arc<Mutex<Scopes>>, u64)>);

impl Fence {
    /// If so, other processes may have been given its room, and the call must not be sent.
    pub fn is_closed(&self) -> bool {
        self.0.as_ref().is_some_and(|(scopes, epoch)| scopes.lock().lease_epoch() != *epoch)
    }
}

/// How a call goes on from one look at its limits.
enum Step {
    Run(Admitted),
    Wait(Queued),
}

/// The counters that must be read before a decision: their scopes and windows, and their ids.
#[derive(Default)]
pub(super) struct Unread {
    windows: Vec<(Scope, Window)>,
    ids: Vec<u64>,
}

impl Unread {
    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }
}

impl LocalLimiter {
    /// A limiter that starts with every rate full.
    pub fn new(ledger: Arc<dyn SpendSource>, clock: Arc<dyn Clock>) -> Self {
        let scopes = Scopes {
            clock,
            states: HashMap::new(),
            leasing: Leasing::default(),
            queues: HashMap::new(),
            parents: Parents::default(),
            admissions: 0,
            waiters_made: 0,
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
                if unread.is_empty() {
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
}

pub(super) fn hold(
    scopes: &Arc<Mutex<Scopes>>,
    accounts: Vec<Account>,
    admitted: Admitted,
) -> Hold {
    let Admitted { claim, size, gauges, delegating_request, epoch } = admitted;
    let at = claim.at;
    let fence = Fence(epoch.map(|epoch| (Arc::clone(scopes), epoch)));
    let scopes = Arc::clone(scopes);
    let release = Release::new(move |settlement| {
        let decided = {
            let mut scopes = scopes.lock();
            delegating_request.iter().for_each(|request| scopes.parents.remove(request));
            scopes.release(&accounts, &claim, settlement)
        };
        tell(&scopes, decided);
    });
    let cap = size.filter(|size| size.needs_cap).map(|size| size.per_choice);
    Hold { at, cap, output: size.map(|size| size.per_choice), fence, gauges, release }
}

pub(super) fn unsettled() -> Refusal {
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
        let mut patience = ask.patience;
        for _ in 0..MAX_READS {
            let look = move |scopes: &mut Scopes, now| scopes.look(ask, now, patience);
            let queued = match self.with_counters(ask.accounts, look).await? {
                Some(Step::Run(admitted)) => {
                    return Ok(hold(&self.scopes, ask.accounts.to_vec(), admitted));
                }
                Some(Step::Wait(queued)) => queued,
                None => match Box::pin(self.wait_for_renewal(ask.accounts, Some(ask))).await? {
                    Verdict::Admitted(hold) => return Ok(hold),
                    Verdict::Blocked(blocked) => {
                        self.scopes.lock().enqueue(ask, blocked, patience)?
                    }
                    Verdict::Undecided => continue,
                },
            };
            if let Some(hold) = Box::pin(queued.wait(&self.scopes, &mut patience)).await? {
                return Ok(hold);
            }
        }
        Err(unsettled())
    }

    async fn standings(&self, accounts: &[Account]) -> Result<Vec<Standing>, Refusal> {
        let has_budgets = accounts.iter().any(|account| !account.limits.budgets.is_empty());
        let read = |scopes: &mut Scopes, _| {
            let states = accounts
                .iter()
                .filter_map(|account| Some((account, scopes.states.get(&account.scope)?)));
            Ok(Some(states.flat_map(|(account, state)| state.standings(account)).collect()))
        };
        // A correction can clear the counters between a renewal and the reading of them.
        for _ in 0..MAX_READS {
            let is_leased = has_budgets && self.scopes.lock().leasing.is_on;
            let is_down = is_leased && self.wait_for_renewal(accounts, None).await.is_err();
            // During an outage, the last balances are better than none.
            if let Some(standings) = self.with_counters(accounts, read).await? {
                return Ok(standings);
            }
            if is_down {
                return Err(Refusal::Unavailable("the store is not answering".to_owned()));
            }
        }
        Err(unsettled())
    }

    fn forget_spend(&self) {
        let mut scopes = self.scopes.lock();
        for state in scopes.states.values_mut() {
            state.counters.clear();
            state.tenancy.until = Timestamp::MIN;
        }
        // While budgets are leased, the next renewal reads the waiting calls' balances anyway.
        if !scopes.leasing.is_on {
            scopes.dissolve_queues();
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
    pub(super) fn advance(
        &mut self,
        accounts: &[Account],
        now: Timestamp,
    ) -> Result<Unread, Refusal> {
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
    fn look(
        &mut self,
        ask: &Ask<'_>,
        now: Timestamp,
        patience: Duration,
    ) -> Result<Option<Step>, Refusal> {
        let trust = if self.leasing.is_on { Trust::Leases } else { Trust::Balances };
        if trust == Trust::Leases {
            self.notice_pause();
        } else {
            self.dissolve_stale_queues(ask.accounts, now);
        }
        Ok(match self.admit(ask, now, trust, None)? {
            Verdict::Admitted(admitted) => Some(Step::Run(admitted)),
            Verdict::Blocked(blocked) => Some(Step::Wait(self.enqueue(ask, blocked, patience)?)),
            Verdict::Undecided => None,
        })
    }

    /// Gives back a hold, and returns the waiting calls that this decides.
    fn release(
        &mut self,
        accounts: &[Account],
        claim: &Claim,
        settlement: Option<Settlement>,
    ) -> Vec<Decided> {
        let now = self.clock.elapsed();
        for account in accounts {
            let Some(state) = self.states.get_mut(&account.scope) else { continue };
            state.give_back(account, claim, settlement, now);
            if !self.leasing.is_on {
                continue;
            }
            // The store takes every record out of a lease, also that of a call that met no budget.
            settlement.inspect(|settled| state.tenancy.settle(*settled));
            state.tenancy.yield_if_recalled(now);
            let has_budget = !account.limits.budgets.is_empty();
            if (has_budget || state.tenancy.is_stored) && state.tenancy.is_low(state.held) {
                self.leasing.make_due(&account.scope, has_budget);
            }
        }
        let mut decided = Vec::new();
        // A call that cost a budget nothing is no progress for those that wait for it.
        let freed = accounts.iter().filter(|account| account.limits.counts(claim.held));
        for account in freed.clone() {
            if let Some(queue) = self.queues.get_mut(&account.scope) {
                queue.note_release(claim, now);
            }
        }
        for account in freed {
            if self.queues.contains_key(&account.scope) {
                self.serve_soon(&account.scope, &mut decided);
            }
        }
        decided
    }
}
