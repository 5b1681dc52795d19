//! Admission while other processes spend the same budgets.
//!
//! A call that its leases cover is admitted at once. Any other waits for a renewal, which decides on
//! all waiting calls inside the store's own transaction. One task makes the renewals, so they are in
//! order and none is cancelled halfway. Calls that are queued for other calls' holds are decided in
//! renewals too, which are then made a few times a second, however many calls there are.
//!
//! A process that is paused for long enough to be declared dead may have lost its leases. So when
//! it resumes, it voids them before it admits anything, and asks the store again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use usher_policies::{Account, Budget, Scope, Window};

use crate::admission::Basis;
use crate::counter::Counter;
use crate::lease::{LeaseIntent, Proposal};
use crate::queue::{Queue, WaiterId};
use crate::renewal_queue::RenewalWaiter;
use crate::scopes::Scopes;
use crate::verdict::{Admitted, Verdict};
use crate::waiting::{Decided, new_hold};
use crate::{Ask, Balance, Lease, LeaseStore, LedgerPosition, LocalLimiter, Refusal};

const MAX_SCOPES_PER_RENEWAL: usize = 500;
const SETTLEMENT_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How often the store is asked whether other processes have freed room for queued calls.
const QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A queue that has not moved for this long asks other processes for the room that they free.
const STARVATION: Duration = Duration::from_secs(1);
const WAKE_INTERVAL: Duration = Duration::from_secs(1);

/// One round trip to the store.
struct Renewal {
    at: Timestamp,
    epoch: u64,
    waiters: Vec<RenewalWaiter>,
    /// The queued calls whose balances it reads, and those of them that it has decided.
    queued: HashSet<WaiterId>,
    dequeued: Vec<Decided>,
    due: HashMap<Scope, bool>,
    budgets: HashMap<Scope, Vec<Budget>>,
    windows: Vec<(Scope, Window)>,
    verdicts: Vec<Result<Verdict<Admitted>, Refusal>>,
    proposals: Vec<Proposal>,
}

