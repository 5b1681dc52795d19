//! One scope's lease: how much this process may spend before it must ask the store again.
//!
//! The store grants a lease only while spend and all leases together fit every budget. So a call that
//! fits its lease is admitted without asking any other process.
//!
//! A *slice* is the part of a lease that is for future calls. A *recall* asks the other processes to
//! give their slices back. The store *folds* a settlement when it moves it from a lease to the ledger.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use usher_policies::{Budget, Scope, Spend, Usd, Window};

use crate::{LedgerPosition, Settlement};

/// A slice is the budget that is neither spent nor leased, divided by this.
const SLICE_SHARE: u64 = 50;
/// A slice for fewer calls would tie up budget and save few trips to the store.
const FEWEST_CALLS_IN_A_SLICE: u64 = 4;
/// An uncapped call holds far more than it spends, so its slice is sized to fit this many holds, up
/// to the free budget divided by [`LARGEST_SLICE_SHARE`].
const UNCAPPED_CALLS_IN_A_SLICE: u64 = 16;
const FEWEST_UNCAPPED_CALLS_IN_A_SLICE: u64 = 2;
const LARGEST_SLICE_SHARE: u64 = 8;
/// How long a recall is in force. A process that still lacks room repeats it sooner.
const RECALL_LIFETIME: Duration = Duration::from_secs(1);
/// How long freed budget is left for the process that recalled it. That process polls more often.
const YIELD: Duration = Duration::from_millis(300);
const IDLE_SLICE_LIFETIME: Duration = Duration::from_secs(600);

/// The store that processes lease their budgets from.
#[async_trait]
pub trait LeaseStore: Send + Sync {
    /// In one step, reads a balance for each window and replaces this process's leases with those
    /// that `decide` makes. The balances include every record made before this call.
    async fn lease(&self, windows: Vec<(Scope, Window)>, decide: Decide) -> Result<(), String>;

    /// The ledger position up to which the store has this process's records.
    fn stored(&self) -> LedgerPosition;
}

/// Takes the balances, and the position up to which they count this process's records.
pub type Decide = Box<dyn FnOnce(Vec<Balance>, LedgerPosition) -> Vec<Lease> + Send>;

/// One scope in one window, without this process's own lease.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Balance {
    /// What the ledger has, and what dead processes had leased.
    pub spent: Spend,
    /// The leases that cover only calls already admitted.
    pub held: Spend,
    /// The leases that have room for more.
    pub sliced: Spend,
    /// Whether another process has asked for room since this one's lease was last replaced.
    pub is_recalled: bool,
}

/// The most that this process may have spent or held beyond what the ledger has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// Whose budgets it is taken from.
    pub scope: Scope,
    /// The amount. Zero ends the lease.
    pub amount: Spend,
    /// Whether it has room for calls to come.
    pub has_slice: bool,
    /// Whether other processes should give back their slices, and leave the room that they free.
    pub recalls_others: bool,
}

/// A lease as its holder sees it.
#[derive(Default)]
pub(crate) struct LeaseState {
    /// The store has at least this much for this process, or has turned the rest into spend.
    granted: Spend,
    /// The part of `granted` that was for future calls.
    slice: Spend,
    /// Whether the store may have a lease at all.
    pub(crate) is_stored: bool,
    /// The settlements that the store has not yet folded. They count against `granted`.
    unfolded: Vec<Settlement>,
    unfolded_sum: Spend,
    /// The budgets that it was granted under, and when the first of their windows ends.
    pub(crate) budgets: Vec<Budget>,
    pub(crate) until: Timestamp,
    pub(crate) last_ask: Option<Demand>,
    /// When the store was last read, and what other processes had then.
    pub(crate) others: Option<(Duration, Balance)>,
    /// When another process last asked for room that is held here.
    recalled_at: Option<Duration>,
    /// When this process last began to leave freed budget to that one.
    yielded_at: Option<Duration>,
}

/// What a call asked of a lease.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    pub(crate) at: Duration,
    pub(crate) held: Spend,
    /// Whether that is for the agent's largest answer, and so far more than it will spend.
    pub(crate) is_mostly_returned: bool,
}

