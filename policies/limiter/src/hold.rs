//! What an admitted request holds until it ends.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{Gauges, Settlement};

/// Releases a slot or a hold. It runs exactly once, at the latest when dropped.
pub struct Release(Option<Box<dyn FnOnce(Option<Settlement>) + Send + Sync>>);

impl Release {
    /// `release` gets the settlement, or `None` if nothing was spent.
    pub fn new(release: impl FnOnce(Option<Settlement>) + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(release)))
    }

    /// Releases it now.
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
    /// The request rate that applied to it.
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
    /// Tells whether the leases behind it are still valid.
    pub fence: Fence,
    /// The rates that applied to it.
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

/// Counts the times that this process's leases have been voided.
pub(crate) trait LeaseEpoch: Send + Sync {
    fn current(&self) -> u64;
}

/// Tells whether the leases that a call was admitted on have been voided since.
pub struct Fence(pub(crate) Option<(Arc<dyn LeaseEpoch>, u64)>);

impl Fence {
    /// Whether they have. If so, other processes may have been given the call's share of the
    /// budget, and the call must not be sent.
    pub fn is_closed(&self) -> bool {
        self.0.as_ref().is_some_and(|(epoch, admitted_in)| epoch.current() != *admitted_in)
    }
}
