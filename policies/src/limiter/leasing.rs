//! Admission while other processes spend the same budgets.
//!
//! A call that its leases cover is admitted at once. Any other waits for a renewal, which decides on
//! all waiting calls inside the store's own transaction. One task makes the renewals, so they are in
//! order and none is cancelled halfway.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::counter::Counter;
use super::lease::{Balance, Lease, Lessor, Proposal};
use super::local::{Admitted, LocalLimiter, Scopes, Trust};
use super::{Ask, Hold, LedgerPosition, Refusal};
use crate::{Account, Budget, Scope, Window};

const MAX_WAITING: usize = 10_000;
const DUE_AT_ONCE: usize = 500;
const RENEWAL_WAIT: Duration = Duration::from_secs(5);
const SETTLEMENT_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How often a call is tried again while other processes are giving their slices back.
const RECALL_TRIES: u32 = 10;

#[derive(Default)]
pub(super) struct Leasing {
    pub(super) is_on: bool,
    is_failing: bool,
    waiting: Vec<Waiter>,
    /// The scopes to renew, and whether each may have a slice.
    due: HashMap<Scope, bool>,
    pub(super) wake: Arc<Notify>,
}

struct Waiter {
    accounts: Vec<Account>,
    /// Without its accounts. A waiter that has none only wants balances.
    ask: Option<Ask<'static>>,
    reply: oneshot::Sender<Result<Option<Hold>, Refusal>>,
}

/// One trip to the store.
struct Renewal {
    at: Timestamp,
    waiters: Vec<Waiter>,
    due: HashMap<Scope, bool>,
    budgets: HashMap<Scope, Vec<Budget>>,
    windows: Vec<(Scope, Window)>,
    verdicts: Vec<Result<Option<Admitted>, Refusal>>,
    proposals: Vec<Proposal>,
}

fn unavailable() -> Refusal {
    Refusal::Unavailable(
        "the store is not answering, and this replica has no slice to spend".into(),
    )
}

impl Leasing {
    pub(super) fn make_due(&mut self, scope: &Scope, may_have_slice: bool) {
        *self.due.entry(scope.clone()).or_insert(may_have_slice) &= may_have_slice;
        self.wake.notify_one();
    }
}

impl LocalLimiter {
    /// From now on, budgets are leased. It returns once the store knows of the calls in flight. It
    /// may be called again, if the store has lost this process's leases.
    pub async fn start_leasing(&self) -> Result<(), Refusal> {
        {
            let Scopes { states, leasing, .. } = &mut *self.scopes.lock();
            leasing.is_on = true;
            for (scope, state) in states.iter_mut().filter(|(_, state)| state.has_budgets()) {
                state.tenancy.until = Timestamp::MIN;
                leasing.make_due(scope, false);
            }
        }
        loop {
            self.wait_for_renewal(&[], None).await?;
            if !self.scopes.lock().leasing.due.values().any(|may_have_slice| !may_have_slice) {
                return Ok(());
            }
        }
    }

    /// From now on, this process has the budgets to itself.
    pub fn stop_leasing(&self) {
        let Scopes { states, leasing, .. } = &mut *self.scopes.lock();
        leasing.is_on = false;
        leasing.due.clear();
        for state in states.values_mut() {
            state.counters.clear();
            state.tenancy = Default::default();
        }
    }

    /// Gives back the slices of these scopes.
    pub fn give_up_slices(&self, scopes: &[Scope]) {
        let leasing = &mut self.scopes.lock().leasing;
        scopes.iter().for_each(|scope| leasing.make_due(scope, false));
    }

    /// Near a limit, waits until other processes can see what has been settled here.
    pub async fn share_settlements(&self, accounts: &[Account]) {
        let is_near = {
            let Scopes { states, leasing, .. } = &*self.scopes.lock();
            let is_near = |account: &Account| {
                let state =
                    states.get(&account.scope).filter(|_| !account.limits.budgets.is_empty());
                state.is_some_and(|state| !state.tenancy.has_slice())
            };
            leasing.is_on && !leasing.is_failing && accounts.iter().any(is_near)
        };
        if is_near {
            drop(timeout(SETTLEMENT_WAIT, self.wait_for_renewal(&[], None)).await);
        }
    }

