//! What a call yields before its response, and the stream through which it is read.
//!
//! The stream has no buffer and no task of its own: the call runs only while its reader waits for
//! the next frame. So a slow reader slows the agent, and whatever the reader does with a frame is
//! done before the call goes on.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use usher_protocol::Delta;
use usher_protocol::value::Edit;

use crate::{Affinity, Interrupt};

/// One piece of news of a call. A reader drops the kinds that it has no use for.
#[derive(Debug)]
pub enum Frame {
    /// The request is about to be sent here, or the agent has now named its own task.
    Checkpoint(Box<Affinity>),
    /// The request is on its way.
    Started {
        /// Whether its agent has tasks of its own.
        has_tasks: bool,
    },
    /// Events of a model API that the caller speaks too, untouched.
    Raw(Bytes),
    /// An A2A agent's update, for an A2A caller.
    Update(Value),
    /// Output in the neutral form, for a caller of another protocol.
    Delta(Delta),
    /// An MCP server's notification.
    Notice(Notice),
    /// An MCP server's request for input.
    Question(Question),
    /// The caller's deadline has passed. The call goes on only to learn its usage.
    Overdue,
}

/// The parameters of an MCP server's notification.
#[derive(Debug)]
pub enum Notice {
    /// Of progress.
    Progress(Value),
    /// Of a log message.
    Log(Value),
}

/// A server's request to its client. Dropping it answers with an error.
#[derive(Debug)]
pub struct Question {
    /// Its `method` and `params`.
    pub request: Value,
    /// Takes the result.
    pub answer: oneshot::Sender<Value>,
}

impl Frame {
    /// What it says in the neutral form, for a reader that does not speak MCP.
    pub fn into_delta(self) -> Option<Delta> {
        match self {
            Self::Delta(delta) => Some(delta),
            Self::Notice(Notice::Progress(progress)) => {
                progress.text("message").map(|text| Delta::Progress(text.to_owned()))
            }
            _ => None,
        }
    }

    fn is_output(&self) -> bool {
        matches!(self, Self::Raw(_) | Self::Update(_) | Self::Delta(Delta::Part { .. }))
    }
}

#[derive(Default)]
struct Slot {
    frame: Option<Frame>,
    failure: Option<Interrupt>,
    has_sent_output: bool,
}

/// Hands frames to a [`FrameStream`]. The default one has no reader, and drops them.
#[derive(Clone, Default)]
pub struct FrameSender(Option<Arc<Mutex<Slot>>>);

impl FrameSender {
    /// Returns once the reader has dealt with `frame`, and fails if the reader did.
    ///
    /// It must be awaited directly by the stream's future, since it registers no waker.
    pub async fn send(&self, frame: Frame) -> Result<(), Interrupt> {
        let Some(slot) = &self.0 else { return Ok(()) };
        let mut unsent = Some(frame);
        poll_fn(|_| {
            let mut slot = slot.lock();
            if let Some(frame) = unsent.take() {
                slot.has_sent_output |= frame.is_output();
                slot.frame = Some(frame);
            }
            match slot.frame {
                Some(_) => Poll::Pending,
                None => Poll::Ready(slot.failure.take().map_or(Ok(()), Err)),
            }
        })
        .await
    }

    /// Whether any of an answer has gone out, after which the call cannot be tried again.
    pub fn has_sent_output(&self) -> bool {
        self.0.as_ref().is_some_and(|slot| slot.lock().has_sent_output)
    }
}

/// The frames of some work, and then its result. Dropping it drops the work.
pub struct FrameStream<'a, T> {
    work: BoxFuture<'a, T>,
    slot: Arc<Mutex<Slot>>,
}

/// What [`FrameStream::next`] gives.
#[derive(Debug)]
pub enum Polled<T> {
    /// One more frame.
    Frame(Frame),
    /// The result. The stream must not be read again.
    End(T),
}

impl<'a, T> FrameStream<'a, T> {
    /// Nothing runs until the stream is read.
    pub fn new<F: Future<Output = T> + Send + 'a>(work: impl FnOnce(FrameSender) -> F) -> Self {
        let slot = Arc::<Mutex<Slot>>::default();
        Self { work: Box::pin(work(FrameSender(Some(Arc::clone(&slot))))), slot }
    }

    /// Runs the work until its next frame or its end. It is safe to cancel.
    pub async fn next(&mut self) -> Polled<T> {
        poll_fn(|task| match self.work.as_mut().poll(task) {
            Poll::Ready(result) => Poll::Ready(Polled::End(result)),
            Poll::Pending => self
                .slot
                .lock()
                .frame
                .take()
                .map_or(Poll::Pending, |frame| Polled::Frame(frame).into()),
        })
        .await
    }

    /// Has the sending of the last frame fail. The stream must still be read to its end, so that the
    /// call is wound up and settled.
    pub fn fail(&mut self, cause: Interrupt) {
        self.slot.lock().failure = Some(cause);
    }

    /// Drops every frame, and returns the result.
    pub async fn finish(mut self) -> T {
        loop {
            if let Polled::End(result) = self.next().await {
                return result;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_work_waits_for_its_reader_and_learns_of_its_failure() {
        let sent = Mutex::new(Vec::new());
        let sent = &sent;
        let mut stream = FrameStream::new(|frames| async move {
            for frame in [Frame::Overdue, Frame::Raw("a".into())] {
                let result = frames.send(frame).await;
                sent.lock().push((result, frames.has_sent_output()));
            }
        });
        assert!(matches!(stream.next().await, Polled::Frame(Frame::Overdue)));
        assert!(sent.lock().is_empty());
        assert!(matches!(stream.next().await, Polled::Frame(Frame::Raw(_))));
        stream.fail(Interrupt::CallerLeft);
        stream.finish().await;
        assert_eq!(*sent.lock(), [(Ok(()), false), (Err(Interrupt::CallerLeft), true)]);
    }
}
