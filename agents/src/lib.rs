//! Wire formats and clients for the agents behind Usher.
//!
//! This crate knows how to read a request, call an agent and count what the call used. It knows
//! nothing of callers, routing, prices or the store.

pub mod buffer;
pub mod http;
pub mod openai;
pub mod sse;
pub mod tokens;

mod error;
mod json;
mod secrets;
mod usage;

pub use error::{AgentError, Refusal, Wait};
pub use usage::{Meter, Metered, Usage};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
