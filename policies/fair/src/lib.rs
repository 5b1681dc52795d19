//! Fair shares of what callers have in common.
//!
//! What is held, such as memory or connections, is a [`FairPool`], or follows [`fits_share`] where
//! the store does the counting. What is waited for, such as the encoder or an agent, has a
//! [`FairQueue`].

mod pool;
mod queue;

pub use self::pool::{FairPool, Reservation, Share, fits_share};
pub use self::queue::FairQueue;