/// What a process wants of its next lease, beyond what its calls in flight hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseIntent {
    Nothing,
    Slice,
    /// Calls wait here, so no process should keep a slice.
    Waiting,
    /// They have waited for a while, and none has been served.
    Starving,
}

/// A lease that is on its way to the store.
pub(crate) struct Proposal {
    pub(crate) lease: Lease,
    slice: Spend,
    budgets: Vec<Budget>,
    until: Timestamp,
}

/// Applies `pick` to the two token counts, and to the two amounts of money.
fn zip_with(a: Spend, b: Spend, pick: fn(u64, u64) -> u64) -> Spend {
    let [a_nanos, b_nanos] = [a, b].map(|spend| spend.usd.nanos().unsigned_abs());
    let nanos = i64::try_from(pick(a_nanos, b_nanos)).unwrap_or(i64::MAX);
    Spend { tokens: pick(a.tokens, b.tokens), usd: Usd::from_nanos(nanos) }
}

pub(crate) fn larger(a: Spend, b: Spend) -> Spend {
    zip_with(a, b, u64::max)
}

/// `count` tokens and `count` nano-dollars, as an operand for [`zip_with`].
fn splat(count: u64) -> Spend {
    Spend { tokens: count, usd: Usd::from_nanos(count as i64) }
}

/// Whether `amount` is within `room` in each unit that a budget limits.
fn fits(budgets: &[Budget], amount: Spend, room: Spend) -> bool {
    budgets.iter().all(|budget| {
        (budget.tokens.is_none() || amount.tokens <= room.tokens)
            && (budget.usd.is_none() || amount.usd <= room.usd)
    })
}

/// The slice of `free` for calls like `demand`. `None` if the limit is too near for one.
fn slice_for(demand: Demand, budgets: &[Budget], free: Spend) -> Option<Spend> {
    let part = |parts| zip_with(free, splat(parts), |free, parts| free / parts);
    let calls = |count| zip_with(demand.held, splat(count), u64::saturating_mul);
    let (slice, fewest_calls) = if demand.is_mostly_returned {
        let wanted =
            zip_with(calls(UNCAPPED_CALLS_IN_A_SLICE), part(LARGEST_SLICE_SHARE), u64::min);
        (larger(part(SLICE_SHARE), wanted), FEWEST_UNCAPPED_CALLS_IN_A_SLICE)
    } else {
        (part(SLICE_SHARE), FEWEST_CALLS_IN_A_SLICE)
    };
    fits(budgets, calls(fewest_calls), slice).then_some(slice)
}

impl LeaseState {
    pub(crate) fn unfolded(&self) -> Spend {
        self.unfolded_sum
    }

    /// What other processes may yet spend.
    pub(crate) fn leased_elsewhere(&self) -> Spend {
        self.others.map(|(_, others)| others.held + others.sliced).unwrap_or_default()
    }

    /// What other processes hold for calls in flight, as far as that can be told.
    pub(crate) fn held_elsewhere(&self) -> Spend {
        self.others.map(|(_, others)| others.held).unwrap_or_default()
    }

    /// Takes a new balance. Returns whether any process has released a hold since the last one.
    pub(crate) fn note_balance(&mut self, balance: Balance, now: Duration) -> bool {
        if balance.is_recalled && !self.has_slice() {
            self.recalled_at = Some(now);
        }
        self.others.replace((now, balance)).is_some_and(|(_, before)| {
            before.held - balance.held != Spend::default() || before.spent != balance.spent
        })
    }

    /// Leaves newly freed budget to a process that recalled it, since local calls would otherwise
    /// always take it first. This process yields for at most a third of the time.
    pub(crate) fn yield_if_recalled(&mut self, now: Duration) {
        if self.recalled_at.is_some_and(|at| now < at + RECALL_LIFETIME)
            && self.yielded_at.is_none_or(|at| now >= at + 3 * YIELD)
        {
            self.yielded_at = Some(now);
        }
    }

