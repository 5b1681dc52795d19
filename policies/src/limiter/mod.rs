//! Rate limits and budgets: the counters that outlive any one policy.

mod admission;
mod bucket;
mod clock;
mod counter;
mod lease;
mod leasing;
#[cfg(test)]
mod leasing_tests;
mod local;
mod pacer;
mod parents;
mod queue;
mod refusal;
mod sizing;
mod state;
#[cfg(test)]
mod tests;
mod waiting;
#[cfg(test)]
mod waiting_tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

pub use self::bucket::Bucket;
pub use self::clock::{Clock, SystemClock};
pub use self::lease::{Balance, Decide, Lease, Lessor};
pub use self::local::{Fence, LocalLimiter};
pub use self::refusal::{Refusal, Shortfall, Unit};
pub use self::sizing::{LARGEST_ANSWER, SHORTEST_USEFUL_CAP};
use crate::{Account, Budget, Price, Scope, Spend, Window};

/// Decides whether work may start.
#[async_trait]
pub trait Limiter: Send + Sync {
    /// Takes a concurrency slot and one request from each account, in order. The requests stay
    /// spent whatever follows; the slots last as long as the result.
    async fn pace(&self, accounts: &[Account]) -> Result<Slot, Refusal>;

    /// Takes every other limit and a hold on every budget, all or none. A call that only other
    /// calls' holds stop waits its turn. It is safe to cancel.
    async fn admit(&self, ask: &Ask<'_>) -> Result<Hold, Refusal>;

    /// Where each budget of these accounts stands. Asking also loads their spend, so that their first
    /// calls need not wait for it.
    async fn standings(&self, accounts: &[Account]) -> Result<Vec<Standing>, Refusal>;

    /// Reads spend from the ledger afresh, because it was corrected there.
    fn forget_spend(&self);
}

/// One budget in its current window.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Standing {
    /// Whose budget it is.
    pub scope: Scope,
    /// The budget.
    pub budget: Budget,
    /// The window.
    pub window: Window,
    /// What finished calls have spent.
    pub spent: Spend,
    /// What calls in flight hold.
    pub held: Spend,
}

/// A place in the order of the ledger's records.
pub type LedgerPosition = u64;

/// The ledger, as a limiter sees it.
#[async_trait]
pub trait SpendSource: Send + Sync {
    /// What each scope spent in its window, and the position up to which that counts. It includes
    /// every record made before this call.
    async fn spent(
        &self,
        windows: &[(Scope, Window)],
    ) -> Result<(Vec<Spend>, LedgerPosition), String>;
}

/// One call to one agent, as the limiter needs to know it.
#[derive(Debug, Clone)]
pub struct Ask<'a> {
    /// Everyone who pays. When several have no room, the first is named.
    pub accounts: &'a [Account],
    /// Who makes the call.
    pub origin: Origin,
    /// The size of the input.
    pub input: Input,
    /// What bounds each choice's output.
    pub output: Output,
    /// The agent's largest answer, if the policy states it.
    pub max_output: Option<u64>,
    /// How many choices are asked for.
    pub choices: u64,
    /// The agent's price. No dollar budget applies to an agent that has none.
    pub price: Price,
    /// How long it can wait for other calls' holds. The limiter has bounds of its own too.
    pub patience: Duration,
}

impl Ask<'_> {
    /// The same call, paid for by other accounts.
    pub fn for_accounts<'a>(&self, accounts: &'a [Account]) -> Ask<'a> {
        let Self { input, output, max_output, choices, price, patience, .. } = *self;
        let origin = self.origin.clone();
        Ask { accounts, origin, input, output, max_output, choices, price, patience }
    }

    /// What token rates are charged until the true amount is known.
    pub fn rate_tokens(&self) -> u64 {
        let cap = if let Output::Capped(cap) = self.output { cap } else { 0 };
        self.input.tokens().saturating_add(cap.saturating_mul(self.choices))
    }
}

/// Who makes a call, and where it stands among calls that agents make.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    /// The caller. Callers take turns at a budget, and none may hold all of a shared one.
    pub caller: Arc<str>,
    /// Its end user. A caller's users take turns too.
    pub user: Option<Arc<str>>,
    /// The request that this call is nested in, which holds its budgets until this one ends.
    pub parent: Option<Arc<str>>,
    /// The id of this call's own request, if its agent may make nested calls.
    pub delegating_request: Option<Arc<str>>,
}

/// What bounds the output of each choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// The caller's own cap, or the policy's `hold_tokens`. It is held whole, and never lowered.
    Capped(u64),
    /// Nothing yet. Unless every budget has ample room, the request must be given a cap.
    Uncapped,
    /// Nothing can, since the agent takes no cap. This much is held, or what is left.
    Assumed(u64),
}

/// The size of a request's input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// A cheap upper bound. It will do while no limit is near; otherwise the answer is
    /// [`Refusal::NeedsCount`].
    AtMost(u64),
    /// A tokenizer's count.
    Counted(u64),
}

impl Input {
    /// The bound or the count.
    pub fn tokens(self) -> u64 {
        let (Self::AtMost(tokens) | Self::Counted(tokens)) = self;
        tokens
    }
}

/// The state of a rate limit, for `x-ratelimit-*` headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gauge {
    /// The size of a full burst.
    pub limit: u32,
    /// How much of it is left.
    pub remaining: u32,
    /// How long until it is full again.
    pub reset: Duration,
}

/// The tightest limits that a request met.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gauges {
    /// On requests.
    pub requests: Option<Gauge>,
    /// On tokens.
    pub tokens: Option<Gauge>,
}

impl Gauges {
    /// Keeps whichever of each kind has less left.
    pub fn merge(&mut self, other: Self) {
        let tighter =
            |a: Option<Gauge>, b: Option<Gauge>| a.into_iter().chain(b).min_by_key(|g| g.remaining);
        self.requests = tighter(self.requests, other.requests);
        self.tokens = tighter(self.tokens, other.tokens);
    }
}

/// What a call really cost, and where the ledger recorded it.
#[derive(Debug, Clone, Copy)]
pub struct Settlement {
    /// The true usage, which may be above the hold.
    pub spend: Spend,
    /// The position of its record.
    pub position: LedgerPosition,
}

/// Gives back what a limiter lent. It runs exactly once, at the latest when dropped.
pub struct Release(Option<Box<dyn FnOnce(Option<Settlement>) + Send + Sync>>);

impl Release {
    /// `release` gets the settlement, or `None` if nothing was spent.
    pub fn new(release: impl FnOnce(Option<Settlement>) + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(release)))
    }

    /// Gives it back now.
    pub fn run(&mut self, settlement: Option<Settlement>) {
        if let Some(release) = self.0.take() {
            release(settlement);
        }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        self.run(None);
    }
}

/// A request's concurrency slots.
pub struct Slot {
    /// The request rate that it met.
    pub gauges: Gauges,
    /// Frees the slots.
    pub release: Release,
}

/// An admitted call's share of every limit and budget.
pub struct Hold {
    /// When it was admitted. Its spend belongs to the windows of this moment.
    pub at: Timestamp,
    /// The cap that Usher has to add. `None` leaves the request as it came.
    pub cap: Option<u64>,
    /// The output that is held for each choice, if any budget applies.
    pub output: Option<u64>,
    /// Tells whether the leases behind it still stand.
    pub fence: Fence,
    /// The rates that it met.
    pub gauges: Gauges,
    /// Frees the hold.
    pub release: Release,
}

impl Hold {
    /// Turns the hold into spend, in one step.
    pub fn settle(&mut self, settlement: Settlement) {
        self.release.run(Some(settlement));
    }
}
