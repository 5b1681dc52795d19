//! Keeps the slow steps of large requests from holding up the I/O threads.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::Poll;

use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use usher_protocol::memory::RequestMemory;

/// Runs `work`. While that handles something large, its thread first hands its other tasks to
/// another. Such steps take turns, on at most half of the cores.
pub(crate) async fn offloading<T>(memory: RequestMemory, work: impl Future<Output = T>) -> T {
    static PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2))
    });
    let mut work = pin!(work);
    let mut turn = None;
    poll_fn(|task| {
        if turn.is_none() && memory.take_slow_step() {
            turn = Some(Box::pin(PERMITS.acquire()));
        }
        let Some(waiting) = &mut turn else { return work.as_mut().poll(task) };
        let Poll::Ready(_permit) = waiting.as_mut().poll(task) else { return Poll::Pending };
        turn = None;
        block_in_place(|| work.as_mut().poll(task))
    })
    .await
}
