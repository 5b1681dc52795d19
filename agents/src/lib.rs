//! Wire formats and clients for the agents behind Usher.
//!
//! This crate knows how to read a request, call an agent and count what the call used. It knows
//! nothing of callers, routing, prices or the store.

pub mod a2a;
pub mod buffer;
pub mod http;
pub mod mcp;
pub mod message;
pub mod offer;
pub mod openai;
pub mod pool;
pub mod rpc;
pub mod schema;
pub mod sse;
pub mod tokens;
pub mod value;

mod effect;
mod error;
mod json;
mod link;
mod secrets;
mod usage;

pub use effect::{Effect, SHOULD_RETRY};
pub use error::{AgentError, Refusal, Wait};
pub use link::Link;
pub use message::Protocol;
pub use usage::{Meter, Metered, Usage};

/// Reads an allow-list whose absence allows all. Deleting its last item must not do the same.
pub fn blank_means_none<'de, D: serde::Deserializer<'de>>(
    list: D,
) -> Result<Option<Vec<String>>, D::Error> {
    serde::Deserialize::deserialize(list).map(Some)
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