    pub(super) async fn admit_by_lease(&self, ask: &Ask<'_>) -> Result<Option<Hold>, Refusal> {
        let mut tries = 0;
        loop {
            let verdict = self.wait_for_renewal(ask.accounts, Some(ask)).await;
            let is_recalling = |scope| {
                let scopes = self.scopes.lock();
                scopes.states.get(scope).is_some_and(|state| state.tenancy.others_have_slices())
            };
            match &verdict {
                Err(Refusal::Held(short)) if tries < RECALL_TRIES && is_recalling(&short.scope) => {
                }
                _ => return verdict,
            }
            tries += 1;
            sleep(RETRY_PAUSE).await;
        }
    }

    /// `None` if there was no `ask`, or leasing has stopped.
    pub(super) async fn wait_for_renewal(
        &self,
        accounts: &[Account],
        ask: Option<&Ask<'_>>,
    ) -> Result<Option<Hold>, Refusal> {
        let (reply, verdict) = oneshot::channel();
        {
            let leasing = &mut self.scopes.lock().leasing;
            if leasing.waiting.len() >= MAX_WAITING {
                return Err(unavailable());
            }
            let ask = ask.map(|ask| ask.for_accounts(&[]));
            leasing.waiting.push(Waiter { accounts: accounts.to_vec(), ask, reply });
            leasing.wake.notify_one();
        }
        timeout(RENEWAL_WAIT, verdict).await.ok().and_then(Result::ok).ok_or_else(unavailable)?
    }

