//! The `callers` and `jwt` sections.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_router_config::OneOrMany;

use super::{BudgetSection, LimitsSection, RateSection, blank_means_none};
use crate::backend::AgentUrl;
use crate::jwt::ClaimNames;

/// A program or person that sends requests.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CallerSection {
    /// Its API key, or several during a rotation. It may instead use `usher keys` or JWTs.
    #[schemars(with = "OneOrMany<String>")]
    pub key: OneOrMany<SecretString>,
    /// The client certificates that stand for it, each by its DNS, URI, email or common name.
    pub certificate: OneOrMany<String>,
    /// Serve requests that have no credential as this caller.
    pub anonymous: bool,
    /// The team whose limits it shares.
    pub team: Option<String>,
    /// Tags for all its calls, by which cost can be reported. A request cannot override them.
    pub tags: IndexMap<String, String>,
    /// The agents that it may use. The default is its team's, or else all but the `internal` ones.
    #[serde(deserialize_with = "blank_means_none")]
    pub agents: Option<Vec<String>>,
    /// The MCP tools that it may use, as `agent/tool`, where `*` stands for any text. The default
    /// is every tool of its agents.
    #[serde(deserialize_with = "blank_means_none")]
    pub tools: Option<Vec<String>>,
    /// Whether `/mcp` lists only `find_tools` and `call_tool` for it.
    pub tool_search: bool,
    /// The agent whose own key this is, for calls to other agents.
    pub acts_as: Option<String>,
    /// Whether its calls must carry the call path of a request that its agent is serving.
    pub require_call_path: bool,
    /// How fast it may call.
    pub rate: RateSection,
    /// How much it may spend.
    pub budget: OneOrMany<BudgetSection>,
    /// Limits for each of its end users, who are named by a JWT or by the request's `user`.
    pub per_user: Option<LimitsSection>,
}

/// Some callers, with limits that they share.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TeamSection {
    /// The agents that its callers may use. A caller's own list can only narrow this.
    #[serde(deserialize_with = "blank_means_none")]
    pub agents: Option<Vec<String>>,
    /// The same for tools, as `agent/tool`, where `*` stands for any text.
    #[serde(deserialize_with = "blank_means_none")]
    pub tools: Option<Vec<String>>,
    /// How fast they may call, together.
    pub rate: RateSection,
    /// How much they may spend, together.
    pub budget: OneOrMany<BudgetSection>,
}

/// An issuer of JWTs. It needs one of `secret`, `public_key`, `public_key_file` and `jwks_url`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JwtSection {
    /// What `iss` must be.
    pub issuer: String,
    /// What `aud` must include.
    pub audience: OneOrMany<String>,
    /// The claim that holds the audience, in place of `aud`. Cognito's access tokens have it in `client_id`.
    pub audience_claim: Option<String>,
    /// A shared secret of at least 32 bytes.
    #[schemars(with = "Option<String>")]
    pub secret: Option<SecretString>,
    /// An RSA, EC or Ed25519 public key in PEM form.
    pub public_key: Option<String>,
    /// A file, relative to the policy, that holds such a key.
    pub public_key_file: Option<String>,
    /// Where the issuer publishes its keys.
    pub jwks_url: Option<AgentUrl>,
    /// The authorities to trust for `jwks_url`, in place of the system's.
    pub ca_file: Option<String>,
    /// The algorithms to accept, such as RS256. The default is all that suit the key.
    pub algorithms: Option<Vec<String>>,
    /// The caller that these tokens act as, unless `claims.caller` names one.
    pub caller: Option<String>,
    /// Which claims say who is calling.
    #[serde(default)]
    pub claims: ClaimNames,
    /// The team for each value of `claims.team` that is not a team's own name, such as a group's id.
    #[serde(default)]
    pub teams: IndexMap<String, String>,
    /// The scopes that an MCP client is told to ask this issuer for.
    #[serde(default)]
    pub scopes: OneOrMany<String>,
}
