//! An agent's `workflow`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use usher_router_config::OneOrMany;

use crate::Wait;
use crate::template::Template;
use crate::workflow::{Merge, OnFailure};

/// A graph of calls to other agents.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowSection {
    /// Its steps, by name.
    pub steps: IndexMap<String, StepSection>,
    /// Its answer. The default is the output of the last step that calls an agent.
    pub output: Option<Template>,
}

/// One step. It needs `agent` and `input`, or else `approval`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct StepSection {
    /// The steps that must finish first.
    pub needs: OneOrMany<String>,
    /// Whom it calls, as `agent` or `agent/skill`. Several are called at once.
    pub agent: OneOrMany<String>,
    /// All that they are sent. It can refer to `{{input}}`, and to the steps that it needs.
    pub input: Option<Template>,
    /// What a person is shown, and must approve.
    pub approval: Option<Template>,
    /// How several agents' answers become one. The default is `first`.
    pub merge: Option<Merge>,
    /// The agent that picks one of the answers.
    pub reviewer: Option<String>,
    /// The longest that each try may take, with its wait for the agent.
    pub timeout: Option<Wait>,
    /// How often a call that failed is made again, if that is safe. The default is `tasks.retries`.
    pub retries: Option<u32>,
    /// Whether its calls are safe to run twice. The default is that of each skill or agent.
    pub idempotent: Option<bool>,
    /// The agent to try when the others have failed.
    pub fallback: Option<String>,
    /// What to do when that has failed too. The default is `stop`.
    pub on_failure: Option<OnFailure>,
    /// A resource that only one step at a time may use.
    pub lock: Option<Template>,
    /// Whether its agents get a link in place of each value over 1 MiB.
    pub by_reference: bool,
}
