//! Logs go to standard error. `USHER_LOG` sets the level.

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

/// Lines that may wait for a slow reader. Beyond that, lines are dropped rather than requests delayed.
const BUFFERED_LINES: usize = 16 * 1024;

/// Only Usher's own crates may log: a library's messages can quote headers and bodies.
fn filter(default: LevelFilter) -> Targets {
    let level = std::env::var("USHER_LOG").ok().and_then(|level| level.parse().ok());
    Targets::new().with_target("usher", level.unwrap_or(default))
}

/// One JSON object a line. Dropping the result writes what is still buffered.
pub(crate) fn for_machines() -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(BUFFERED_LINES)
        .finish(std::io::stderr());
    let lines = fmt::layer().json().flatten_event(true).with_target(false).with_writer(writer);
    registry().with(lines).with(filter(LevelFilter::INFO)).init();
    guard
}

/// Warnings alone, as plain text.
pub(crate) fn for_people() {
    let lines = fmt::layer().without_time().with_target(false).with_writer(std::io::stderr);
    registry().with(lines).with(filter(LevelFilter::WARN)).init();
}