    pub(crate) fn is_yielding(&self, now: Duration) -> bool {
        self.yielded_at.is_some_and(|at| now < at + YIELD)
    }

    fn others_have_slices(&self) -> bool {
        self.others.is_some_and(|(_, others)| others.sliced != Spend::default())
    }

    pub(crate) fn has_slice(&self) -> bool {
        self.slice != Spend::default()
    }

    /// Whether calls that hold `held` in all may run.
    pub(crate) fn covers(&self, budgets: &[Budget], held: Spend, now: Timestamp) -> bool {
        now < self.until
            && self.budgets == budgets
            && fits(budgets, held + self.unfolded(), self.granted)
    }

    /// Whether less than half of its slice is left, or it has none.
    pub(crate) fn is_low(&self, held: Spend) -> bool {
        let half = zip_with(self.slice, splat(2), |slice, parts| slice / parts);
        !self.has_slice() || !fits(&self.budgets, held + self.unfolded() + half, self.granted)
    }

    pub(crate) fn is_idle(&self, now: Duration) -> bool {
        self.last_ask.is_none_or(|ask| now.saturating_sub(ask.at) >= IDLE_SLICE_LIFETIME)
    }

    pub(crate) fn settle(&mut self, settlement: Settlement) {
        self.unfolded_sum = self.unfolded_sum + settlement.spend;
        match self.unfolded.last_mut().filter(|last| last.position == settlement.position) {
            Some(last) => last.spend = last.spend + settlement.spend,
            None => self.unfolded.push(settlement),
        }
    }

    /// The store has taken the records up to `position` out of the lease.
    pub(crate) fn fold(&mut self, position: LedgerPosition) {
        let before = self.unfolded();
        self.unfolded.retain(|settled| settled.position > position);
        self.unfolded_sum =
            self.unfolded.iter().fold(Spend::default(), |sum, settled| sum + settled.spend);
        self.granted = self.granted - (before - self.unfolded());
    }

    /// Computes the next lease. `standings` has each budget, its spend and the end of its window.
    /// Until the lease is [granted](Self::grant), the smaller of it and the current one applies.
    pub(crate) fn propose(
        &mut self,
        scope: &Scope,
        standings: &[(Budget, Spend, Timestamp)],
        held: Spend,
        intent: LeaseIntent,
    ) -> Proposal {
        let budgets: Vec<_> = standings.iter().map(|(budget, ..)| budget.clone()).collect();
        let free = |(budget, spent, _): &(Budget, Spend, _)| {
            budget.left(*spent + held + self.leased_elsewhere())
        };
        let in_tokens = standings
            .iter()
            .filter(|(budget, ..)| budget.tokens.is_some())
            .map(|one| free(one).tokens);
        let in_usd =
            standings.iter().filter(|(budget, ..)| budget.usd.is_some()).map(|one| free(one).usd);
        let free =
            Spend { tokens: in_tokens.min().unwrap_or(0), usd: in_usd.min().unwrap_or_default() };
        let possible = match intent {
            LeaseIntent::Nothing | LeaseIntent::Slice => {
                slice_for(self.last_ask.unwrap_or_default(), &budgets, free)
            }
            LeaseIntent::Waiting | LeaseIntent::Starving => None,
        };

        let slice = possible.filter(|_| intent == LeaseIntent::Slice).unwrap_or_default();
        let amount = held + self.unfolded() + slice;
        self.granted = zip_with(self.granted, amount, u64::min);
        let lease = Lease {
            scope: scope.clone(),
            amount,
            has_slice: slice != Spend::default(),
            recalls_others: (possible.is_none() && self.others_have_slices())
                || (intent == LeaseIntent::Starving && self.leased_elsewhere() != Spend::default()),
        };
        let until = standings.iter().map(|(.., end)| *end).min().unwrap_or_default();
        Proposal { lease, slice, budgets, until }
    }

    pub(crate) fn grant(&mut self, Proposal { lease, slice, budgets, until }: Proposal) {
        self.granted = lease.amount;
        self.slice = slice;
        self.budgets = budgets;
        self.until = until;
        self.is_stored = lease.amount != Spend::default();
    }
}
