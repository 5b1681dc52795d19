//! Threads that run the encoder, away from those that serve requests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use usher_fair::FairQueue;

use crate::RouteError;
use crate::encoder::{Embedding, Encoder, EncoderError, threads};

const QUEUE_PER_THREAD: usize = 256;
/// A job that has waited this long is shed, since the fallback or a quick 503 is better than a late answer.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A sender is overloading the encoder when more than this many of its jobs are queued, and the
/// oldest has waited for [`BACKLOG_AGE`]. Its next job is refused at once, not after [`MAX_WAIT`].
const BACKLOG_JOBS: usize = 32;
const BACKLOG_AGE: Duration = Duration::from_millis(200);

struct Job {
    queued: Instant,
    /// The size of its text.
    bytes: usize,
    /// It is called with `true` to run, or with `false` when the job is shed.
    start: Box<dyn FnOnce(bool) -> Option<Started> + Send>,
}

/// A job that has come as far as needing the encoder.
struct Started {
    text: Option<String>,
    finish: Box<dyn FnOnce(Option<Embedding>)>,
}

/// A bounded queue and the threads that drain it. They end when it is dropped.
pub(super) struct Workers {
    queue: Arc<Queue>,
    max_wait: Duration,
}

struct Queue {
    /// `None` once the workers should end.
    jobs: Mutex<Option<FairQueue<Job>>>,
    added: Condvar,
    threads: usize,
}

impl Queue {
    /// One thread's share of the jobs that are waiting, up to `max_bytes` of text. Nothing waits
    /// for a batch to fill.
    fn next_batch(&self, max_bytes: usize) -> Option<Vec<Job>> {
        let mut jobs = self.jobs.lock();
        self.added.wait_while(&mut jobs, |jobs| jobs.as_ref().is_some_and(FairQueue::is_empty));
        let jobs = jobs.as_mut()?;
        let share = jobs.len().div_ceil(self.threads);
        let mut batch = vec![jobs.pop()?];
        while batch.len() < share && batch.iter().map(|job| job.bytes).sum::<usize>() < max_bytes {
            batch.extend(jobs.pop());
        }
        Some(batch)
    }
}

/// A panic in a library fails its one request, whose reply channel closes.
fn run_batch(jobs: Vec<Job>, encoder: &dyn Encoder) {
    fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Option<T> {
        threads::yield_now();
        catch_unwind(AssertUnwindSafe(work)).ok()
    }
    let start = |job: Job| unless_it_panics(|| (job.start)(true)).flatten();
    let started: Vec<Started> = jobs.into_iter().filter_map(start).collect();
    let texts: Vec<&str> = started.iter().filter_map(|job| job.text.as_deref()).collect();
    // If the batch fails, each job embeds its own text, and only the one at fault fails.
    let together = unless_it_panics(|| (texts.len() > 1).then(|| encoder.embed(&texts))?.ok());
    let mut embeddings = together.flatten().into_iter().flatten();
    for Started { text, finish } in started {
        let embedding = text.and_then(|_| embeddings.next());
        unless_it_panics(|| finish(embedding));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        *self.queue.jobs.lock() = None;
        self.queue.added.notify_all();
    }
}

impl Workers {
    pub(super) fn start(encoder: &Arc<dyn Encoder>, is_batch: bool) -> Result<Self, EncoderError> {
        let count = encoder.concurrency();
        let jobs = Mutex::new(Some(FairQueue::new(count * QUEUE_PER_THREAD)));
        let max_wait = if is_batch { Duration::MAX } else { MAX_WAIT };
        let workers = Self {
            queue: Arc::new(Queue { jobs, added: Condvar::new(), threads: count }),
            max_wait,
        };
        for _ in 0..count {
            let queue = Arc::clone(&workers.queue);
            let encoder = Arc::clone(encoder);
            threads::single_thread_pool()?.spawn(move || {
                if !is_batch {
                    threads::enable_yielding();
                }
                while let Some(jobs) = queue.next_batch(encoder.batch_bytes()) {
                    run_batch(jobs, &*encoder);
                }
            });
        }
        Ok(workers)
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.jobs.lock().as_ref().map_or(0, FairQueue::len)
    }

