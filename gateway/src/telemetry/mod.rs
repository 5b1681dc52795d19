//! What the gateway tells other systems: metrics, traces and budget alerts.

pub(crate) mod alerts;
mod gen_ai;
mod health;
mod metrics;
mod traces;

pub(crate) use self::gen_ai::call_name;
pub(crate) use self::health::{AgentHealth, LastError};
pub(crate) use self::metrics::{Metrics, Readings};
pub(crate) use self::traces::{Span, Traces};
