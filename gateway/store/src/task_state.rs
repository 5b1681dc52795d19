//! The states of tasks, steps and calls.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where a task, a step or a call stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    /// A step that has not begun.
    Pending,
    /// A step that waits for its lock.
    Waiting,
    #[default]
    Queued,
    /// A call in this state may have been sent.
    Working,
    InputRequired,
    NeedsDecision,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

impl TaskState {
    pub const OF_TASKS: [Self; 8] = [
        Self::Queued,
        Self::Working,
        Self::InputRequired,
        Self::NeedsDecision,
        Self::Completed,
        Self::Failed,
        Self::Canceled,
        Self::Rejected,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Waiting => "waiting",
            Self::Queued => "queued",
            Self::Working => "working",
            Self::InputRequired => "input_required",
            Self::NeedsDecision => "needs_decision",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::Rejected => "rejected",
        }
    }

    /// Whether it goes on by itself.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Waiting | Self::Queued | Self::Working)
    }

    /// Whether it waits for a person.
    pub fn is_paused(self) -> bool {
        matches!(self, Self::InputRequired | Self::NeedsDecision)
    }

    pub fn has_ended(self) -> bool {
        !self.is_active() && !self.is_paused()
    }

    pub fn phase(self) -> &'static str {
        match self {
            _ if self.is_active() => "active",
            _ if self.is_paused() => "paused",
            _ => "ended",
        }
    }
}
