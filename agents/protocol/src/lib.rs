//! The message model, and the codecs of the protocols that Usher speaks. Nothing here does I/O.
//!
//! A [`Request`] holds the caller's bytes and a cheap [`Index`] of them. It is decoded to the
//! neutral [`Prompt`] only for an agent of another protocol, whose output comes back as [`Delta`]s
//! and an [`Answer`]. Each model API is one implementation of [`Api`].

pub mod a2a;
pub mod anthropic;
pub mod mcp;
pub mod memory;
pub mod number;
pub mod openai;
pub mod openapi;
pub mod rpc;
pub mod schema;
pub mod sse;
pub mod tokens;
pub mod value;

mod answer;
mod apis;
mod cap;
mod diagnosis;
mod draft;
mod error;
mod hosted;
mod index;
mod json;
mod json_body;
mod manifest;
mod message;
mod prompt;
mod protocol;
mod request;
mod secrets;
mod surcharge;
mod transcript;
mod usage;

pub use answer::{Answer, AnswerState, Delta, StopReason};
pub use apis::{api_named, replayable};
pub use cap::{Cap, CapField};
pub use diagnosis::{AccountFault, Culprit, Diagnosis, Effect, Retry, SHOULD_RETRY};
pub use draft::Draft;
pub use error::{AgentError, InvalidRequest, Refusal, Wait, as_error_object};
pub use index::{Index, IndexedMessage};
pub use json_body::JsonBody;
pub use manifest::{DeclaredSkill, Manifest};
pub use message::{
    File, Message, Part, Reasoning, Source, Speaker, ToolCall, ToolResult, data_of, text_of,
};
pub use prompt::{Effort, Prompt, ResponseFormat, Sampling, Tool, ToolChoice, Untranslatable};
pub use protocol::Protocol;
pub use request::{
    A2aSend, Api, ApiError, Encoder, Envelope, EventKind, Fragment, Fragments, McpCall, Overrides,
    Request, Wire,
};
pub use secrets::Secrets;
pub use surcharge::{Raises, Surcharge};
pub use transcript::{Item, Transcript};
pub use usage::{Meter, Metered, Usage};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
