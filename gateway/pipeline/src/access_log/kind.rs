//! The kinds of request, by the names that logs, metrics and traces give them. The path itself is
//! the caller's text, and could hold anything.

use usher_ledger::requests::{ROUTE_ENDPOINT, STEP_ENDPOINT};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestKind {
    /// The label `endpoint`.
    pub name: &'static str,
    /// The method and the route, where there is only one.
    pub span_name: &'static str,
}

impl RequestKind {
    pub const ROUTE: Self = Self::new(ROUTE_ENDPOINT, "POST /v1/route");
    /// A background task's call, or a turn of a workflow's run.
    pub const TASK: Self = Self::new("task", "task");
    /// A call of a workflow's step.
    pub const STEP: Self = Self::new(STEP_ENDPOINT, "step");
    /// Health checks, which are never reported, since they would drown out the requests.
    pub const PROBE: Self = Self::new("probe", "HTTP");
    pub const OTHER: Self = Self::new("other", "HTTP");

    pub const fn new(name: &'static str, span_name: &'static str) -> Self {
        Self { name, span_name }
    }
}
