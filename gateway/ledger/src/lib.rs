//! What Usher accounts for: the ledger of calls, reports on it, the request log and the audit log.
//!
//! Each part owns its tables' SQL, and adds its queries to [`usher_store::Store`] through one of the
//! extension traits that are exported here.

#![expect(missing_docs, reason = "an internal crate, which documents only what a name cannot say")]

mod attempts;
pub mod audit;
mod charges;
mod copy;
pub mod correction;
mod entry;
pub mod erasure;
mod fold;
mod hand_overs;
mod journal;
pub mod keys;
mod leases;
mod ledger;
mod recent;
mod record;
pub mod recovery;
mod replicas;
pub mod report;
pub mod requests;
mod roster;
mod sealer;
mod spend;
mod store;
mod sums;
#[cfg(test)]
mod tests;
mod tidy;
pub mod totals;

pub use self::attempts::{CallFilter, CorrectedAttempt, RequestCharges};
pub use self::audit::store::{AuditStore, ExtendChain};
pub use self::entry::{Choice, Entry};
pub use self::journal::FOLD_INTERVAL;
pub use self::ledger::Ledger;
pub use self::recent::{Profile, RecentUsage};
pub use self::record::{Kind, Outcome, Payer, Record};
pub use self::replicas::{Decide, News, ReplicaStore};
pub use self::report::store::ReportStore;
pub use self::requests::search::{RequestFilter, TextWanted};
pub use self::requests::store::{FoundRequest, Refusals, RequestCount, RequestPage, RequestStore};
pub use self::roster::{RosterOutcome, RosterStore, RosterUpdate};
pub use self::sealer::Sealer;
pub use self::store::LedgerStore;
