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

use super::admission::{Admitted, Blocked, Cause, Trust, Verdict};
use super::local::{Scopes, hold, unsettled};
use super::queue::{Queue, WaitBounds, Waiter, WaiterId};
use super::{Ask, Hold, Refusal};
use crate::{Account, Scope, Spend};

const MAX_WAITERS: usize = 4096;
const MAX_WAITERS_OF_A_CALLER: usize = 1024;
/// However steadily its queue moves, no call waits longer.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// A call gives up once no hold has been released for this long.
const LONGEST_STALL: Duration = Duration::from_secs(30);
/// The same for a nested call whose parent is in another process, and may be what it waits for.
const LONGEST_BLIND_STALL: Duration = Duration::from_secs(5);

/// A waiter that has left its queue. It is told only after the lock is released, since a hold that
/// nobody takes is given back under that lock.
pub(super) struct Decided {
    pub(super) waiter: Waiter,
    pub(super) verdict: Result<Verdict<Admitted>, Refusal>,
}

pub(super) fn tell(scopes: &Arc<Mutex<Scopes>>, decided: Vec<Decided>) {
    for Decided { waiter: Waiter { accounts, reply, .. }, verdict } in decided {
        drop(reply.send(verdict.map(|verdict| verdict.map(|one| hold(scopes, accounts, one)))));
    }
}

/// A call that has just joined a queue.
pub(super) struct Queued {
    id: WaiterId,
    until: Duration,
    verdict: oneshot::Receiver<Result<Verdict<Hold>, Refusal>>,
}

/// Takes its call out of the queue when dropped, so that a wait is safe to cancel.
struct Place<'a> {
    scopes: &'a Arc<Mutex<Scopes>>,
    id: WaiterId,
}

impl Place<'_> {
    /// What stopped the call, unless it has been decided meanwhile.
    fn leave(&self) -> Option<Refusal> {
        let mut decided = Vec::new();
        let refusal = self.scopes.lock().withdraw(self.id, &mut decided);
        tell(self.scopes, decided);
        refusal
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Queued {
    /// Waits until the call is decided or gives up. `None` if it must ask again, with what is then
    /// left of its `patience`.
    pub(super) async fn wait(
        mut self,
        scopes: &Arc<Mutex<Scopes>>,
        patience: &mut Duration,
    ) -> Result<Option<Hold>, Refusal> {
        let place = Place { scopes, id: self.id };
        let verdict = loop {
            let left = scopes.lock().time_left(self.id);
            if left.is_zero() {
                match place.leave() {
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
    pub(super) fn time_left(&self, id: WaiterId) -> Duration {
        let Some((_, queue, Waiter { bounds, .. })) = self.find(id) else { return Duration::ZERO };
        let stalled = bounds.since.max(queue.last_release) + bounds.longest_stall;
        stalled.min(bounds.until).saturating_sub(self.clock.elapsed())
    }

    /// Queues a blocked call, or refuses it if it cannot wait.
    pub(super) fn enqueue(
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
        self.waiters_made += 1;
        let id = self.waiters_made;
        let (reply, verdict) = oneshot::channel();
        let since = self.clock.elapsed();
        let until = since + patience.min(LONGEST_WAIT);
        let longest_stall =
            if self.has_remote_parent(ask) { LONGEST_BLIND_STALL } else { LONGEST_STALL };
        self.push(Waiter::new(id, ask, blocked, WaitBounds { since, until, longest_stall }, reply));
        if self.leasing.is_on {
            self.leasing.wake.notify_one();
        }
        Ok(Queued { id, until, verdict })
    }

    /// Whether a nested call needs room that is held by calls which all wait for nested calls.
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
        shortfall.map_or_else(unsettled, |short| Refusal::Held(Box::new(short)))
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
        let (waiter, was_in_the_way) = queue.remove(id)?;
        if queue.waiters().is_empty() {
            self.queues.remove(&scope);
        } else if was_in_the_way {
            queue.dismiss(&waiter, true);
            self.serve_soon(&scope, decided);
        }
        Some(self.held(waiter.blocking_account(), waiter.blocked.needed))
    }

    /// Serves the queue of `scope` now or, while budgets are leased, in the next renewal.
    pub(super) fn serve_soon(&mut self, scope: &Scope, decided: &mut Vec<Decided>) {
        if self.leasing.is_on {
            self.leasing.make_due(scope, true);
        } else {
            self.serve(scope, self.clock.now(), |_| true, decided);
        }
    }

    /// Decides anew, in their order, on the calls in the queue of `scope` whose balances are known.
    pub(super) fn serve(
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
                true => self.decide_anew(&waiter, at),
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

    fn decide_anew(
        &mut self,
        waiter: &Waiter,
        at: Timestamp,
    ) -> Result<Verdict<Admitted>, Refusal> {
        if !self.advance(&waiter.accounts, at)?.is_empty() {
            return Ok(Verdict::Undecided);
        }
        self.admit(&waiter.ask.for_accounts(&waiter.accounts), at, Trust::Balances, Some(waiter.id))
    }

    /// Has every waiting call ask again, since what it was told no longer stands.
    pub(super) fn dissolve_queues(&mut self) {
        self.queues.clear();
    }

    /// The same for the calls that began to wait for these accounts in an earlier window.
    pub(super) fn dissolve_stale_queues(&mut self, accounts: &[Account], now: Timestamp) {
        for Account { scope, .. } in accounts {
            if self.queues.get(scope).is_some_and(|queue| now >= queue.resets) {
                self.queues.remove(scope);
            }
        }
    }
}
