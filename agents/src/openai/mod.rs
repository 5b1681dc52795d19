//! OpenAI chat completions, from callers and to agents.

mod agent;
mod codec;
mod config;
mod estimate;
mod fold;
mod message;
mod reply;
mod request;
mod rewrite;
mod stream;

pub use agent::{Answer, OpenAiAgent};
pub use codec::{Completion, check_files, streamed_text};
pub use config::{CapField, OpenAiConfig};
pub use message::{Message, Role};
pub(crate) use reply::as_error_object;
pub use reply::completion_text;
pub use request::{ChatRequest, InvalidRequest};
pub use stream::{ChatStream, DONE_EVENT};

pub use crate::http::CREDENTIAL_HEADERS;
pub use fold::fold_stream;
