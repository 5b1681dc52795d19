//! Where an agent has a conversation or a task.

use serde::{Deserialize, Serialize};
use usher_protocol::a2a::Told;

/// Where an agent has a conversation or a task. The store keeps this as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Affinity {
    /// The endpoint's id.
    pub endpoint: String,
    /// The version that the endpoint runs.
    pub version: Option<String>,
    /// The agent's own id for the conversation.
    pub context: Option<String>,
    /// The agent's own id for the task.
    pub task: Option<String>,
    /// What the task had said and reported by the end of its last turn.
    pub told: Told,
    /// The id of Usher's background task that has it, and takes any answer to its question.
    #[serde(rename = "kept", default, skip_serializing_if = "Option::is_none")]
    pub background_task: Option<String>,
}
