//! How any JSON service is called, and how its reply is read.

use http::{HeaderName, Method};
use secrecy::SecretString;

use super::AgentUrl;
use crate::template::Template;

/// A service that the policy describes by templates.
#[derive(Debug)]
pub struct HttpService {
    /// Its host, which no template can change.
    pub url: AgentUrl,
    /// The method.
    pub method: Method,
    /// The URL's path, with its references.
    pub path: String,
    /// Its query, with its references.
    pub query: Option<SecretString>,
    /// The headers whose values have references.
    pub headers: Vec<(HeaderName, SecretString)>,
    /// The request's body.
    pub body: Option<Template>,
    /// How to read what it sends back.
    pub reply: ReplyTemplates,
}

/// Where each thing is in a reply, or in one event of a stream.
#[derive(Debug)]
pub struct ReplyTemplates {
    /// The answer.
    pub answer: Template,
    /// What makes the reply a failure.
    pub error: Option<Template>,
    /// The service's id for the conversation. Without this, Usher makes one.
    pub conversation: Option<Template>,
    /// The count of the input.
    pub input_tokens: Option<Template>,
    /// The count of the output.
    pub output_tokens: Option<Template>,
    /// The names of the events that hold the answer. If empty, any may.
    pub events: Vec<String>,
    /// Whether each event holds the whole answer so far, and not its next piece.
    pub has_snapshots: bool,
}
