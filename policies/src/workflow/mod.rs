//! A workflow that has been checked. A run stores it as JSON, and so outlasts edits.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::template::Template;

/// A graph of steps with no cycle.
#[derive(Debug, Serialize, Deserialize)]
pub struct Workflow {
    /// In file order.
    pub steps: IndexMap<String, Step>,
    /// Its answer.
    pub output: Template,
}

impl Workflow {
    /// Every `agent` or `agent/skill` that it may call.
    pub fn targets(&self) -> impl Iterator<Item = &String> {
        let steps = self.steps.values();
        steps.flat_map(|step| step.agents.iter().chain(&step.reviewer).chain(&step.fallback))
    }
}

/// One step.
#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    /// The steps that must finish first.
    pub needs: Vec<String>,
    /// Whom it calls. A step that calls nobody waits for approval.
    pub agents: Vec<String>,
    /// What they are sent, or what the person is shown.
    pub input: Template,
    /// How several answers become one.
    pub merge: Merge,
    /// Who picks one, for [`Merge::Reviewer`].
    pub reviewer: Option<String>,
    /// The longest that each try may take.
    pub timeout: Option<Duration>,
    /// How often a call that failed is made again.
    pub retries: u32,
    /// Whether its calls are safe to run twice, if the step says.
    pub is_idempotent: Option<bool>,
    /// Whom to try when the others have failed.
    pub fallback: Option<String>,
    /// What to do then.
    pub on_failure: OnFailure,
    /// The name of the resource that it holds.
    pub lock: Option<Template>,
    /// Whether its agents get links to large values.
    pub is_by_reference: bool,
}

/// How several agents' answers become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Merge {
    /// The first success.
    First,
    /// The one whose data has the highest `confidence`, and the newest on a tie.
    Confidence,
    /// The one that the `reviewer` picks.
    Reviewer,
    /// A list of them all.
    All,
}

/// What follows a step's failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// The run fails.
    Stop,
    /// The step's last output for the same input is used.
    LastGood,
    /// A person decides.
    Ask,
}
