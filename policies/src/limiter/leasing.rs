//! Admission while other processes spend the same budgets.
//!
//! A call that its leases cover is admitted at once. Any other waits for a renewal, which decides on
//! all waiting calls inside the store's own transaction. One task makes the renewals, so they are in
//! order and none is cancelled halfway. Calls that are queued for other calls' holds are decided in
//! renewals too, which are then made a few times a second, however many calls there are.
//!
//! A process that stands still for long enough to be declared dead may have had its leases taken.
//! So it voids them as it wakes, before it admits anything, and asks the store again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::admission::{Admitted, Trust, Verdict};
use super::counter::Counter;
use super::lease::{Appetite, Balance, Lease, Lessor, Proposal};
use super::local::{LocalLimiter, Scopes, hold};
use super::queue::{Queue, Reply, WaiterId};
use super::waiting::Decided;
use super::{Ask, Hold, LedgerPosition, Refusal};
use crate::{Account, Budget, Scope, Window};

const MAX_WAITING: usize = 10_000;
const DUE_AT_ONCE: usize = 500;
const RENEWAL_WAIT: Duration = Duration::from_secs(5);
const SETTLEMENT_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How often the store is asked whether other processes have freed room for queued calls.
const QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A queue that has not moved for this long asks other processes for the room that they free.
const STARVATION: Duration = Duration::from_secs(1);
const WAKE_INTERVAL: Duration = Duration::from_secs(1);
/// A longer pause voids the leases. It is well under the silence after which a process is dead.
const LONGEST_PAUSE: Duration = Duration::from_secs(7);

#[derive(Default)]
pub(super) struct Leasing {
    pub(super) is_on: bool,
    is_failing: bool,
    /// Counts the times that the leases were voided.
    pub(super) epoch: u64,
    /// When this process was last seen running, by both clocks.
    awake_at: Option<(Duration, Timestamp)>,
    waiting: Vec<Waiter>,
    /// The scopes to renew, and whether each may have a slice.
    due: HashMap<Scope, bool>,
    pub(super) wake: Arc<Notify>,
}

struct Waiter {
    accounts: Vec<Account>,
    /// Without its accounts. A waiter that has none only wants balances.
    ask: Option<Ask<'static>>,
    reply: Reply,
}

/// One trip to the store.
struct Renewal {
    at: Timestamp,
    epoch: u64,
    waiters: Vec<Waiter>,
    /// The queued calls whose balances it reads, and those of them that it has decided.
    queued: HashSet<WaiterId>,
    dequeued: Vec<Decided>,
    due: HashMap<Scope, bool>,
    budgets: HashMap<Scope, Vec<Budget>>,
    windows: Vec<(Scope, Window)>,
    verdicts: Vec<Result<Verdict<Admitted>, Refusal>>,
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
        let mut scopes = self.scopes.lock();
        scopes.leasing.is_on = false;
        scopes.leasing.due.clear();
        scopes.dissolve_queues();
        for state in scopes.states.values_mut() {
            state.counters.clear();
            state.tenancy = Default::default();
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
                state.is_some_and(|state| !state.tenancy.has_slice())
            };
            leasing.is_on && !leasing.is_failing && accounts.iter().any(is_near)
        };
        if is_near {
            drop(timeout(SETTLEMENT_WAIT, self.wait_for_renewal(&[], None)).await);
        }
    }

    /// Undecided if there was no `ask`, or leasing has stopped.
    pub(super) async fn wait_for_renewal(
        &self,
        accounts: &[Account],
        ask: Option<&Ask<'_>>,
    ) -> Result<Verdict<Hold>, Refusal> {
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
        tokio::join!(self.keep_renewing(lessor), self.keep_awake());
    }

    /// Tells a process that is idle from one that has stood still.
    async fn keep_awake(&self) {
        loop {
            self.scopes.lock().notice_pause();
            sleep(WAKE_INTERVAL).await;
        }
    }

    async fn keep_renewing(&self, lessor: &dyn Lessor) {
        let wake = Arc::clone(&self.scopes.lock().leasing.wake);
        let mut idle_checks = interval(IDLE_CHECK_INTERVAL);
        let mut queue_polls = interval(QUEUE_POLL_INTERVAL);
        queue_polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_queues = self.scopes.lock().has_leased_queues();
            tokio::select! {
                () = wake.notified() => {}
                _ = idle_checks.tick() => self.scopes.lock().tidy_leases(lessor.stored()),
                _ = queue_polls.tick(), if has_queues => self.scopes.lock().poll_queues(),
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
                    state.tenancy.grant(proposal);
                }
            }
            is_granted
        };
        let dequeued = renewal.dequeued.into_iter();
        let dequeued =
            dequeued.map(|Decided { waiter, verdict }| (waiter.accounts, waiter.reply, verdict));
        let mut verdicts = renewal.verdicts.into_iter();
        let asked = renewal.waiters.into_iter().map(|Waiter { accounts, reply, .. }| {
            (accounts, reply, verdicts.next().unwrap_or(Ok(Verdict::Undecided)))
        });
        for (accounts, reply, verdict) in dequeued.chain(asked) {
            // A hold that goes to nobody is given back as it is dropped.
            let verdict =
                verdict.map(|verdict| verdict.map(|one| hold(&self.scopes, accounts, one)));
            drop(reply.send(match (is_stored, is_granted) {
                (false, _) => Err(unavailable()),
                (true, false) => Ok(Verdict::Undecided),
                (true, true) => verdict,
            }));
        }
        is_stored
    }
}

