//! OpenAI chat completions, from callers and to agents.

mod agent;
mod cap;
mod codec;
mod config;
mod estimate;
mod fold;
mod message;
mod reader;
mod reply;
mod request;
mod rewrite;
mod stream;
mod surcharge;
mod usage;

pub use agent::{Answer, OpenAiAgent, Overrides};
pub use cap::Cap;
pub use codec::{Completion, check_files};
pub use config::{CapField, OpenAiConfig};
pub use message::{Message, Role};
pub use reader::{Reader, completion_text, streamed_text};
pub(crate) use reply::as_error_object;
pub use request::{ChatRequest, InvalidRequest};
pub use stream::{ChatStream, DONE_EVENT};
pub use surcharge::{Raises, Surcharge};

pub use crate::http::CREDENTIAL_HEADERS;
pub use fold::fold_stream;
