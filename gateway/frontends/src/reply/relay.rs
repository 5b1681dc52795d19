//! Runs the pipeline for a caller, and watches the caller's connection meanwhile.

use std::pin::pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use usher_agents::{Cancellation, Frame, Polled, Response};
use usher_limiter::Slot;
use usher_pipeline::{
    Claimed, Context, Error, Exchange, IdempotencyKey, Pipeline, Sender, Turn, pace,
};
use usher_policies::Identity;
use usher_protocol::sse::KEEP_ALIVE;

use super::Reply;
use crate::callers::Place;

/// Writes the frames of an answer in its caller's protocol, and drops those that it has no use for.
#[async_trait]
pub(crate) trait FrameEncoder: Send {
    async fn encode(&mut self, frame: Frame, reply: &mut Reply<'_>) -> Result<(), Error>;
}

impl<'a> Reply<'a> {
    /// Counts the request against its caller's rate. From here on, its waits end at its deadline.
    pub(crate) async fn pace(
        &mut self,
        context: Context<'_>,
        identity: Identity,
        is_background: bool,
    ) -> Result<(Sender, Slot), Error> {
        let (sender, slot) = pace(context, identity, is_background, &self.progress.log).await?;
        self.progress.deadline = sender.deadline;
        Ok((sender, slot))
    }

    /// Takes the right to run, or else gives the first result of a request that is being repeated.
    pub(crate) async fn claim(
        &mut self,
        key: IdempotencyKey,
        is_background: bool,
    ) -> Result<Claimed, Error> {
        let log = self.log().clone();
        self.wait(self.context.services.idempotency.claim(key, is_background, &log)).await?
    }

    pub(crate) fn exchange<'x>(&self, sender: &'x Sender, turn: &'x Turn) -> Exchange<'x>
    where
        'a: 'x,
    {
        let mut exchange =
            Exchange::new(self.context, sender, turn, self.log().clone(), self.cancellation());
        exchange.memory = self.memory().clone();
        exchange
    }

    /// `turn` as the guards leave it, for a frontend that keeps or uses its text.
    pub(crate) async fn guard(&mut self, sender: &Sender, turn: Turn) -> Result<Turn, Error> {
        if !self.context.snapshot.policy.guards.is_empty() {
            let mut exchange = self.exchange(sender, &turn);
            self.watch(Box::pin(Pipeline::guard(&mut exchange))).await?;
        }
        Ok(turn.into_latest())
    }

    /// Goes only as far as choosing the agent.
    pub(crate) async fn route(&mut self, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        self.watch(Box::pin(self.tasks.pipeline().route(exchange))).await
    }

    /// Sends `exchange` down the pipeline, and gives `encoder` all of the answer but its end.
    pub(crate) async fn relay(
        &mut self,
        exchange: &mut Exchange<'_>,
        encoder: &mut dyn FrameEncoder,
    ) -> Result<Response, Error> {
        let streams = exchange.turn.request.stream;
        let mut frames = self.tasks.pipeline().send(exchange);
        loop {
            match self.watch(frames.next()).await {
                Polled::End(result) => return result,
                Polled::Frame(Frame::Overdue) => Box::pin(self.answer_late()).await,
                Polled::Frame(frame) => {
                    if streams && matches!(frame, Frame::Started { .. }) {
                        self.keep_alive();
                    }
                    if let Err(error) = encoder.encode(frame, self).await {
                        frames.fail(error.to_interrupt());
                    }
                }
            }
        }
    }

    /// Has every wait fail once `stop` is cancelled.
    pub(crate) fn stop_on(&mut self, stop: CancellationToken) {
        self.progress.stop = Some(stop);
    }

    /// From here on, a quiet stream gets a comment now and then.
    pub(crate) fn keep_alive(&mut self) {
        self.progress.quiet_since = Some(Instant::now());
    }

    /// Waits for `work`, unless the caller leaves or cancels, or its time or the gateway's is up.
    /// `work` is boxed at once, since each `async fn` that passed it on would have room for a copy.
    pub(crate) fn wait<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Error>> {
        let work = Box::pin(work);
        async move {
            let cancellation = self.cancellation();
            Ok(self.watch(cancellation.wait(work)).await?)
        }
    }

    /// The same for a read of something stored that may be large, in its caller's turn.
    pub(crate) async fn read_stored<T>(
        &mut self,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let place = self.progress.place.clone();
        let in_turn = async {
            let _turn = OptionFuture::from(place.as_deref().map(Place::turn_to_read)).await;
            read.await
        };
        self.wait(in_turn).await?
    }

    fn cancellation(&self) -> Cancellation<'a> {
        let mut cancellation =
            Cancellation::new(&self.context.services.shutdown.aborting, self.caller_left.clone());
        cancellation.deadline = self.progress.deadline;
        cancellation.stop.clone_from(&self.progress.stop);
        cancellation
    }

    /// Runs `work` to its end. If the caller leaves, it is for `work` to see that and wind up.
    async fn watch<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let interval = self.context.snapshot.policy.edge.keep_alive;
        while !self.caller_left.is_cancelled() {
            let due = self.progress.quiet_since.map(|since| sleep_until(since + interval));
            let is_there = tokio::select! {
                biased;
                () = self.sink.closed() => false,
                done = &mut work => return done,
                Some(()) = OptionFuture::from(due) => {
                    Box::pin(self.send_events(Bytes::from_static(KEEP_ALIVE), false)).await.is_ok()
                }
            };
            if !is_there {
                self.caller_left.cancel();
            }
        }
        work.await
    }

    /// Tells the caller that its deadline has passed, while the call that was sent goes on.
    async fn answer_late(&mut self) {
        self.log().note_running();
        // The caller's next request must not queue behind this one.
        self.log().add_header("connection", "close");
        drop(self.send_error(&Error::Deadline).await);
    }
}