    /// Queues a job for a text of `bytes`, and waits for its result. Senders are served round-robin.
    ///
    /// `prepare` gives the text to embed, if there is one, and the rest of the work. That gets the
    /// embedding if the text shared a batch, and must otherwise make its own.
    pub(super) async fn run<T, Finish>(
        &self,
        sender: &str,
        bytes: usize,
        prepare: impl FnOnce() -> (Option<String>, Finish) + Send + 'static,
    ) -> Result<T, RouteError>
    where
        T: Send + 'static,
        Finish: FnOnce(Option<Embedding>) -> Result<T, EncoderError> + 'static,
    {
        let (reply, result) = oneshot::channel();
        let queued = Instant::now();
        let max_wait = self.max_wait;
        let start = move |may_run: bool| {
            if !may_run || queued.elapsed() > max_wait || reply.is_closed() {
                drop(reply.send(Err(RouteError::Overloaded)));
                return None;
            }
            let (text, finish) = prepare();
            let finish = |embedding| drop(reply.send(finish(embedding).map_err(RouteError::from)));
            Some(Started { text, finish: Box::new(finish) })
        };
        let job = Job { queued, bytes, start: Box::new(start) };
        let shed = self.queue.jobs.lock().as_mut().and_then(|jobs| {
            let first = jobs
                .items_of(sender)
                .filter(|own| own.len() > BACKLOG_JOBS)
                .map(|own| own[0].queued);
            let is_behind =
                max_wait == MAX_WAIT && first.is_some_and(|first| queued - first > BACKLOG_AGE);
            if is_behind { Some(job) } else { jobs.push(sender, job) }
        });
        self.queue.added.notify_one();
        shed.into_iter().for_each(|job| drop((job.start)(false)));
        result.await.map_err(|_| EncoderError::Failed("it crashed on this text".to_owned()))?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::future::join_all;

    use super::*;
    use crate::encoder::LanguageSupport;

    /// Gives each text's length, and refuses a batch that has `bad`.
    struct Lengths(LanguageSupport);

    impl Encoder for Lengths {
        fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError> {
            assert!(!texts.contains(&"bad"));
            let embed =
                |text: &&str| Embedding { meaning: vec![text.len() as f32], detail: vec![] };
            Ok(texts.iter().map(embed).collect())
        }

        fn fingerprint(&self) -> &str {
            "lengths"
        }

        fn language_support(&self) -> &LanguageSupport {
            &self.0
        }

        fn concurrency(&self) -> usize {
            1
        }

        fn batch_bytes(&self) -> usize {
            6
        }
    }

    #[tokio::test]
    async fn texts_that_wait_share_a_batch_and_each_gets_its_own_vector() {
        let encoder: Arc<dyn Encoder> = Arc::new(Lengths(LanguageSupport::default()));
        let workers = Workers::start(&encoder, true).unwrap();
        let (release, released) = mpsc::channel();
        let blocker = workers.run("a", 6, move || (None, move |_| Ok(released.recv())));
        let texts =
            [Some("a"), None, Some("bb"), Some("ccc"), Some("bad"), Some("eeeee"), Some("f")];
        let jobs = texts.map(|text| {
            let finish = |given: Option<Embedding>| Ok(given.map(|given| given.meaning[0]));
            workers.run("a", text.map_or(0, str::len), move || (text.map(str::to_owned), finish))
        });
        let (_, given, _) =
            tokio::join!(biased; blocker, join_all(jobs), async { release.send(()) });
        let given: Vec<_> = given.into_iter().map(Result::unwrap).collect();
        assert_eq!(given, [Some(1.0), None, Some(2.0), Some(3.0), None, None, None]);
    }
}
