//! Threads that run the encoder, away from those that serve requests.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use crate::RouteError;
use crate::encoder::EncoderError;

const QUEUE_PER_THREAD: usize = 256;
/// A job that has waited this long is shed, since the fallback or a quick 503 serves better.
const MAX_WAIT: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

/// A bounded queue and the threads that drain it. They end when it is dropped.
#[derive(Debug)]
pub(crate) struct Workers {
    queue: Sender<Job>,
    max_wait: Duration,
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
        let (queue, jobs) = crossbeam_channel::bounded::<Job>(threads * QUEUE_PER_THREAD);
        for _ in 0..threads {
            let jobs = jobs.clone();
            // A panic in a library fails its one request, whose reply channel closes.
            let run = |job| drop(catch_unwind(AssertUnwindSafe(job)));
            lone_thread()?.spawn(move || jobs.into_iter().for_each(run));
        }
        Ok(Self { queue, max_wait: if is_patient { Duration::MAX } else { MAX_WAIT } })
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, EncoderError> + Send + 'static,
    ) -> Result<T, RouteError> {
        let (reply, result) = oneshot::channel();
        let (queued, max_wait) = (Instant::now(), self.max_wait);
        let job = move || {
            if queued.elapsed() > max_wait {
                drop(reply.send(Err(RouteError::Overloaded)));
            } else if !reply.is_closed() {
                drop(reply.send(work().map_err(RouteError::from)));
            }
        };
        self.queue.try_send(Box::new(job)).map_err(|_| RouteError::Overloaded)?;
        result.await.map_err(|_| EncoderError::Failed("it crashed on this text".to_owned()))?
    }
}
