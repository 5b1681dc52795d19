//! What a call asks of the limiter.

use std::sync::Arc;
use std::time::Duration;

use usher_policies::{Account, Price};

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
    /// The model's own limit. Where every budget has room for that, it is held and no cap is needed.
    Limited(u64),
    /// Nothing can, since the agent takes no cap. This much is held, or what is left.
    Assumed(u64),
}

impl Output {
    /// Whether Usher may bound it with a cap of its own.
    pub(crate) fn takes_cap(self) -> bool {
        matches!(self, Self::Uncapped | Self::Limited(_))
    }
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
