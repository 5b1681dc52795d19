//! OpenAI chat completions, from callers and to agents.

mod agent;
mod config;
mod estimate;
mod message;
mod reply;
mod request;
mod rewrite;
mod stream;

pub use agent::{Answer, CREDENTIAL_HEADERS, OpenAiAgent};
pub use config::{CapField, OpenAiConfig};
pub use message::{Message, Role};
pub use reply::completion_text;
pub use request::{ChatRequest, InvalidRequest};
pub use stream::{ChatStream, DONE_EVENT};
