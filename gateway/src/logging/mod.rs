//! Logs go to standard error. `USHER_LOG` sets the level.

mod json;

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

/// What may wait for a slow reader. Beyond that, lines are dropped rather than requests delayed.
const MAX_PENDING_BYTES: usize = 8 << 20;
/// Under load, lines are written this often. Waking a thread for each cost a tenth of a request.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);
const EXIT_WAIT: Duration = Duration::from_secs(1);

static PENDING: Mutex<Pending> =
    Mutex::new(Pending { lines: Vec::new(), dropped: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();

struct Pending {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

/// Only Usher's own crates may log: a library's messages can quote headers and bodies.
fn filter(default: LevelFilter) -> Targets {
    let level = std::env::var("USHER_LOG").ok().and_then(|level| level.parse().ok());
    Targets::new().with_target("usher", level.unwrap_or(default))
}

/// One JSON object a line. Dropping the result writes what is still pending.
pub(crate) fn for_machines() -> io::Result<FlushOnDrop> {
    thread::Builder::new().name("log".to_owned()).spawn(write_batches)?;
    registry().with(Batch).with(filter(LevelFilter::INFO)).init();
    Ok(FlushOnDrop)
}

/// Warnings alone, as plain text.
pub(crate) fn for_people() {
    let lines = fmt::layer().without_time().with_target(false).with_writer(std::io::stderr);
    registry().with(lines).with(filter(LevelFilter::WARN)).init();
}

struct Batch;

impl<S: Subscriber> Layer<S> for Batch {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = json::line(event);
        let mut pending = PENDING.lock();
        if pending.lines.len() < MAX_PENDING_BYTES {
            pending.lines.extend_from_slice(&line);
        } else {
            pending.dropped += 1;
        }
        CHANGED.notify_all();
    }
}

fn write_batches() {
    loop {
        let mut pending = PENDING.lock();
        CHANGED.wait_while(&mut pending, |pending| pending.lines.is_empty());
        let taken = std::mem::replace(
            &mut *pending,
            Pending { lines: Vec::new(), dropped: 0, is_writing: true },
        );
        drop(pending);
        // With standard error closed there is nobody left to tell.
        drop(io::stderr().write_all(&taken.lines));
        if taken.dropped > 0 {
            tracing::warn!(
                lines = taken.dropped,
                "log lines were dropped, because their reader fell behind"
            );
        }
        PENDING.lock().is_writing = false;
        CHANGED.notify_all();
        thread::sleep(BATCH_INTERVAL);
    }
}

pub(crate) struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let is_busy = |pending: &mut Pending| pending.is_writing || !pending.lines.is_empty();
        CHANGED.wait_while_for(&mut PENDING.lock(), is_busy, EXIT_WAIT);
    }
}