impl Scopes {
    /// Voids the leases if this process has stood still since it last looked.
    pub(super) fn notice_pause(&mut self) {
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
    pub(super) fn lease_epoch(&mut self) -> u64 {
        self.notice_pause();
        self.leasing.epoch
    }

    fn void_leases(&mut self) {
        if self.leasing.is_on {
            self.leasing.epoch += 1;
            self.states.values_mut().for_each(|state| state.tenancy.until = Timestamp::MIN);
        }
    }

    fn has_leased_queues(&self) -> bool {
        self.leasing.is_on && !self.queues.is_empty()
    }

    fn poll_queues(&mut self) {
        if self.leasing.is_on {
            self.queues.keys().for_each(|scope| self.leasing.make_due(scope, true));
        }
    }

    fn appetite(&self, scope: &Scope, may_have_slice: bool, now: Duration) -> Appetite {
        let is_idle = self.states.get(scope).is_none_or(|state| state.tenancy.is_idle(now));
        match self.queues.get(scope) {
            Some(queue) if now >= queue.last_served + STARVATION => Appetite::Starving,
            Some(_) => Appetite::Waiting,
            None if may_have_slice && !is_idle => Appetite::Slice,
            None => Appetite::Nothing,
        }
    }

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
        let epoch = self.lease_epoch();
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
            let mut last_balance = None;
            for Budget { calendar, .. } in budgets {
                let window = calendar.window(at);
                let Some(balance) = read.get(&(scope, window.start, window.end)) else { continue };
                let mut counter = Counter::new(calendar, at, 0);
                counter.finish_reading(balance.spent + state.tenancy.unfolded(), position);
                state.counters.retain(|known| known.calendar != *calendar);
                state.counters.push(counter);
                last_balance = Some(*balance);
            }
            let has_moved =
                last_balance.is_some_and(|one| state.tenancy.note_balance(one, elapsed));
            if let Some(queue) = self.queues.get_mut(scope).filter(|_| has_moved) {
                queue.last_release = elapsed;
            }
        }

        for scope in renewal.due.keys() {
            self.serve(scope, at, |id| renewal.queued.contains(&id), &mut renewal.dequeued);
        }

        for Waiter { accounts, ask, .. } in &renewal.waiters {
            let admit = |ask: &Ask<'_>| {
                accounts.iter().try_for_each(|account| self.state(&account.scope).map(drop))?;
                self.admit(&ask.for_accounts(accounts), at, Trust::Balances, None)
            };
            renewal.verdicts.push(ask.as_ref().map_or(Ok(Verdict::Undecided), admit));
        }

        let mut leases = Vec::new();
        for (scope, may_have_slice) in &renewal.due {
            let budgets = renewal.budgets.get(scope).map(Vec::as_slice).unwrap_or_default();
            let appetite = self.appetite(scope, *may_have_slice, elapsed);
            let Ok(state) = self.state(scope) else { continue };
            let proposal = state.propose_lease(scope, budgets, appetite);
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
