//! The state of every scope. One lock covers all of it, which makes admission atomic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use usher_policies::{Account, Scope, ScopeKind, Window};

use crate::counter::Counter;
use crate::hold::LeaseEpoch;
use crate::parents::Parents;
use crate::queue::{Queue, WaiterId};
use crate::renewal_queue::Leasing;
use crate::state::ScopeState;
use crate::{Clock, Refusal};

/// End users come and go, so each caller's are capped. The policy bounds the other scopes.
const MAX_USERS: usize = 100_000;
/// A scope that has been idle this long is forgotten. Its spend is read again if it returns.
const IDLE_LIFETIME: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A longer pause voids the leases. It is well under the time without a heartbeat after which a
/// process is declared dead.
const LONGEST_PAUSE: Duration = Duration::from_secs(7);

pub(crate) struct Scopes {
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) states: HashMap<Scope, ScopeState>,
    pub(crate) leasing: Leasing,
    /// The waiting calls, by the scope that blocks them. No queue is empty.
    pub(crate) queues: HashMap<Scope, Queue>,
    pub(crate) parents: Parents,
    pub(crate) admissions: u64,
    pub(crate) last_waiter_id: WaiterId,
    /// The number of end users' states, by caller.
    users: HashMap<String, usize>,
    last_counter_id: u64,
    last_sweep: Duration,
}

/// The counters that must be read before a decision: their scopes and windows, and their ids.
#[derive(Default)]
pub(crate) struct Unread {
    pub(crate) windows: Vec<(Scope, Window)>,
    pub(crate) ids: Vec<u64>,
}

impl Unread {
    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }
}

impl Scopes {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        Self {
            clock,
            states: HashMap::new(),
            leasing: Leasing::default(),
            queues: HashMap::new(),
            parents: Parents::default(),
            admissions: 0,
            last_waiter_id: 0,
            users: HashMap::new(),
            last_counter_id: 0,
            last_sweep: Duration::ZERO,
        }
    }

    pub(crate) fn state(&mut self, scope: &Scope) -> Result<&mut ScopeState, Refusal> {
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
        Ok(self.states.entry(scope.clone()).or_insert_with(|| ScopeState::idle_since(busy_until)))
    }

    pub(crate) fn sweep(&mut self) {
        let now = self.clock.elapsed();
        if now >= self.last_sweep + SWEEP_INTERVAL {
            self.last_sweep = now;
            // The policy's own scopes keep their spend, so that they can ride out a store outage.
            self.states.retain(|scope, state| {
                let is_kept = scope.kind != ScopeKind::User && !state.counters.is_empty();
                let is_kept = is_kept
                    || state.references > 0
                    || state.lease.is_stored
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
    pub(crate) fn advance(
        &mut self,
        accounts: &[Account],
        now: Timestamp,
    ) -> Result<Unread, Refusal> {
        let elapsed = self.clock.elapsed();
        let mut unread = Unread::default();
        for account in accounts {
            let mut next_id = self.last_counter_id;
            self.last_counter_id += account.limits.budgets.len() as u64;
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

    /// Voids the leases if this process has been paused since the last check.
    pub(crate) fn detect_pause(&mut self) {
        let elapsed = self.clock.elapsed();
        let now = self.clock.now();
        // Only the wall clock moves while a whole machine is suspended.
        let is_long_ago = |(elapsed_then, then): (Duration, Timestamp)| {
            elapsed.saturating_sub(elapsed_then) > LONGEST_PAUSE
                || now.as_second() - then.as_second() > LONGEST_PAUSE.as_secs() as i64
        };
        if self.leasing.awake_at.replace((elapsed, now)).is_some_and(is_long_ago) {
            self.void_leases();
        }
    }

    /// The epoch, after any pause has been noticed.
    pub(crate) fn lease_epoch(&mut self) -> u64 {
        self.detect_pause();
        self.leasing.epoch
    }

    pub(crate) fn void_leases(&mut self) {
        if self.leasing.is_on {
            self.leasing.epoch += 1;
            self.states.values_mut().for_each(|state| state.lease.until = Timestamp::MIN);
        }
    }
}

impl LeaseEpoch for Mutex<Scopes> {
    fn current(&self) -> u64 {
        self.lock().lease_epoch()
    }
}
