//! The `admin` section.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_router_config::OneOrMany;

use super::{JwtSection, ListenerTlsSection};
use crate::{Address, Role};

/// The listener for the dashboard, the admin API and metrics.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AdminSection {
    /// The default is 127.0.0.1:8081. A change needs a restart.
    pub listen: Option<Address>,
    /// With `client_ca_file`, operators need a certificate as well as a key.
    pub tls: Option<ListenerTlsSection>,
    /// The key of the operator `admin`.
    #[schemars(with = "Option<String>")]
    pub key: Option<SecretString>,
    /// More operators, by the name that the history and the audit log give them.
    #[serde(default)]
    pub operators: IndexMap<String, OperatorSection>,
    /// Issuers whose JWTs are accepted here. `claims.user` names the operator.
    #[serde(default)]
    pub jwt: OneOrMany<JwtSection>,
    /// Which of those tokens have which role.
    #[serde(default)]
    pub roles: RolesSection,
}

/// A person or program with a key to the admin listener.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperatorSection {
    /// The bearer token.
    #[schemars(with = "String")]
    pub key: SecretString,
    /// What it may do.
    pub role: Role,
}

/// How a token's claims give it a role.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RolesSection {
    /// The claim to read. The default is `groups`.
    pub claim: Option<String>,
    /// Its values that make an admin.
    pub admin: OneOrMany<String>,
    /// Its values that may only read.
    pub read_only: OneOrMany<String>,
}
