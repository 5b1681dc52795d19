//! Runs the tokenizer off the I/O threads.

use std::sync::LazyLock;

use tokio::sync::Semaphore;
use usher_protocol::Index;

/// Runs `count` off the I/O threads, a core's worth at a time. `None` if it crashed.
pub(crate) async fn with_tokenizer<T: Send + 'static>(
    count: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    static PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))
    });
    let permit = PERMITS.acquire().await.ok()?;
    tokio::task::spawn_blocking(move || (count(), permit).0).await.ok()
}

/// A request's input by the tokenizer or, if that crashed, the most that it can be.
pub async fn count_input(index: &Index) -> u64 {
    let counted = index.clone();
    with_tokenizer(move || counted.count_input()).await.unwrap_or_else(|| index.input_ceiling())
}
