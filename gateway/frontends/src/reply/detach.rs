//! Runs the rest of a request in a task of its own, so that it goes on if its caller leaves.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
use usher_pipeline::{Context, Error, RequestKind};

use super::sink::{Chunk, Sink};
use super::{Progress, Reply, offloading};

/// Few, so that a slow caller holds the work back as it would on its own connection.
const CHUNKS_IN_FLIGHT: usize = 4;

#[async_trait]
pub(crate) trait Job: Send + 'static {
    async fn run(self, reply: &mut Reply<'_>) -> Result<(), Error>;
}

/// What a job writes. While nobody holds this, it is thrown away.
pub(crate) type JobOutput = Mutex<mpsc::Receiver<Chunk>>;

impl<'a> Reply<'a> {
    /// The reply to a request within this one, and what that writes.
    pub(crate) fn nested<'n>(
        &self,
        context: Context<'n>,
        kind: RequestKind,
        caller_left: CancellationToken,
    ) -> (Reply<'n>, mpsc::Receiver<Chunk>)
    where
        'a: 'n,
    {
        let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let progress = Progress {
            memory: self.memory().clone(),
            place: self.progress.place.clone(),
            ..Progress::new(context, kind)
        };
        let reply = Reply::resume(context, self.tasks, progress, Sink::Detached(sender));
        (Reply { caller_left, ..reply }, chunks)
    }

    /// Returns once the reply is out, or the caller has left. The job concludes the request.
    pub(crate) async fn detach(&mut self, job: impl Job) -> Result<(), Error> {
        self.detach_with(|_| job).await
    }

    /// The same for a job that may hand its output to a later request.
    pub(crate) async fn detach_with<J: Job>(
        &mut self,
        job: impl FnOnce(Weak<JobOutput>) -> J,
    ) -> Result<(), Error> {
        let Context { services, snapshot, headers, .. } = self.context;
        let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let output = Arc::new(Mutex::new(chunks));
        let job = job(Arc::downgrade(&output));
        let tasks = self.tasks.clone();
        let snapshot = Arc::clone(snapshot);
        let headers = headers.clone();
        let progress = self.hand_over();
        services.shutdown.detached.spawn(async move {
            let context = Context::new(&tasks.services, &snapshot, &headers);
            let mut reply = Reply::resume(context, &tasks, progress, Sink::Detached(sender));
            let result = offloading(reply.memory().clone(), job.run(&mut reply)).await;
            reply.conclude(result).await;
        });
        self.attach(&output).await
    }

    /// Gives the caller a job's output, in place of any reply of its own.
    pub(crate) async fn attach(&mut self, output: &JobOutput) -> Result<(), Error> {
        self.hand_over();
        let mut chunks = output.lock().await;
        loop {
            let chunk = tokio::select! {
                chunk = chunks.recv() => chunk,
                () = self.sink.closed() => None,
            };
            let is_last = matches!(chunk, Some(Chunk::Body { is_last: true, .. }));
            self.deliver(chunk.ok_or(Error::CallerLeft)?).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Sends a reply that another replica has made, and will report.
    pub(crate) async fn pass_on(
        &mut self,
        status: StatusCode,
        headers: HeaderMap,
        bytes: Bytes,
    ) -> Result<(), Error> {
        self.hand_over();
        self.deliver(Chunk::Head(status, headers, Some(bytes.len()))).await?;
        self.deliver(Chunk::Body { bytes, is_last: true }).await
    }

    /// Gives the request to another task. What is left here concludes in silence.
    fn hand_over(&mut self) -> Progress {
        let silent =
            Progress { is_answered: true, ..Progress::new(self.context, RequestKind::PROBE) };
        std::mem::replace(&mut self.progress, silent)
    }
}
