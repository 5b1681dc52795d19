//! The `tasks` section.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use crate::{Age, ByteCount, HostPattern, Wait};

/// Requests that run in the background, and workflows' runs.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TasksSection {
    /// How long a task may wait and work. The default is 24h.
    pub deadline: Option<Wait>,
    /// How long it may wait for a person. The default is 7d.
    pub answer_deadline: Option<Wait>,
    /// How long a step waits for an A2A task that an earlier holder of its lock left running,
    /// before it asks a person. The default is 10m.
    pub lock_wait: Option<Wait>,
    /// How often a call that failed is made again, if that is safe. The default is 2.
    pub retries: Option<u32>,
    /// How long a task is kept after its end. The default is 7d.
    pub retention: Option<Age>,
    /// The most tasks that have not ended. The default is 10000.
    pub max_open: Option<NonZeroU32>,
    /// The same for one caller. The default is 1000.
    pub max_open_per_caller: Option<NonZeroU32>,
    /// The most that their requests may hold together. The default is 1GiB.
    pub max_open_bytes: Option<ByteCount>,
    /// The same with the tasks that have ended and are still kept. Requests under 64KiB are not
    /// counted. The default is 10GiB, or `max_open_bytes` if that is more.
    pub max_stored_bytes: Option<ByteCount>,
    /// Where results may be posted. Without this, nowhere.
    pub callbacks: Option<CallbacksSection>,
}

/// Callback URLs and A2A's push notifications.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallbacksSection {
    /// The hosts that may be posted to.
    pub hosts: Vec<HostPattern>,
    /// The key that signs each post.
    #[schemars(with = "String")]
    pub secret: SecretString,
}
