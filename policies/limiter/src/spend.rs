//! Spend as the ledger records it, and as the limiter reports it.

use async_trait::async_trait;
use usher_policies::{Budget, Scope, Spend, Window};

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

/// What a call really cost, and where the ledger recorded it.
#[derive(Debug, Clone, Copy)]
pub struct Settlement {
    /// The true usage, which may be above the hold.
    pub spend: Spend,
    /// The position of its record.
    pub position: LedgerPosition,
}
