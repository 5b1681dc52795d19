//! Waiting for other calls' holds: joining a queue, being served from it, and giving up.
//!
//! Whoever frees room admits the waiting calls under the same lock, so no newcomer can take it first.
//! While budgets are leased, only a renewal knows of that room, and so it admits them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;
use usher_policies::{Account, Scope, Spend};

use crate::admission::Basis;
use crate::hold::LeaseEpoch;
use crate::queue::{Queue, WaitBounds, Waiter, WaiterId};
use crate::scopes::Scopes;
use crate::state::Claim;
use crate::verdict::{Admitted, Blocked, Cause, Verdict};
use crate::{Ask, Fence, Hold, Refusal, Release, Settlement};

const MAX_WAITERS: usize = 4096;
const MAX_WAITERS_OF_A_CALLER: usize = 1024;
/// However steadily its queue moves, no call waits longer.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// A call gives up once no hold has been released for this long.
const LONGEST_STALL: Duration = Duration::from_secs(30);
/// The limit for a nested call whose parent is in another process. It may be waiting for that
/// parent's own hold, a deadlock that cannot be detected from here.
const LONGEST_REMOTE_PARENT_STALL: Duration = Duration::from_secs(5);

/// A waiter that has left its queue. Its verdict is sent only after the lock is released, because
/// if the receiver is gone, dropping the hold takes that lock.
pub(crate) struct Decided {
    pub(crate) waiter: Waiter,
    pub(crate) verdict: Result<Verdict<Admitted>, Refusal>,
}

pub(crate) fn send_verdicts(scopes: &Arc<Mutex<Scopes>>, decided: Vec<Decided>) {
    for Decided { waiter: Waiter { accounts, reply, .. }, verdict } in decided {
        drop(reply.send(verdict.map(|verdict| verdict.map(|one| new_hold(scopes, accounts, one)))));
    }
}

/// The caller's handle on an admission. Releasing it serves the queues that wait for its budgets.
pub(crate) fn new_hold(
    scopes: &Arc<Mutex<Scopes>>,
    accounts: Vec<Account>,
    admitted: Admitted,
) -> Hold {
    let Admitted { claim, size, gauges, delegating_request, epoch } = admitted;
    let at = claim.at;
    let fence = Fence(epoch.map(|epoch| (Arc::clone(scopes) as Arc<dyn LeaseEpoch>, epoch)));
    let scopes = Arc::clone(scopes);
    let release = Release::new(move |settlement| {
        let decided = {
            let mut scopes = scopes.lock();
            delegating_request.iter().for_each(|request| scopes.parents.remove(request));
            scopes.release(&accounts, &claim, settlement)
        };
        send_verdicts(&scopes, decided);
    });
    let cap = size.filter(|size| size.needs_cap).map(|size| size.per_choice);
    Hold { at, cap, output: size.map(|size| size.per_choice), fence, gauges, release }
}

/// A call that has just joined a queue.
pub(crate) struct Queued {
    id: WaiterId,
    until: Duration,
    verdict: oneshot::Receiver<Result<Verdict<Hold>, Refusal>>,
}

/// Takes its call out of the queue when dropped, so that a wait is safe to cancel.
struct WaitGuard<'a> {
    scopes: &'a Arc<Mutex<Scopes>>,
    id: WaiterId,
}

