//! Compiles the `tasks` section.

use std::time::Duration;

use secrecy::ExposeSecret;

use super::{Compiler, or_seconds};
use crate::{Callbacks, TaskCapacity, TaskSettings};

const DAY: u64 = 24 * 3600;
const USUAL_RETRIES: u32 = 2;
const MAX_RETRIES: u32 = 20;

impl Compiler<'_> {
    pub(super) fn tasks(&mut self) -> TaskSettings {
        let section = &self.file.tasks;
        let callbacks = section.callbacks.as_ref().map(|given| {
            self.check_key(given.secret.expose_secret(), &["tasks", "callbacks", "secret"]);
            Callbacks { hosts: given.hosts.clone(), secret: given.secret.clone() }
        });
        let bytes = section.max_open_bytes.map_or(1 << 30, |size| size.0);
        TaskSettings {
            deadline: self.task_deadline(),
            answer_deadline: or_seconds(section.answer_deadline, 7 * DAY),
            lock_wait: or_seconds(section.lock_wait, 600),
            retries: self.retries(section.retries, &["tasks", "retries"]),
            retention: section.retention.map_or(Duration::from_secs(7 * DAY), |age| age.0),
            capacity: TaskCapacity {
                tasks: section.max_open.map_or(10_000, u32::from),
                per_caller: section.max_open_per_caller.map_or(1000, u32::from),
                bytes,
                stored_bytes: section.max_stored_bytes.map_or(bytes.max(10 << 30), |size| size.0),
            },
            callbacks,
        }
    }

    pub(super) fn task_deadline(&self) -> Duration {
        or_seconds(self.file.tasks.deadline, DAY)
    }

    pub(super) fn retries(&mut self, given: Option<u32>, path: &[&str]) -> u32 {
        if given > Some(MAX_RETRIES) {
            self.mistake(path, format_args!("the most is {MAX_RETRIES}"));
        }
        given.or(self.file.tasks.retries).unwrap_or(USUAL_RETRIES)
    }
}
