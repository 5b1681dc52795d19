//! The calls that wait for one scope's budgets, and the order in which they are served.
//!
//! Callers take turns, and so do each caller's end users. The first call that lacks room is the
//! head. Smaller calls may pass it while it waits for holds that are older than it is, since they
//! cost it nothing then. Once those have ended, none passes until the head has been served.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::admission::{Blocked, Cause, Verdict};
use super::state::{Claim, State};
use super::{Ask, Hold, Origin, Refusal};
use crate::{Account, Spend};

pub(super) type WaiterId = u64;
pub(super) type Reply = oneshot::Sender<Result<Verdict<Hold>, Refusal>>;

/// When a call stops waiting.
#[derive(Clone, Copy)]
pub(super) struct WaitBounds {
    pub(super) since: Duration,
    pub(super) until: Duration,
    /// The longest that it waits with no hold being released.
    pub(super) longest_stall: Duration,
}

pub(super) struct Waiter {
    pub(super) id: WaiterId,
    pub(super) accounts: Vec<Account>,
    /// Without its accounts.
    pub(super) ask: Ask<'static>,
    pub(super) blocked: Blocked,
    pub(super) reply: Reply,
    pub(super) bounds: WaitBounds,
    /// When its caller, and then its end user, joined the queue or was last served.
    turns: (u64, u64),
}

impl Waiter {
    pub(super) fn new(
        id: WaiterId,
        ask: &Ask<'_>,
        blocked: Blocked,
        bounds: WaitBounds,
        reply: Reply,
    ) -> Self {
        let accounts = ask.accounts.to_vec();
        Self { id, accounts, ask: ask.for_accounts(&[]), blocked, reply, bounds, turns: (0, 0) }
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.ask.origin
    }

    pub(super) fn blocking_account(&self) -> &Account {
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
pub(super) struct Queue {
    waiters: Vec<Waiter>,
    /// During a round, those that have not been looked at yet. The next is the last.
    pending: Vec<Waiter>,
    head: Option<Head>,
    /// Those with a call that waits for their caller's own holds. Their later calls stay behind it.
    limited: HashSet<Sender>,
    turns_given: u64,
    /// When a hold was last given back.
    pub(super) last_release: Duration,
    /// When a call was last admitted, or else when the first began to wait.
    pub(super) last_served: Duration,
    /// When the first of its budgets' windows ends, which frees room with no release.
    pub(super) resets: Timestamp,
}

impl Queue {
    pub(super) fn new(now: Duration, resets: Timestamp) -> Self {
        Self { last_served: now, resets, ..Self::default() }
    }

    pub(super) fn waiters(&self) -> &[Waiter] {
        &self.waiters
    }

    pub(super) fn push(&mut self, mut waiter: Waiter) {
        self.turns_given += 1;
        waiter.turns = (self.turns_given, self.turns_given);
        let origin = &waiter.ask.origin;
        for other in self.waiters.iter().filter(|other| other.origin().caller == origin.caller) {
            waiter.turns.0 = other.turns.0;
            if other.origin().user == origin.user {
                waiter.turns.1 = other.turns.1;
                break;
            }
        }
        self.keep(waiter);
    }

    /// Returns the waiter, and whether others may have been waiting behind it.
    pub(super) fn remove(&mut self, id: WaiterId) -> Option<(Waiter, bool)> {
        let position = self.waiters.iter().position(|waiter| waiter.id == id)?;
        let waiter = self.waiters.swap_remove(position);
        let was_head = self.head.take_if(|head| head.id == id).is_some();
        let was_in_the_way = was_head || waiter.blocked.cause == Cause::CallersLimit;
        Some((waiter, was_in_the_way))
    }

    /// Begins a round, in which each waiter is taken with [`Self::next`], and then kept or dismissed.
    pub(super) fn start_round(&mut self) {
        self.limited.clear();
        self.pending.append(&mut self.waiters);
        self.sort_pending();
    }

    fn sort_pending(&mut self) {
        let head = self.head.as_ref().map(|head| head.id);
        self.pending
            .sort_by_key(|waiter| Reverse((Some(waiter.id) != head, waiter.turns, waiter.id)));
    }

    pub(super) fn next(&mut self) -> Option<Waiter> {
        self.pending.pop()
    }

    pub(super) fn keep(&mut self, waiter: Waiter) {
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

    /// For a waiter that leaves during a round. If it `had_its_turn`, its caller goes to the back.
    pub(super) fn dismiss(&mut self, waiter: &Waiter, had_its_turn: bool) {
        self.head.take_if(|head| head.id == waiter.id);
        if !had_its_turn {
            return;
        }
        self.turns_given += 1;
        let origin = waiter.origin();
        let others = self.waiters.iter_mut().chain(&mut self.pending);
        for other in others.filter(|other| other.origin().caller == origin.caller) {
            other.turns.0 = self.turns_given;
            if other.origin().user == origin.user {
                other.turns.1 = self.turns_given;
            }
        }
        self.sort_pending();
    }

    /// Whether room that would fit a call is kept for one that has waited longer.
    pub(super) fn is_kept_from(
        &self,
        origin: &Origin,
        waiter: Option<WaiterId>,
        account: &Account,
        state: &State,
    ) -> bool {
        let is_due =
            |head: &Head| state.has_room(account, state.held_by_all() - head.passed, head.needed);
        match &self.head {
            Some(head) if Some(head.id) == waiter => false,
            head => head.as_ref().is_some_and(is_due) || self.limited.contains(&sender(origin)),
        }
    }

    pub(super) fn note_admission(&mut self, claim: &Claim) {
        if let Some(head) = &mut self.head {
            head.passed_since.get_or_insert(claim.serial);
            head.passed = head.passed + claim.held;
        }
    }

    pub(super) fn note_release(&mut self, claim: &Claim, now: Duration) {
        self.last_release = now;
        if let Some(head) = &mut self.head
            && head.passed_since.is_some_and(|first| claim.serial >= first)
        {
            head.passed = head.passed - claim.held;
        }
    }
}
