//! The outcomes of admission, other than a refusal.

use std::sync::Arc;

use usher_policies::Spend;

use crate::Gauges;
use crate::sizing::Size;
use crate::state::Claim;

/// A decision other than a refusal.
pub(crate) enum Verdict<T> {
    Admitted(T),
    Blocked(Blocked),
    /// The store must be read first.
    Undecided,
}

impl<T> Verdict<T> {
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Verdict<U> {
        match self {
            Self::Admitted(admitted) => Verdict::Admitted(change(admitted)),
            Self::Blocked(blocked) => Verdict::Blocked(blocked),
            Self::Undecided => Verdict::Undecided,
        }
    }
}

pub(crate) struct Admitted {
    pub(crate) claim: Claim,
    pub(crate) size: Option<Size>,
    pub(crate) gauges: Gauges,
    pub(crate) delegating_request: Option<Arc<str>>,
    /// The epoch of the leases that cover it, if it needs any.
    pub(crate) epoch: Option<u64>,
}

/// A call that fits what is unspent, but may not start yet.
#[derive(Clone, Copy)]
pub(crate) struct Blocked {
    /// The position of the account that stops it.
    pub(crate) account: usize,
    pub(crate) cause: Cause,
    pub(crate) needed: Spend,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Calls in flight hold the room.
    Holds,
    /// Its caller would hold too much of a budget that others share.
    CallersLimit,
    /// The budget is reserved for a call that has waited longer.
    Reserved,
}