    /// Makes the renewals. It never returns.
    pub async fn keep_leasing(&self, lessor: &dyn Lessor) {
        let wake = Arc::clone(&self.scopes.lock().leasing.wake);
        let mut idle_checks = tokio::time::interval(IDLE_CHECK_INTERVAL);
        loop {
            tokio::select! {
                () = wake.notified() => {}
                _ = idle_checks.tick() => self.scopes.lock().tidy_leases(lessor.stored()),
            }
            let Some(renewal) = self.scopes.lock().plan_renewal() else { continue };
            if !self.renew(lessor, renewal).await {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Returns whether the store took it.
    async fn renew(&self, lessor: &dyn Lessor, renewal: Renewal) -> bool {
        let (windows, shared) = (renewal.windows.clone(), Arc::new(Mutex::new(Some(renewal))));
        let (scopes, deciding) = (Arc::clone(&self.scopes), Arc::clone(&shared));
        let decide = move |balances, position| {
            let mut renewal = deciding.lock();
            let decide = |renewal| scopes.lock().decide(renewal, balances, position);
            renewal.as_mut().map(decide).unwrap_or_default()
        };
        let is_stored = lessor.lease(windows, Box::new(decide)).await.is_ok();
        let Some(renewal) = shared.lock().take() else { return is_stored };
        {
            let Scopes { states, leasing, .. } = &mut *self.scopes.lock();
            leasing.is_failing = !is_stored;
            if !is_stored {
                renewal.due.iter().for_each(|(scope, slice)| leasing.make_due(scope, *slice));
            }
            for proposal in renewal.proposals.into_iter().filter(|_| is_stored && leasing.is_on) {
                if let Some(state) = states.get_mut(&proposal.lease.scope) {
                    state.tenancy.grant(proposal);
                }
            }
        }
        let mut verdicts = renewal.verdicts.into_iter();
        for Waiter { accounts, reply, .. } in renewal.waiters {
            // A hold that goes to nobody is given back as it is dropped.
            let verdict = verdicts.next().unwrap_or(Ok(None));
            let verdict = verdict.map(|admitted| admitted.map(|one| self.hold(accounts, one)));
            drop(reply.send(if is_stored { verdict } else { Err(unavailable()) }));
        }
        is_stored
    }
}

impl Scopes {
    /// Forgets the settlements that the store has, and ends idle slices.
    fn tidy_leases(&mut self, stored: LedgerPosition) {
        let (now, elapsed) = (self.clock.now(), self.clock.elapsed());
        for (scope, state) in &mut self.states {
            let tenancy = &mut state.tenancy;
            tenancy.fold(stored);
            if tenancy.is_stored && (tenancy.is_idle(elapsed) || now >= tenancy.until) {
                self.leasing.make_due(scope, true);
            }
        }
    }

    fn plan_renewal(&mut self) -> Option<Renewal> {
        let mut waiters = std::mem::take(&mut self.leasing.waiting);
        waiters.retain(|waiter| !waiter.reply.is_closed());
        let mut room = 0..DUE_AT_ONCE;
        let mut due: HashMap<_, _> =
            self.leasing.due.extract_if(|_, _| room.next().is_some()).collect();
        if !self.leasing.due.is_empty() {
            self.leasing.wake.notify_one();
        }
        if waiters.is_empty() && due.is_empty() {
            return None;
        }
        let known =
            |scope: &Scope| Some((scope.clone(), self.states.get(scope)?.tenancy.budgets.clone()));
        let mut budgets: HashMap<_, _> = due.keys().filter_map(known).collect();
        let (at, mut windows, mut seen) = (self.clock.now(), Vec::new(), HashSet::new());
        let mut read = |scope: &Scope, budgets: &[Budget]| {
            for budget in budgets {
                let window = budget.calendar.window(at);
                if seen.insert((scope.clone(), window.start, window.end)) {
                    windows.push((scope.clone(), window));
                }
            }
        };
        budgets.iter().for_each(|(scope, budgets)| read(scope, budgets));
        for waiter in &waiters {
            for Account { scope, limits, .. } in &waiter.accounts {
                read(scope, &limits.budgets);
                if waiter.ask.is_some() && !limits.budgets.is_empty() {
                    budgets.insert(scope.clone(), limits.budgets.clone());
                    due.entry(scope.clone()).or_insert(true);
                }
            }
        }
        Some(Renewal {
            at,
            waiters,
            due,
            budgets,
            windows,
            verdicts: Vec::new(),
            proposals: Vec::new(),
        })
    }

    fn decide(
        &mut self,
        renewal: &mut Renewal,
        balances: Vec<Balance>,
        position: LedgerPosition,
    ) -> Vec<Lease> {
        if !self.leasing.is_on {
            return Vec::new();
        }
        let (at, elapsed) = (renewal.at, self.clock.elapsed());
        let read = renewal.windows.iter().zip(balances);
        let read: HashMap<_, _> = read
            .map(|((scope, window), balance)| ((scope, window.start, window.end), balance))
            .collect();
        let asked = renewal.waiters.iter().flat_map(|waiter| &waiter.accounts);
        let asked = asked.map(|account| (&account.scope, &account.limits.budgets));
        for (scope, budgets) in renewal.budgets.iter().chain(asked) {
            let Ok(state) = self.state(scope) else { continue };
            state.tenancy.fold(position);
            for Budget { calendar, .. } in budgets {
                let window = calendar.window(at);
                let Some(balance) = read.get(&(scope, window.start, window.end)) else { continue };
                let mut counter = Counter::new(calendar, at, 0);
                counter.finish_reading(balance.spent + state.tenancy.unfolded(), position);
                state.counters.retain(|known| known.calendar != *calendar);
                state.counters.push(counter);
                state.tenancy.others = Some((elapsed, *balance));
            }
        }

        for Waiter { accounts, ask, .. } in &renewal.waiters {
            let admit = |ask: Ask<'_>| {
                accounts.iter().try_for_each(|account| self.state(&account.scope).map(drop))?;
                self.admit(&ask.for_accounts(accounts), at, Trust::Balances)
            };
            renewal.verdicts.push(ask.map_or(Ok(None), admit));
        }

        let mut leases = Vec::new();
        for (scope, may_have_slice) in &renewal.due {
            let budgets = renewal.budgets.get(scope).map(Vec::as_slice).unwrap_or_default();
            let Ok(state) = self.state(scope) else { continue };
            let wants_slice = *may_have_slice && !state.tenancy.is_idle(elapsed);
            let proposal = state.propose_lease(scope, budgets, wants_slice);
            // A flood of refusals must not become a flood of writes.
            state.tenancy.is_stored |= proposal.lease.amount != Default::default();
            if state.tenancy.is_stored || proposal.lease.recalls_others || !may_have_slice {
                leases.push(proposal.lease.clone());
            }
            renewal.proposals.push(proposal);
        }
        leases
    }
}
