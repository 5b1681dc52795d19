//! A2A. Within Usher everything is JSON in the shape of 1.0, unknown fields and all;
//! [`Dialect`] translates at the edges.

pub mod rest;

mod codec;
mod dialect;
mod push;
mod reader;
mod task;
mod usage;

pub use codec::{AGENT, USER, message, read_parts, transcript, write_part};
pub use dialect::{Dialect, Method};
pub use push::PushConfig;
pub use reader::{Reader, Told};
pub use task::{Task, TaskState, ends_turn, rename_ids};

/// The task does not exist, or is not the caller's.
pub const TASK_NOT_FOUND: i64 = -32001;
/// The task has ended.
pub const TASK_NOT_CANCELABLE: i64 = -32002;
/// Push notifications are not offered.
pub const PUSH_NOT_SUPPORTED: i64 = -32003;
/// The task's state does not allow this.
pub const UNSUPPORTED_OPERATION: i64 = -32004;
/// The version is not offered.
pub const VERSION_NOT_SUPPORTED: i64 = -32009;

/// The `reason` that 1.0 gives one of its own error codes.
pub fn reason(code: i64) -> Option<&'static str> {
    let reasons = [
        "TASK_NOT_FOUND",
        "TASK_NOT_CANCELABLE",
        "PUSH_NOTIFICATION_NOT_SUPPORTED",
        "UNSUPPORTED_OPERATION",
        "CONTENT_TYPE_NOT_SUPPORTED",
        "INVALID_AGENT_RESPONSE",
        "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
        "EXTENSION_SUPPORT_REQUIRED",
        "VERSION_NOT_SUPPORTED",
    ];
    reasons.get(usize::try_from(TASK_NOT_FOUND.checked_sub(code)?).ok()?).copied()
}
