//! Keeps an agent's credentials out of the error messages that it sends back.

use secrecy::{ExposeSecret, SecretString};

/// Shorter values are switches such as `true` or `v1`, and blanking them would garble the message.
const SHORTEST_SECRET: usize = 6;

/// The values that Usher sends to one agent and must show to nobody.
#[derive(Debug, Default)]
pub(crate) struct Secrets(Vec<SecretString>);

impl Secrets {
    pub(crate) fn add(&mut self, value: &str) {
        // Of `Bearer abc`, an agent is as likely to quote `abc` alone.
        let words = value.split_whitespace().skip(1);
        for secret in [value].into_iter().chain(words) {
            if secret.len() >= SHORTEST_SECRET {
                self.0.push(secret.into());
                self.0.push(secret.replace('/', "\\/").into());
            }
        }
    }

    pub(crate) fn blank_out(&self, text: &str) -> String {
        let blank = |text: String, secret: &SecretString| {
            text.replace(secret.expose_secret(), "[redacted]")
        };
        self.0.iter().fold(text.to_owned(), blank)
    }
}
