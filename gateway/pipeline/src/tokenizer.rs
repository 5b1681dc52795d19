//! Runs the tokenizer off the I/O threads.

use std::sync::LazyLock;

use tokio::sync::Semaphore;
use usher_protocol::{Index, tokens};

/// Up to this size, a count costs less than handing it to another thread.
const SHORT_TOKENS: u64 = 2 << 10;
/// Longer texts have a queue of their own, so that a short one never waits for them.
const LONG_TOKENS: u64 = 64 << 10;

/// Runs a long `count` off the I/O threads, a core's worth at a time. `None` if it crashed.
pub(crate) async fn with_tokenizer<T: Send + 'static>(
    most_tokens: u64,
    count: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    static PERMITS: LazyLock<[Semaphore; 2]> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        [cores, cores.div_ceil(2)].map(Semaphore::new)
    });
    if most_tokens <= SHORT_TOKENS && tokens::is_loaded() {
        return Some(count());
    }
    let permit = PERMITS[usize::from(most_tokens > LONG_TOKENS)].acquire().await.ok()?;
    tokio::task::spawn_blocking(move || (count(), permit).0).await.ok()
}

/// A request's input by the tokenizer or, if that crashed, the most that it can be.
pub async fn count_input(index: &Index) -> u64 {
    let counted = index.clone();
    with_tokenizer(index.input_ceiling(), move || counted.count_input())
        .await
        .unwrap_or_else(|| index.input_ceiling())
}
