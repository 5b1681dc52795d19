//! What a caller or an agent speaks.

use std::fmt;

/// What a caller or an agent speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// OpenAI chat completions.
    OpenAi,
    /// Anthropic's Messages API.
    Anthropic,
    /// Agent2Agent.
    A2a,
    /// The Model Context Protocol.
    Mcp,
    /// None: the agent is a graph of calls to others, which the gateway makes itself.
    Workflow,
}

impl Protocol {
    /// Whether it is a model API: stateless, with tools, models and an output cap.
    pub fn is_model(self) -> bool {
        !self.describes_itself() && self != Self::Workflow
    }

    /// Whether its agents tell their own skills, and seldom their usage.
    pub fn describes_itself(self) -> bool {
        matches!(self, Self::A2a | Self::Mcp)
    }

    /// Its key in the policy.
    pub fn key(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::A2a => "a2a",
            Self::Mcp => "mcp",
            Self::Workflow => "workflow",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OpenAi => "OpenAI",
            Self::Anthropic => "Anthropic",
            Self::A2a => "A2A",
            Self::Mcp => "MCP",
            Self::Workflow => "Usher workflow",
        })
    }
}
