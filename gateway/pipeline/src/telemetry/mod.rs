//! What the gateway tells other systems: metrics and traces.

mod gen_ai;
mod health;
mod metrics;
mod traces;

pub use self::gen_ai::call_name;
pub use self::health::{AgentHealth, LastError};
pub use self::metrics::{Metrics, Readings};
pub use self::traces::{Span, Traces};
