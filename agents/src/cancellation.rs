//! What can cut a request's waits short.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::task::Poll;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

const SHUTTING_DOWN: Interrupt = Interrupt::Unavailable("the gateway is shutting down");

/// Why a wait ended before its work did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interrupt {
    /// The caller hung up, or stopped reading.
    CallerLeft,
    /// The caller asked for the work to stop.
    Canceled,
    /// The request's deadline passed.
    Deadline,
    /// The gateway cannot go on, for this reason.
    Unavailable(&'static str),
}

/// The signals that end one request. A clone shares the tokens.
#[derive(Debug, Clone)]
pub struct Cancellation<'a> {
    /// When the caller or its root stops waiting.
    pub deadline: Option<Instant>,
    /// Cancelled when the caller asks for the work to stop.
    pub stop: Option<CancellationToken>,
    caller_left: CancellationToken,
    shutdown: &'a CancellationToken,
}

impl<'a> Cancellation<'a> {
    /// `shutdown` is cancelled when the gateway's time is up, and `caller_left` by whoever watches the
    /// caller's connection.
    pub fn new(shutdown: &'a CancellationToken, caller_left: CancellationToken) -> Self {
        Self { deadline: None, caller_left, stop: None, shutdown }
    }

    /// Waits for `work`, unless a signal comes first.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, Interrupt> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(Interrupt::Deadline);
        }
        // Boxed, since most requests have neither and a stream holds this for minutes.
        let stopped = self.stop.as_ref().map(|stop| Box::pin(stop.cancelled()));
        let late = self.deadline.map(|deadline| Box::pin(sleep_until(deadline)));
        tokio::select! {
            biased;
            () = self.caller_left.cancelled() => Err(Interrupt::CallerLeft),
            Some(()) = OptionFuture::from(stopped) => Err(Interrupt::Canceled),
            done = work, if !self.shutdown.is_cancelled() => Ok(done),
            () = self.shutdown.cancelled() => Err(SHUTTING_DOWN),
            Some(()) = OptionFuture::from(late) => Err(Interrupt::Deadline),
        }
    }

    /// The first signal. A loop that keeps this spares each of its rounds from registering anew.
    pub(crate) async fn interrupted(&self) -> Interrupt {
        let Err(interrupt) = self.wait(pending::<Infallible>()).await;
        interrupt
    }

    /// Like [`Cancellation::wait`], for work that is usually done at once and sends nothing.
    pub async fn wait_unless_ready<T>(
        &self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Interrupt> {
        match poll_fn(|task| Poll::Ready(work.as_mut().poll(task))).await {
            Poll::Ready(done) => Ok(done),
            Poll::Pending => self.wait(work).await,
        }
    }

    /// Waits for `work` whatever the caller does, unless the gateway's time is up.
    pub(crate) async fn wait_without_caller<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.shutdown.cancelled() => None,
        }
    }
}