impl WaitGuard<'_> {
    /// Leaves the queue, and returns the refusal. `None` if the call has been decided meanwhile.
    fn leave(&self) -> Option<Refusal> {
        let mut decided = Vec::new();
        let refusal = self.scopes.lock().withdraw(self.id, &mut decided);
        send_verdicts(self.scopes, decided);
        refusal
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Queued {
    /// Waits until the call is decided or gives up. `None` if it must ask again, with what is then
    /// left of its `patience`.
    pub(crate) async fn wait(
        mut self,
        scopes: &Arc<Mutex<Scopes>>,
        patience: &mut Duration,
    ) -> Result<Option<Hold>, Refusal> {
        let guard = WaitGuard { scopes, id: self.id };
        let verdict = loop {
            let left = scopes.lock().time_left(self.id);
            if left.is_zero() {
                match guard.leave() {
                    Some(refusal) => return Err(refusal),
                    None => break (&mut self.verdict).await,
                }
            }
            if let Ok(verdict) = timeout(left, &mut self.verdict).await {
                break verdict;
            }
        };
        *patience = self.until.saturating_sub(scopes.lock().clock.elapsed());
        match verdict {
            Ok(Ok(Verdict::Admitted(hold))) => Ok(Some(hold)),
            Ok(Err(refusal)) => Err(refusal),
            Ok(Ok(_)) | Err(_) => Ok(None),
        }
    }
}

impl Scopes {
    fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.queues.values().flat_map(Queue::waiters)
    }

    fn find(&self, id: WaiterId) -> Option<(&Scope, &Queue, &Waiter)> {
        self.queues.iter().find_map(|(scope, queue)| {
            Some((scope, queue, queue.waiters().iter().find(|waiter| waiter.id == id)?))
        })
    }

    /// How much longer a call may stay in its queue, unless a hold is released meanwhile.
    pub(crate) fn time_left(&self, id: WaiterId) -> Duration {
        let Some((_, queue, Waiter { bounds, .. })) = self.find(id) else { return Duration::ZERO };
        let stalled = bounds.since.max(queue.last_release) + bounds.longest_stall;
        stalled.min(bounds.until).saturating_sub(self.clock.elapsed())
    }

    /// Queues a blocked call, or refuses it if it cannot wait.
    pub(crate) fn enqueue(
        &mut self,
        ask: &Ask<'_>,
        blocked: Blocked,
        patience: Duration,
    ) -> Result<Queued, Refusal> {
        let account = &ask.accounts[blocked.account];
        let is_own = |waiter: &&Waiter| waiter.origin().caller == ask.origin.caller;
        if patience.is_zero()
            || self.waiters().count() >= MAX_WAITERS
            || self.waiters().filter(is_own).count() >= MAX_WAITERS_OF_A_CALLER
            || self.would_deadlock(ask, account, blocked)
        {
            return Err(self.held(account, blocked.needed));
        }
        self.last_waiter_id += 1;
        let id = self.last_waiter_id;
        let (reply, verdict) = oneshot::channel();
        let since = self.clock.elapsed();
        let until = since + patience.min(LONGEST_WAIT);
        let longest_stall =
            if self.has_remote_parent(ask) { LONGEST_REMOTE_PARENT_STALL } else { LONGEST_STALL };
        self.push(Waiter::new(id, ask, blocked, WaitBounds { since, until, longest_stall }, reply));
        if self.leasing.is_on {
            self.leasing.wake.notify_one();
        }
        Ok(Queued { id, until, verdict })
    }

    /// Whether a nested call needs budget that is held by parents which are all waiting for their
    /// own nested calls.
    fn would_deadlock(&self, ask: &Ask<'_>, account: &Account, blocked: Blocked) -> bool {
        let Some(parent) = ask.origin.parent.as_ref().filter(|_| blocked.cause == Cause::Holds)
        else {
            return false;
        };
        let parents = self.waiters().filter_map(|waiter| waiter.origin().parent.as_ref());
        let stuck = self.parents.held_by(parents.chain([parent]), &account.scope);
        let state = self.states.get(&account.scope);
        state.is_some_and(|state| !state.has_room(account, stuck, blocked.needed))
    }

    fn held(&self, account: &Account, needed: Spend) -> Refusal {
        let state = self.states.get(&account.scope);
        let shortfall = state.and_then(|state| state.held_shortfall(account, needed));
        shortfall.map_or_else(Refusal::ledger_unstable, |short| Refusal::Held(Box::new(short)))
    }

    fn push(&mut self, waiter: Waiter) {
        let Account { scope, limits, .. } = waiter.blocking_account();
        let new_queue = || {
            let now = self.clock.now();
            let ends = limits.budgets.iter().map(|budget| budget.calendar.window(now).end);
            Queue::new(self.clock.elapsed(), ends.min().unwrap_or(Timestamp::MAX))
        };
        self.queues.entry(scope.clone()).or_insert_with(new_queue).push(waiter);
    }

    fn withdraw(&mut self, id: WaiterId, decided: &mut Vec<Decided>) -> Option<Refusal> {
        let scope = self.find(id)?.0.clone();
        let queue = self.queues.get_mut(&scope)?;
        let (waiter, was_blocking_others) = queue.remove(id)?;
        if queue.waiters().is_empty() {
            self.queues.remove(&scope);
        } else if was_blocking_others {
            queue.dismiss(&waiter, true);
            self.serve_soon(&scope, decided);
        }
        Some(self.held(waiter.blocking_account(), waiter.blocked.needed))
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
            state.release(account, claim, settlement, now);
            if !self.leasing.is_on {
                continue;
            }
            // The store takes every record out of a lease, also that of a call that met no budget.
            settlement.inspect(|settled| state.lease.settle(*settled));
            state.lease.yield_if_recalled(now);
            let has_budget = !account.limits.budgets.is_empty();
            if (has_budget || state.lease.is_stored) && state.lease.is_low(state.held) {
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

    /// Serves the queue of `scope` now or, while budgets are leased, in the next renewal.
    pub(crate) fn serve_soon(&mut self, scope: &Scope, decided: &mut Vec<Decided>) {
        if self.leasing.is_on {
            self.leasing.make_due(scope, true);
        } else {
            self.serve(scope, self.clock.now(), |_| true, decided);
        }
    }

    /// Retries admission, in order, for the calls in the queue of `scope` whose balances are known.
    pub(crate) fn serve(
        &mut self,
        scope: &Scope,
        at: Timestamp,
        is_known: impl Fn(WaiterId) -> bool,
        decided: &mut Vec<Decided>,
    ) {
        let now = self.clock.elapsed();
        self.queues.get_mut(scope).into_iter().for_each(Queue::start_round);
        while let Some(mut waiter) = self.queues.get_mut(scope).and_then(Queue::next) {
            let verdict = match is_known(waiter.id) {
                true => self.retry_admission(&waiter, at),
                false => Ok(Verdict::Blocked(waiter.blocked)),
            };
            let Some(queue) = self.queues.get_mut(scope) else { return };
            if let Ok(Verdict::Blocked(blocked)) = verdict {
                waiter.blocked = blocked;
                if waiter.blocking_account().scope == *scope {
                    queue.keep(waiter);
                } else {
                    queue.dismiss(&waiter, false);
                    self.push(waiter);
                }
                continue;
            }
            let is_admitted = matches!(verdict, Ok(Verdict::Admitted(_)));
            if is_admitted {
                queue.last_served = now;
            }
            queue.dismiss(&waiter, is_admitted);
            decided.push(Decided { waiter, verdict });
        }
        if self.queues.get(scope).is_some_and(|queue| queue.waiters().is_empty()) {
            self.queues.remove(scope);
        }
    }

    fn retry_admission(
        &mut self,
        waiter: &Waiter,
        at: Timestamp,
    ) -> Result<Verdict<Admitted>, Refusal> {
        if !self.advance(&waiter.accounts, at)?.is_empty() {
            return Ok(Verdict::Undecided);
        }
        self.admit(&waiter.ask.for_accounts(&waiter.accounts), at, Basis::Balances, Some(waiter.id))
    }

    /// Makes every waiting call ask again, because the reason for its wait may be out of date.
    pub(crate) fn clear_queues(&mut self) {
        self.queues.clear();
    }

    /// Does the same for the calls that began to wait for these accounts in an earlier window.
    pub(crate) fn clear_stale_queues(&mut self, accounts: &[Account], now: Timestamp) {
        for Account { scope, .. } in accounts {
            if self.queues.get(scope).is_some_and(|queue| now >= queue.resets) {
                self.queues.remove(scope);
            }
        }
    }
}
