//! The stages that every request passes through, and the services that they share.
//!
//! A frontend calls [`identify`] and [`pace`], decodes the request into a [`Turn`], and sends an
//! [`Exchange`] down the [`Pipeline`]. It gets back a stream of frames that ends in a response.
//! The order of the stages is in `stages/mod.rs`.

#![expect(missing_docs, reason = "its items are public only to the gateway's other crates")]

pub mod credentials;
pub mod headers;
pub mod heartbeat;
pub mod replicas;
pub mod routing;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

mod access_log;
mod answer_cache;
mod attempt;
mod consult;
mod decision_log;
mod delegation;
mod entry;
mod error;
mod exchange;
mod idempotency;
mod kv;
mod oauth;
mod owner;
mod plan;
mod reporting;
mod route;
mod scoreboard;
mod services;
mod snapshot;
mod stage;
mod stages;
mod sticky_routes;
mod stored_request;
mod tags;
mod thread;
mod tokenizer;
mod turn;

pub use access_log::{AccessLog, RequestKind};
pub use attempt::check_output;
pub use consult::{Consultation, consult};
pub use delegation::{Lineage, Sender};
pub use entry::{authenticate_operator, discover_as_sender, identify, pace};
pub use error::{Error, Failure, bounded, unreadable};
pub use exchange::Exchange;
pub use idempotency::{Claim, Claimed, IdempotencyKey, StoredResponse};
pub use oauth::Principal;
pub use owner::{Owner, is_guessable};
pub use plan::{Plan, Room};
pub use services::{Context, STORE_POLL_INTERVAL, Services};
pub use snapshot::{IndexSpend, Snapshot, Sources};
pub use stage::{Next, ResponseStream, Stage};
pub use stages::{Guards, Pipeline};
pub use stored_request::StoredRequest;
pub use thread::{Thread, ThreadName, TurnEnd};
pub use tokenizer::count_input;
pub use turn::{Edits, Hints, Turn, needs_of};
