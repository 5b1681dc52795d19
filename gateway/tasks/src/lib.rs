//! Background tasks and workflows: work that is stored before it is acknowledged, and so outlasts
//! its caller and this process.
//!
//! The store is the truth. One run at a time writes an active task, and every write names the
//! revision before it, so a second writer can only lose. A call is stored as sent before it is sent.

#![expect(missing_docs, reason = "its items are public only to the gateway's other crates")]

mod accept;
mod activity;
mod answers;
mod background;
mod backoff;
mod callbacks;
mod channel;
mod content;
mod control;
mod dead_letters;
mod decision;
mod input;
mod locks;
mod lookup;
mod news;
mod park;
mod queues;
mod record;
mod review;
mod run;
mod runner;
mod status;
mod tasks;
mod transcript;
mod verdicts;
mod view;
mod weak_map;
mod workflow;

pub use self::accept::{Accepted, TaskOptions};
pub use self::background::{Follower, TaskUpdate};
pub use self::callbacks::CallbackTarget;
pub use self::channel::{Channel, NOT_TAKEN};
pub use self::content::Content;
pub use self::input::{SeenRevision, TaskInput};
pub use self::lookup::{find, load, missing, owner};
pub use self::park::park;
pub use self::record::{Task, changed};
pub use self::tasks::{Mirror, Mirrors, Tasks};
pub use self::transcript::Transcript;
pub use self::view::{ShownTask, list};
pub use self::weak_map::WeakMap;
pub use self::workflow::links::PAYLOADS_PATH;
