//! What is known of the agents beyond the policy: their health, what they offer, and who has
//! registered.

mod registry;
mod scout;
mod toolbox;

pub(crate) use self::registry::Registry;
pub(crate) use self::scout::Scout;
pub(crate) use self::toolbox::{Tool, Toolbox};
