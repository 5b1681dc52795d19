//! Threads that run the encoder, away from those that serve requests.

use std::cell::Cell;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::turns::Turns;
use crate::RouteError;
use crate::encoder::EncoderError;

const QUEUE_PER_THREAD: usize = 256;
/// A job that has waited this long is shed, since the fallback or a quick 503 serves better.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A sender with more than this many jobs waiting, the first for this long, is asking for more than
/// it can get. Its next is refused at once, and not after `MAX_WAIT`.
const BACKLOG: (usize, Duration) = (32, Duration::from_millis(200));

thread_local! {
    static SERVES_REQUESTS: Cell<bool> = const { Cell::new(false) };
}

/// Lets any thread that is waiting for this core go first. A decision calls this every tenth of a
/// millisecond or so, since the scheduler alone would keep a request waiting for several whole ones,
/// even at a low priority.
pub(crate) fn give_way() {
    if SERVES_REQUESTS.get() {
        thread::yield_now();
    }
}

/// It is told whether its turn has come, or it has been shed.
type Job = Box<dyn FnOnce(bool) + Send>;

/// A bounded queue and the threads that drain it. They end when it is dropped.
pub(crate) struct Workers {
    queue: Arc<Queue>,
    max_wait: Duration,
}

struct Queue {
    /// `None` once the workers should end.
    jobs: Mutex<Option<Turns<(Instant, Job)>>>,
    added: Condvar,
}

impl Queue {
    fn next(&self) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        self.added.wait_while(&mut jobs, |jobs| jobs.as_ref().is_some_and(|jobs| jobs.len() == 0));
        Some(jobs.as_mut()?.pop()?.1)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        *self.queue.jobs.lock() = None;
        self.queue.added.notify_all();
    }
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// The matrix kernels spread over whichever rayon pool they run in. Sentences are too short to
/// gain from that, so each worker is a pool of one.
pub(crate) fn lone_thread() -> Result<rayon::ThreadPool, EncoderError> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "encoder".into());
    builder.build().map_err(|error| EncoderError::Failed(format!("cannot start a thread: {error}")))
}

impl Workers {
    pub(crate) fn start(threads: usize, is_patient: bool) -> Result<Self, EncoderError> {
        let jobs = Mutex::new(Some(Turns::new(threads * QUEUE_PER_THREAD)));
        let max_wait = if is_patient { Duration::MAX } else { MAX_WAIT };
        let workers = Self { queue: Arc::new(Queue { jobs, added: Condvar::new() }), max_wait };
        for _ in 0..threads {
            let queue = Arc::clone(&workers.queue);
            lone_thread()?.spawn(move || {
                SERVES_REQUESTS.set(!is_patient);
                while let Some(job) = queue.next() {
                    // A panic in a library fails its one request, whose reply channel closes.
                    drop(catch_unwind(AssertUnwindSafe(|| job(true))));
                }
            });
        }
        Ok(workers)
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.jobs.lock().as_ref().map_or(0, Turns::len)
    }

    /// Each `sender` has its turn, however much another has queued.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        sender: &str,
        work: impl FnOnce() -> Result<T, EncoderError> + Send + 'static,
    ) -> Result<T, RouteError> {
        let (reply, result) = oneshot::channel();
        let (queued, max_wait) = (Instant::now(), self.max_wait);
        let job: Job = Box::new(move |has_turn: bool| {
            if !has_turn || queued.elapsed() > max_wait {
                drop(reply.send(Err(RouteError::Overloaded)));
            } else if !reply.is_closed() {
                drop(reply.send(work().map_err(RouteError::from)));
            }
        });
        let shed = self.queue.jobs.lock().as_mut().and_then(|jobs| {
            let first =
                jobs.line(sender).filter(|line| line.len() > BACKLOG.0).map(|line| line[0].0);
            let is_behind =
                max_wait == MAX_WAIT && first.is_some_and(|first| queued - first > BACKLOG.1);
            if is_behind { Some(job) } else { jobs.push(sender, (queued, job)).map(|(_, job)| job) }
        });
        self.queue.added.notify_one();
        shed.into_iter().for_each(|job| job(false));
        result.await.map_err(|_| EncoderError::Failed("it crashed on this text".to_owned()))?
    }
}
