//! The `tls` sections. Every file is PEM, and its path is relative to the policy.

use schemars::JsonSchema;
use serde::Deserialize;

/// A listener's certificate. The files are read again when they change.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListenerTlsSection {
    /// The certificate, and then any intermediates.
    pub cert_file: String,
    /// Its private key.
    pub key_file: String,
    /// The authorities of client certificates.
    pub client_ca_file: Option<String>,
}

/// The certificates for calls to one agent.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentTlsSection {
    /// The authorities to trust, in place of the system's.
    pub ca_file: Option<String>,
    /// Usher's own certificate, for mutual TLS.
    pub cert_file: Option<String>,
    /// Its private key.
    pub key_file: Option<String>,
}
