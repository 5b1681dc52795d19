//! What a caller or an agent speaks.

use std::fmt;

/// What a caller or an agent speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// OpenAI's chat completions, Responses or embeddings.
    OpenAi,
    /// Anthropic's Messages API.
    Anthropic,
    /// Agent2Agent.
    A2a,
    /// The Model Context Protocol.
    Mcp,
    /// Any JSON service, by the policy's templates.
    Http,
    /// A service whose OpenAPI document makes a tool of each operation.
    OpenApi,
    /// None: the agent is a graph of calls to others, which the gateway makes itself.
    Workflow,
}

impl Protocol {
    /// Whether it is a model API: stateless, with tools, models and an output cap.
    pub fn is_model(self) -> bool {
        matches!(self, Self::OpenAi | Self::Anthropic)
    }

    /// Whether its agents offer tools, and hold no conversation.
    pub fn offers_tools(self) -> bool {
        matches!(self, Self::Mcp | Self::OpenApi)
    }

    /// Whether its agents may keep a conversation, under an id of their own.
    pub fn keeps_conversations(self) -> bool {
        matches!(self, Self::A2a | Self::Http)
    }

    /// Whether its agents tell their own skills, and seldom their usage.
    pub fn describes_itself(self) -> bool {
        self == Self::A2a || self.offers_tools()
    }

    /// Its key in the policy.
    pub fn key(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::A2a => "a2a",
            Self::Mcp => "mcp",
            Self::Http => "http",
            Self::OpenApi => "openapi",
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
            Self::Http => "HTTP",
            Self::OpenApi => "OpenAPI",
            Self::Workflow => "Usher workflow",
        })
    }
}