impl LocalLimiter {
    /// From now on, budgets are leased. It returns once the store knows of the calls in flight. It
    /// may be called again, if the store has lost this process's leases.
    pub async fn start_leasing(&self) -> Result<(), Refusal> {
        {
            let Scopes { states, leasing, .. } = &mut *self.scopes.lock();
            leasing.is_on = true;
            for (scope, state) in states.iter_mut().filter(|(_, state)| state.has_budgets()) {
                state.lease.until = Timestamp::MIN;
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

    /// Stops leasing, because no other process shares the budgets.
    pub fn stop_leasing(&self) {
        let mut scopes = self.scopes.lock();
        scopes.leasing.is_on = false;
        scopes.leasing.due.clear();
        scopes.clear_queues();
        for state in scopes.states.values_mut() {
            state.counters.clear();
            state.lease = Default::default();
        }
    }

    /// Admits nothing more on the present leases, since they may have been taken from this process.
    pub fn void_leases(&self) {
        self.scopes.lock().void_leases();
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
                state.is_some_and(|state| !state.lease.has_slice())
            };
            leasing.is_on && !leasing.is_failing && accounts.iter().any(is_near)
        };
        if is_near {
            drop(timeout(SETTLEMENT_WAIT, self.wait_for_renewal(&[], None)).await);
        }
    }

    /// Makes the renewals. It never returns.
    pub async fn keep_leasing(&self, store: &dyn LeaseStore) {
        tokio::join!(self.keep_renewing(store), self.watch_for_pauses());
    }

    /// Checks the clock every second, so that an idle process is not mistaken for a paused one.
    async fn watch_for_pauses(&self) {
        loop {
            self.scopes.lock().detect_pause();
            sleep(WAKE_INTERVAL).await;
        }
    }

    async fn keep_renewing(&self, store: &dyn LeaseStore) {
        let wake = Arc::clone(&self.scopes.lock().leasing.wake);
        let mut idle_checks = interval(IDLE_CHECK_INTERVAL);
        let mut queue_polls = interval(QUEUE_POLL_INTERVAL);
        queue_polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_queues = self.scopes.lock().has_leased_queues();
            tokio::select! {
                () = wake.notified() => {}
                _ = idle_checks.tick() => self.scopes.lock().prune_leases(store.stored()),
                _ = queue_polls.tick(), if has_queues => self.scopes.lock().poll_queues(),
            }
            let Some(renewal) = self.scopes.lock().plan_renewal() else { continue };
            if !self.renew(store, renewal).await {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Returns whether the store accepted the renewal.
    async fn renew(&self, store: &dyn LeaseStore, renewal: Renewal) -> bool {
        let windows = renewal.windows.clone();
        let shared = Arc::new(Mutex::new(Some(renewal)));
        let scopes = Arc::clone(&self.scopes);
        let deciding = Arc::clone(&shared);
        let decide = move |balances, position| {
            let mut renewal = deciding.lock();
            let decide = |renewal| scopes.lock().decide(renewal, balances, position);
            renewal.as_mut().map(decide).unwrap_or_default()
        };
        let is_stored = store.lease(windows, Box::new(decide)).await.is_ok();
        let Some(renewal) = shared.lock().take() else { return is_stored };
        let is_granted = {
            let scopes = &mut *self.scopes.lock();
            // What the store granted before a pause may have been taken during it.
            let is_granted = is_stored && scopes.lease_epoch() == renewal.epoch;
            let Scopes { states, leasing, .. } = scopes;
            leasing.is_failing = !is_stored;
            if !is_granted {
                renewal.due.iter().for_each(|(scope, slice)| leasing.make_due(scope, *slice));
            }
            for proposal in renewal.proposals.into_iter().filter(|_| is_granted && leasing.is_on) {
                if let Some(state) = states.get_mut(&proposal.lease.scope) {
                    state.lease.grant(proposal);
                }
            }
            is_granted
        };
        let dequeued = renewal.dequeued.into_iter();
        let dequeued =
            dequeued.map(|Decided { waiter, verdict }| (waiter.accounts, waiter.reply, verdict));
        let mut verdicts = renewal.verdicts.into_iter();
        let asked = renewal.waiters.into_iter().map(|RenewalWaiter { accounts, reply, .. }| {
            (accounts, reply, verdicts.next().unwrap_or(Ok(Verdict::Undecided)))
        });
        for (accounts, reply, verdict) in dequeued.chain(asked) {
            // If the receiver is gone, dropping the hold releases it.
            let verdict =
                verdict.map(|verdict| verdict.map(|one| new_hold(&self.scopes, accounts, one)));
            drop(reply.send(match (is_stored, is_granted) {
                (false, _) => Err(Refusal::store_down()),
                (true, false) => Ok(Verdict::Undecided),
                (true, true) => verdict,
            }));
        }
        is_stored
    }
}

impl Scopes {
    fn has_leased_queues(&self) -> bool {
        self.leasing.is_on && !self.queues.is_empty()
    }

    fn poll_queues(&mut self) {
        if self.leasing.is_on {
            self.queues.keys().for_each(|scope| self.leasing.make_due(scope, true));
        }
    }

    fn intent(&self, scope: &Scope, may_have_slice: bool, now: Duration) -> LeaseIntent {
        let is_idle = self.states.get(scope).is_none_or(|state| state.lease.is_idle(now));
        match self.queues.get(scope) {
            Some(queue) if now >= queue.last_served + STARVATION => LeaseIntent::Starving,
            Some(_) => LeaseIntent::Waiting,
            None if may_have_slice && !is_idle => LeaseIntent::Slice,
            None => LeaseIntent::Nothing,
        }
    }

    /// Forgets the settlements that the store has, and ends idle slices.
    fn prune_leases(&mut self, stored: LedgerPosition) {
        let now = self.clock.now();
        let elapsed = self.clock.elapsed();
        for (scope, state) in &mut self.states {
            let lease = &mut state.lease;
            lease.fold(stored);
            if lease.is_stored && (lease.is_idle(elapsed) || now >= lease.until) {
                self.leasing.make_due(scope, true);
            }
        }
    }

    fn plan_renewal(&mut self) -> Option<Renewal> {
        let mut waiters = std::mem::take(&mut self.leasing.waiting);
        waiters.retain(|waiter| !waiter.reply.is_closed());
        let mut room = 0..MAX_SCOPES_PER_RENEWAL;
        let mut due: HashMap<_, _> =
            self.leasing.due.extract_if(|_, _| room.next().is_some()).collect();
        if !self.leasing.due.is_empty() {
            self.leasing.wake.notify_one();
        }
        if waiters.is_empty() && due.is_empty() {
            return None;
        }
        let epoch = self.lease_epoch();
        let known =
            |scope: &Scope| Some((scope.clone(), self.states.get(scope)?.lease.budgets.clone()));
        let mut budgets: HashMap<_, _> = due.keys().filter_map(known).collect();
        let at = self.clock.now();
        let mut windows = Vec::new();
        let mut seen = HashSet::new();
        let mut read = |scope: &Scope, budgets: &[Budget]| {
            for budget in budgets {
                let window = budget.calendar.window(at);
                if seen.insert((scope.clone(), window.start, window.end)) {
                    windows.push((scope.clone(), window));
                }
            }
        };
        budgets.iter().for_each(|(scope, budgets)| read(scope, budgets));
        let queues = due.keys().filter_map(|scope| self.queues.get(scope));
        let queued: Vec<_> = queues.flat_map(Queue::waiters).collect();
        let asked = waiters.iter().map(|waiter| (&waiter.accounts, waiter.ask.is_some()));
        for (accounts, is_call) in asked.chain(queued.iter().map(|one| (&one.accounts, true))) {
            for Account { scope, limits, .. } in accounts {
                read(scope, &limits.budgets);
                if is_call && !limits.budgets.is_empty() {
                    budgets.insert(scope.clone(), limits.budgets.clone());
                    due.entry(scope.clone()).or_insert(true);
                }
            }
        }
        Some(Renewal {
            at,
            epoch,
            waiters,
            queued: queued.iter().map(|waiter| waiter.id).collect(),
            dequeued: Vec::new(),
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
        let at = renewal.at;
        let elapsed = self.clock.elapsed();
        let read = renewal.windows.iter().zip(balances);
        let read: HashMap<_, _> = read
            .map(|((scope, window), balance)| ((scope, window.start, window.end), balance))
            .collect();
        let asked = renewal.waiters.iter().flat_map(|waiter| &waiter.accounts);
        let asked = asked.map(|account| (&account.scope, &account.limits.budgets));
        for (scope, budgets) in renewal.budgets.iter().chain(asked) {
            let Ok(state) = self.state(scope) else { continue };
            state.lease.fold(position);
            let mut last_balance = None;
            for Budget { calendar, .. } in budgets {
                let window = calendar.window(at);
                let Some(balance) = read.get(&(scope, window.start, window.end)) else { continue };
                let mut counter = Counter::new(calendar, at, 0);
                counter.finish_reading(balance.spent + state.lease.unfolded(), position);
                state.counters.retain(|known| known.calendar != *calendar);
                state.counters.push(counter);
                last_balance = Some(*balance);
            }
            let has_moved = last_balance.is_some_and(|one| state.lease.note_balance(one, elapsed));
            if let Some(queue) = self.queues.get_mut(scope).filter(|_| has_moved) {
                queue.last_release = elapsed;
            }
        }

        for scope in renewal.due.keys() {
            self.serve(scope, at, |id| renewal.queued.contains(&id), &mut renewal.dequeued);
        }

        for RenewalWaiter { accounts, ask, .. } in &renewal.waiters {
            let admit = |ask: &Ask<'_>| {
                accounts.iter().try_for_each(|account| self.state(&account.scope).map(drop))?;
                self.admit(&ask.for_accounts(accounts), at, Basis::Balances, None)
            };
            renewal.verdicts.push(ask.as_ref().map_or(Ok(Verdict::Undecided), admit));
        }

        let mut leases = Vec::new();
        for (scope, may_have_slice) in &renewal.due {
            let budgets = renewal.budgets.get(scope).map(Vec::as_slice).unwrap_or_default();
            let intent = self.intent(scope, *may_have_slice, elapsed);
            let Ok(state) = self.state(scope) else { continue };
            let proposal = state.propose_lease(scope, budgets, intent);
            // A flood of refusals must not become a flood of writes.
            state.lease.is_stored |= proposal.lease.amount != Default::default();
            if state.lease.is_stored || proposal.lease.recalls_others || !may_have_slice {
                leases.push(proposal.lease.clone());
            }
            renewal.proposals.push(proposal);
        }
        leases
    }
}
