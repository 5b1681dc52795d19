//! What the gateway tells other systems: metrics, traces and budgets' standings.

#![expect(missing_docs, reason = "its items are public only to the gateway's other crates")]

pub mod budgets;
pub mod user_budgets;

mod gen_ai;
mod health;
mod metrics;
mod traces;

pub use self::gen_ai::call_name;
pub use self::health::{AgentHealth, LastError};
pub use self::metrics::{Metrics, Readings};
pub use self::traces::{Attributes, Span, Traces};
