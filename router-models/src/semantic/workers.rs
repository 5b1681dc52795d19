//! Threads that run the encoder, away from those that serve requests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use usher_fair::FairQueue;

use crate::RouteError;
use crate::encoder::{EncoderError, threads};

const QUEUE_PER_THREAD: usize = 256;
/// A job that has waited this long is shed, since the fallback or a quick 503 is better than a late answer.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A sender is overloading the encoder when more than this many of its jobs are queued, and the
/// oldest has waited for [`BACKLOG_AGE`]. Its next job is refused at once, not after [`MAX_WAIT`].
const BACKLOG_JOBS: usize = 32;
const BACKLOG_AGE: Duration = Duration::from_millis(200);

/// It is called with `true` to run, or with `false` when it is shed.
type Job = Box<dyn FnOnce(bool) + Send>;

/// A bounded queue and the threads that drain it. They end when it is dropped.
pub(super) struct Workers {
    queue: Arc<Queue>,
    max_wait: Duration,
}

struct Queue {
    /// `None` once the workers should end.
    jobs: Mutex<Option<FairQueue<(Instant, Job)>>>,
    added: Condvar,
}

impl Queue {
    fn next(&self) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        self.added.wait_while(&mut jobs, |jobs| jobs.as_ref().is_some_and(FairQueue::is_empty));
        Some(jobs.as_mut()?.pop()?.1)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        *self.queue.jobs.lock() = None;
        self.queue.added.notify_all();
    }
}

impl Workers {
    pub(super) fn start(count: usize, is_batch: bool) -> Result<Self, EncoderError> {
        let jobs = Mutex::new(Some(FairQueue::new(count * QUEUE_PER_THREAD)));
        let max_wait = if is_batch { Duration::MAX } else { MAX_WAIT };
        let workers = Self { queue: Arc::new(Queue { jobs, added: Condvar::new() }), max_wait };
        for _ in 0..count {
            let queue = Arc::clone(&workers.queue);
            threads::single_thread_pool()?.spawn(move || {
                if !is_batch {
                    threads::enable_yielding();
                }
                while let Some(job) = queue.next() {
                    // A panic in a library fails its one request, whose reply channel closes.
                    drop(catch_unwind(AssertUnwindSafe(|| job(true))));
                }
            });
        }
        Ok(workers)
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.jobs.lock().as_ref().map_or(0, FairQueue::len)
    }

    /// Queues `work` and waits for its result. Senders are served round-robin.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        sender: &str,
        work: impl FnOnce() -> Result<T, EncoderError> + Send + 'static,
    ) -> Result<T, RouteError> {
        let (reply, result) = oneshot::channel();
        let queued = Instant::now();
        let max_wait = self.max_wait;
        let job: Job = Box::new(move |may_run: bool| {
            if !may_run || queued.elapsed() > max_wait {
                drop(reply.send(Err(RouteError::Overloaded)));
            } else if !reply.is_closed() {
                drop(reply.send(work().map_err(RouteError::from)));
            }
        });
        let shed = self.queue.jobs.lock().as_mut().and_then(|jobs| {
            let first =
                jobs.items_of(sender).filter(|own| own.len() > BACKLOG_JOBS).map(|own| own[0].0);
            let is_behind =
                max_wait == MAX_WAIT && first.is_some_and(|first| queued - first > BACKLOG_AGE);
            if is_behind { Some(job) } else { jobs.push(sender, (queued, job)).map(|(_, job)| job) }
        });
        self.queue.added.notify_one();
        shed.into_iter().for_each(|job| job(false));
        result.await.map_err(|_| EncoderError::Failed("it crashed on this text".to_owned()))?
    }
}
