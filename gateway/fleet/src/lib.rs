//! What is known of the agents beyond the policy: their health, what they offer, their listed
//! prices, and who has registered.

#![expect(missing_docs, reason = "its items are public only to the gateway's other crates")]

pub mod pins;

mod catalogue;
mod health_checker;
mod registry;
mod toolbox;

pub use self::catalogue::LiveCatalogue;
pub use self::health_checker::HealthChecker;
pub use self::registry::Registry;
pub use self::toolbox::{Tool, Toolbox};
