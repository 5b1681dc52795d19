//! Why work may not start.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use usher_policies::{Budget, Rate, Scope, Spend};

use crate::Gauge;

/// What a rate counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Requests.
    Requests,
    /// Input and output tokens.
    Tokens,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Requests { "request" } else { "token" })
    }
}

/// Why a limiter refused a call.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message explains its fields")]
pub enum Refusal {
    #[error("{scope} is over its {unit} rate of {rate}")]
    Rate { scope: Scope, unit: Unit, rate: Rate, gauge: Gauge, retry_after: Duration },
    #[error("an input of about {input} tokens can never fit the token rate of {scope}, {rate}")]
    LargerThanRate { scope: Scope, rate: Rate, input: u64 },
    #[error("{scope} is at its limit of {limit} calls at once")]
    Concurrency { scope: Scope, limit: u32 },
    #[error("{0}")]
    OverBudget(Box<Shortfall>),
    #[error("{0}; try again when those calls end")]
    Held(Box<Shortfall>),
    #[error("a limit is near, so the input must be counted")]
    NeedsCount,
    #[error("limits cannot be checked: {0}")]
    Unavailable(String),
}

impl Refusal {
    pub(crate) fn store_down() -> Self {
        Self::Unavailable(
            "the store is not answering, and this replica has no slice to spend".into(),
        )
    }

    pub(crate) fn ledger_unstable() -> Self {
        Self::Unavailable("the ledger keeps changing".to_owned())
    }
}

/// A budget that has no room for a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shortfall {
    /// Whose budget it is.
    pub scope: Scope,
    /// The budget.
    pub budget: Budget,
    /// What finished calls have spent in this window.
    pub spent: Spend,
    /// What calls in flight hold.
    pub held: Spend,
    /// What this call would hold.
    pub needed: Spend,
    /// When the next window starts.
    pub resets: Option<Timestamp>,
    /// Whether the call fits, but would leave too little for the budget's other callers.
    pub is_outsized: bool,
}

impl Shortfall {
    /// Whether what is unspent lacks dollars, so that a lower price could help.
    pub fn lacks_dollars(&self) -> bool {
        !self.budget.has_room(self.spent, Spend { tokens: 0, ..self.needed })
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [spent, held, needed] =
            [self.spent, self.held, self.needed].map(|s| self.budget.describe(s));
        if self.is_outsized {
            return write!(
                f,
                "a call of up to {needed} would leave too little for the other callers of the \
                 budget of {}, {}, with {spent} spent; lower `n` or the output cap",
                self.scope, self.budget
            );
        }
        write!(
            f,
            "the budget of {}, {}, has no room for a call of up to {needed}: \
             {spent} spent, {held} held by calls in flight",
            self.scope, self.budget
        )?;
        self.resets.iter().try_for_each(|time| write!(f, ", resets at {time}"))
    }
}
