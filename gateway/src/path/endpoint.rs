//! The kinds of request, by the names that logs, metrics and traces give them. The path itself is
//! the caller's text, and could hold anything.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Chat,
    Route,
    Models,
    Usage,
    A2a,
    Mcp,
    /// Following background tasks.
    Tasks,
    /// A background task's call, or a turn of a workflow's run.
    Task,
    /// A call of a workflow's step.
    Step,
    /// A2A's card and MCP's metadata.
    Discovery,
    /// A recorded request that an operator sent again.
    Resend,
    /// Health checks, which are never reported, since they would drown out the requests.
    Probe,
    Other,
}

impl Endpoint {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Route => "route",
            Self::Models => "models",
            Self::Usage => "usage",
            Self::A2a => "a2a",
            Self::Mcp => "mcp",
            Self::Tasks => "tasks",
            Self::Task => "task",
            Self::Step => "step",
            Self::Discovery => "discovery",
            Self::Resend => "resend",
            Self::Probe => "probe",
            Self::Other => "other",
        }
    }

    pub(super) fn span_name(self) -> &'static str {
        match self {
            Self::Chat => "POST /v1/chat/completions",
            Self::Route => "POST /v1/route",
            Self::Models => "GET /v1/models",
            Self::Usage => "GET /v1/usage",
            Self::Resend => "POST /api/requests/{id}/resend",
            Self::A2a => "POST /a2a",
            Self::Mcp => "POST /mcp",
            Self::Task => "task",
            Self::Step => "step",
            Self::Tasks | Self::Discovery | Self::Probe | Self::Other => "HTTP",
        }
    }
}
