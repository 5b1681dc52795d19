//! Keeps an agent's credentials out of the error messages that it sends back.

use secrecy::{ExposeSecret, SecretString};

use crate::error::{AgentError, shortened};
use crate::rpc::RpcError;

/// Shorter values are switches such as `true` or `v1`, and blanking them would garble the message.
const SHORTEST_SECRET: usize = 6;

/// The values that Usher sends to one agent and must show to nobody.
#[derive(Debug, Default)]
pub struct Secrets(Vec<SecretString>);

impl Secrets {
    /// Adds a header's value, a query's or a variable's.
    pub fn add(&mut self, value: &str) {
        // Of `Bearer abc`, an agent is as likely to quote `abc` alone.
        let words = value.split_whitespace().skip(1);
        for secret in [value].into_iter().chain(words) {
            if secret.len() >= SHORTEST_SECRET {
                self.0.push(secret.into());
                self.0.push(secret.replace('/', "\\/").into());
            }
        }
    }

    /// `text` without any of them.
    pub fn blank_out(&self, text: &str) -> String {
        let blank = |text: String, secret: &SecretString| {
            text.replace(secret.expose_secret(), "[redacted]")
        };
        self.0.iter().fold(text.to_owned(), blank)
    }

    /// An error that an agent reported in its answer, made safe to pass on.
    pub fn reported(&self, message: &str) -> AgentError {
        AgentError::Reported(shortened(self.blank_out(message)))
    }

    /// The same for a JSON-RPC error.
    pub fn rpc_error(&self, error: &RpcError) -> AgentError {
        let data = serde_json::from_str(&self.blank_out(&error.data.to_string()));
        AgentError::Rpc(Box::new(RpcError {
            code: error.code,
            message: shortened(self.blank_out(&error.message)),
            data: data.unwrap_or_default(),
        }))
    }
}
