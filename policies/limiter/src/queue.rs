//! The calls that wait for one scope's budgets, and the order in which they are served.
//!
//! Callers are served round-robin, and so are each caller's end users. The first call that does not
//! fit the budget is the head. While the head waits for holds that predate it, smaller calls may
//! overtake it, since they do not delay it. Once those holds end, the budget is reserved for it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot;
use usher_policies::{Account, Spend};

use crate::state::{Claim, ScopeState};
use crate::verdict::{Blocked, Cause, Verdict};
use crate::{Ask, Hold, Origin, Refusal};

pub(crate) type WaiterId = u64;
pub(crate) type Reply = oneshot::Sender<Result<Verdict<Hold>, Refusal>>;

/// When a call stops waiting.
#[derive(Clone, Copy)]
pub(crate) struct WaitBounds {
    pub(crate) since: Duration,
    pub(crate) until: Duration,
    /// The longest that it waits with no hold being released.
    pub(crate) longest_stall: Duration,
}

pub(crate) struct Waiter {
    pub(crate) id: WaiterId,
    pub(crate) accounts: Vec<Account>,
    /// The call, with its accounts moved to `accounts`.
    pub(crate) ask: Ask<'static>,
    pub(crate) blocked: Blocked,
    pub(crate) reply: Reply,
    pub(crate) bounds: WaitBounds,
    /// When its caller joined the queue or was last served. The lowest goes first.
    caller_turn: u64,
    /// The same for its end user, which orders one caller's calls.
    user_turn: u64,
}

impl Waiter {
    pub(crate) fn new(
        id: WaiterId,
        ask: &Ask<'_>,
        blocked: Blocked,
        bounds: WaitBounds,
        reply: Reply,
    ) -> Self {
        let accounts = ask.accounts.to_vec();
        Self {
            id,
            accounts,
            ask: ask.for_accounts(&[]),
            blocked,
            reply,
            bounds,
            caller_turn: 0,
            user_turn: 0,
        }
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.ask.origin
    }

    pub(crate) fn blocking_account(&self) -> &Account {
        &self.accounts[self.blocked.account]
    }
}

struct Head {
    id: WaiterId,
    needed: Spend,
    /// The serial of the first call that passed it.
    passed_since: Option<u64>,
    /// What the calls that passed it still hold.
    passed: Spend,
}

/// A caller and its end user.
type Sender = (Arc<str>, Option<Arc<str>>);

fn sender(origin: &Origin) -> Sender {
    (Arc::clone(&origin.caller), origin.user.clone())
}

#[derive(Default)]
pub(crate) struct Queue {
    waiters: Vec<Waiter>,
    /// During a round, those that have not been looked at yet. The next is the last.
    pending: Vec<Waiter>,
    head: Option<Head>,
    /// The senders with a call that is blocked by their caller's own holds. Their later calls queue
    /// behind that one.
    limited: HashSet<Sender>,
    turns_given: u64,
    /// When a hold was last given back.
    pub(crate) last_release: Duration,
    /// When a call was last admitted, or else when the first began to wait.
    pub(crate) last_served: Duration,
    /// When the first of its budgets' windows ends, which frees room with no release.
    pub(crate) resets: Timestamp,
}

impl Queue {
    pub(crate) fn new(now: Duration, resets: Timestamp) -> Self {
        Self { last_served: now, resets, ..Self::default() }
    }

    pub(crate) fn waiters(&self) -> &[Waiter] {
        &self.waiters
    }

    pub(crate) fn push(&mut self, mut waiter: Waiter) {
        self.turns_given += 1;
        waiter.caller_turn = self.turns_given;
        waiter.user_turn = self.turns_given;
        let origin = &waiter.ask.origin;
        for other in self.waiters.iter().filter(|other| other.origin().caller == origin.caller) {
            waiter.caller_turn = other.caller_turn;
            if other.origin().user == origin.user {
                waiter.user_turn = other.user_turn;
                break;
            }
        }
        self.keep(waiter);
    }

    /// Returns the waiter, and whether others may have been waiting behind it.
    pub(crate) fn remove(&mut self, id: WaiterId) -> Option<(Waiter, bool)> {
        let position = self.waiters.iter().position(|waiter| waiter.id == id)?;
        let waiter = self.waiters.swap_remove(position);
        let was_head = self.head.take_if(|head| head.id == id).is_some();
        let was_blocking_others = was_head || waiter.blocked.cause == Cause::CallersLimit;
        Some((waiter, was_blocking_others))
    }

    /// Begins a round, in which each waiter is taken with [`Self::next`], and then kept or dismissed.
    pub(crate) fn start_round(&mut self) {
        self.limited.clear();
        self.pending.append(&mut self.waiters);
        self.sort_pending();
    }

    fn sort_pending(&mut self) {
        let head = self.head.as_ref().map(|head| head.id);
        self.pending.sort_by_key(|waiter| {
            Reverse((Some(waiter.id) != head, waiter.caller_turn, waiter.user_turn, waiter.id))
        });
    }

    pub(crate) fn next(&mut self) -> Option<Waiter> {
        self.pending.pop()
    }

    pub(crate) fn keep(&mut self, waiter: Waiter) {
        let Waiter { id, blocked: Blocked { cause, needed, .. }, .. } = waiter;
        if cause == Cause::CallersLimit {
            self.head.take_if(|head| head.id == id);
            self.limited.insert(sender(waiter.origin()));
        } else if let Some(head) = self.head.as_mut().filter(|head| head.id == id) {
            head.needed = needed;
        } else if cause == Cause::Holds && self.head.is_none() {
            self.head = Some(Head { id, needed, passed_since: None, passed: Spend::default() });
        }
        self.waiters.push(waiter);
    }

    /// Records that a waiter has left. If it `had_its_turn`, its caller goes to the back.
    pub(crate) fn dismiss(&mut self, waiter: &Waiter, had_its_turn: bool) {
        self.head.take_if(|head| head.id == waiter.id);
        if !had_its_turn {
            return;
        }
        self.turns_given += 1;
        let origin = waiter.origin();
        let others = self.waiters.iter_mut().chain(&mut self.pending);
        for other in others.filter(|other| other.origin().caller == origin.caller) {
            other.caller_turn = self.turns_given;
            if other.origin().user == origin.user {
                other.user_turn = self.turns_given;
            }
        }
        self.sort_pending();
    }

    /// Whether a call that fits must still wait, because the budget is reserved for an earlier one.
    pub(crate) fn is_reserved_against(
        &self,
        origin: &Origin,
        waiter: Option<WaiterId>,
        account: &Account,
        state: &ScopeState,
    ) -> bool {
        let is_due =
            |head: &Head| state.has_room(account, state.held_by_all() - head.passed, head.needed);
        match &self.head {
            Some(head) if Some(head.id) == waiter => false,
            head => head.as_ref().is_some_and(is_due) || self.limited.contains(&sender(origin)),
        }
    }

    pub(crate) fn note_admission(&mut self, claim: &Claim) {
        if let Some(head) = &mut self.head {
            head.passed_since.get_or_insert(claim.serial);
            head.passed = head.passed + claim.held;
        }
    }

    pub(crate) fn note_release(&mut self, claim: &Claim, now: Duration) {
        self.last_release = now;
        if let Some(head) = &mut self.head
            && head.passed_since.is_some_and(|first| claim.serial >= first)
        {
            head.passed = head.passed - claim.held;
        }
    }
}
