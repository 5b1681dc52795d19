//! The interface that every limiter offers.

use async_trait::async_trait;
use usher_policies::Account;

use crate::{Ask, Hold, Refusal, Slot, Standing};

/// Decides whether work may start.
#[async_trait]
pub trait Limiter: Send + Sync {
    /// Takes a concurrency slot and one request from each account, in order. The requests stay
    /// spent whatever follows; the slots last as long as the result.
    async fn pace(&self, accounts: &[Account]) -> Result<Slot, Refusal>;

    /// Takes every other limit and a hold on every budget, all or none. A call that is blocked only
    /// by other calls' holds waits in a queue. It is safe to cancel.
    async fn admit(&self, ask: &Ask<'_>) -> Result<Hold, Refusal>;

    /// Where each budget of these accounts stands. Asking also loads their spend, so that their first
    /// calls need not wait for it.
    async fn standings(&self, accounts: &[Account]) -> Result<Vec<Standing>, Refusal>;

    /// Reads spend from the ledger afresh, because it was corrected there.
    fn forget_spend(&self);
}
