//! The state of leasing in this process: who waits for the next renewal, and which scopes are due.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;
use usher_policies::{Account, Scope};

use crate::Ask;
use crate::queue::Reply;

#[derive(Default)]
pub(crate) struct Leasing {
    pub(crate) is_on: bool,
    pub(crate) is_failing: bool,
    /// Counts the times that the leases were voided.
    pub(crate) epoch: u64,
    /// When this process was last seen running, by both clocks.
    pub(crate) awake_at: Option<(Duration, Timestamp)>,
    pub(crate) waiting: Vec<RenewalWaiter>,
    /// The scopes to renew, and whether each may have a slice.
    pub(crate) due: HashMap<Scope, bool>,
    pub(crate) wake: Arc<Notify>,
}

/// A call, or a reader of balances, that waits for the next renewal.
pub(crate) struct RenewalWaiter {
    pub(crate) accounts: Vec<Account>,
    /// The call, with its accounts moved to `accounts`. `None` if only balances are wanted.
    pub(crate) ask: Option<Ask<'static>>,
    pub(crate) reply: Reply,
}

impl Leasing {
    pub(crate) fn make_due(&mut self, scope: &Scope, may_have_slice: bool) {
        *self.due.entry(scope.clone()).or_insert(may_have_slice) &= may_have_slice;
        self.wake.notify_one();
    }
}
