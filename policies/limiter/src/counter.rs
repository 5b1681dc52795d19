//! What one scope has spent in the current window of one calendar.
//!
//! A counter is read from the ledger once, and then follows settlements. Calls can settle while
//! that read is under way, so ledger positions tell which settlements the read already includes.

use jiff::Timestamp;
use usher_policies::{Calendar, Spend, Window};

use crate::{LedgerPosition, Settlement};

/// A counter whose read was abandoned is dropped after this many settlements.
const MAX_PENDING_SETTLEMENTS: usize = 4096;

#[derive(Debug)]
pub(crate) struct Counter {
    pub(crate) calendar: Calendar,
    pub(crate) window: Window,
    /// Tells this counter from a later one for the same window, whose read may differ.
    pub(crate) id: u64,
    total: Total,
}

#[derive(Debug)]
enum Total {
    Reading { settled_meanwhile: Vec<Settlement> },
    Known { spent: Spend, read_through: LedgerPosition },
}

impl Counter {
    pub(crate) fn new(calendar: &Calendar, now: Timestamp, id: u64) -> Self {
        let total = Total::Reading { settled_meanwhile: Vec::new() };
        Self { calendar: calendar.clone(), window: calendar.window(now), id, total }
    }

    pub(crate) fn spent(&self) -> Option<Spend> {
        match self.total {
            Total::Known { spent, .. } => Some(spent),
            Total::Reading { .. } => None,
        }
    }

    /// Moves on to the window of `now`. Returns false if only a new read could do that.
    pub(crate) fn advance(&mut self, now: Timestamp) -> bool {
        if let Total::Known { spent, .. } = &mut self.total
            && now >= self.window.end
        {
            // Any spend in the new window would have passed through here.
            *spent = Spend::default();
            self.window = self.calendar.window(now);
        }
        self.window.contains(now)
    }

    pub(crate) fn finish_reading(&mut self, stored: Spend, read_through: LedgerPosition) {
        if let Total::Reading { settled_meanwhile } = &self.total {
            let missed = settled_meanwhile.iter().filter(|settled| settled.position > read_through);
            let spent = missed.fold(stored, |sum, settled| sum + settled.spend);
            self.total = Total::Known { spent, read_through };
        }
    }

    /// Counts a call that was admitted `at`. Returns false if this counter is of no more use.
    pub(crate) fn settle(&mut self, at: Timestamp, settlement: Settlement) -> bool {
        if !self.advance(at) {
            return at < self.window.start;
        }
        match &mut self.total {
            Total::Known { spent, read_through } if settlement.position > *read_through => {
                *spent = *spent + settlement.spend;
            }
            Total::Known { .. } => {}
            Total::Reading { settled_meanwhile } => {
                settled_meanwhile.push(settlement);
                return settled_meanwhile.len() < MAX_PENDING_SETTLEMENTS;
            }
        }
        true
    }
}
