//! Usher's database, on SQLite or PostgreSQL: the driver, the migrations, and every table except
//! those of `usher-ledger`.
//!
//! Each module adds its own tables' queries to [`Store`]. A crate above this one writes its queries
//! with [`driver`], and includes these tables in its transactions through [`statements`].

#![expect(missing_docs, reason = "an internal crate, which documents only what a name cannot say")]

mod alerts;
mod callbacks;
mod choices;
mod connections;
mod copy;
pub mod driver;
mod end_user;
mod folder;
mod journals;
mod keys;
mod kv;
mod locks;
mod messages;
mod migrations;
mod payloads;
mod pins;
mod policy;
mod prune;
mod registrations;
mod replicas;
mod revisions;
mod routing_history;
mod samples;
mod settings;
pub mod statements;
mod store;
mod tables;
mod task_state;
mod tasks;
pub mod time;
mod verdicts;

pub use self::callbacks::Callback;
pub use self::connections::StoredConnection;
pub use self::end_user::EndUser;
pub use self::folder::{Ownership, StateFolder, replace_file};
pub use self::journals::{JournalPlace, Journals};
pub use self::keys::{KEY_PREFIX, StoredKey, new_key};
pub use self::kv::{KvEntry, Listing, TaskFilter, TaskPage, hash_key};
pub use self::locks::LockRow;
pub use self::payloads::Payload;
pub use self::policy::{PolicyVersion, Publish};
pub use self::prune::Cutoffs;
pub use self::registrations::Registration;
pub use self::replicas::{Replica, ReplicaState};
pub use self::revisions::Revisions;
pub use self::routing_history::{Accuracy, DecisionCounts};
pub use self::samples::StoredSample;
pub use self::store::{Page, STORE_IS_DOWN, Store};
pub use self::tables::{Retention, TABLES, Table};
pub use self::task_state::TaskState;
pub use self::tasks::{Full, StoredTask, TaskQuery, TaskRow};
pub use self::verdicts::{NewVerdict, StoredVerdict, VerdictSource, VerdictState};
