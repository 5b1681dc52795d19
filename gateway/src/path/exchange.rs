//! The caller's side of one request, whatever carries it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures_util::future::OptionFuture;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use usher_agents::buffer::{Buffer, BufferLimits};
use usher_agents::sse::{Event, KEEP_ALIVE};
use uuid::Uuid;

use super::conclusion::Conclusion;
use super::facts::Facts;
use super::{Claim, Context, Endpoint, Error, Shape};
use crate::auth::ClientCertificate;
use crate::telemetry::Span;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const SHUTTING_DOWN: &str = "the gateway is shutting down";

/// The caller hung up, or stopped reading.
#[derive(Debug)]
pub(crate) struct CallerLeft;

/// A connection to a caller. Each method bounds its own wait.
#[async_trait]
pub(crate) trait Downstream: Send {
    /// The one that the caller showed in its TLS handshake.
    fn certificate(&self) -> Option<&ClientCertificate> {
        None
    }

    async fn read_body(&mut self, buffer: Buffer) -> Result<Bytes, Error>;

    /// Starts the reply. Without a `length`, each piece of it is flushed at once.
    async fn start(
        &mut self,
        status: StatusCode,
        headers: HeaderMap,
        length: Option<usize>,
    ) -> Result<(), CallerLeft>;

    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<(), CallerLeft>;

    /// Resolves when the caller hangs up. It is safe to cancel.
    async fn closed(&mut self);
}

pub(crate) struct Exchange<'a> {
    downstream: &'a mut dyn Downstream,
    pub(super) context: Context<'a>,
    pub(super) progress: Progress,
}

/// How far a request has come. It can move to another task.
pub(super) struct Progress {
    pub(super) facts: Facts,
    endpoint: Endpoint,
    shape: Shape,
    began: Instant,
    pub(super) deadline: Option<Instant>,
    stop: Option<CancellationToken>,
    /// The reply's status, once its head has gone out.
    status: Option<StatusCode>,
    /// Whether its last byte has.
    is_answered: bool,
    /// For a stream: how long it may be quiet, and since when it has been.
    keep_alive: Option<(Duration, Instant)>,
    /// A copy of the reply's body, for a request that may be repeated.
    tape: Option<Vec<u8>>,
}

impl Progress {
    fn new(endpoint: Endpoint, facts: Facts) -> Self {
        Self {
            facts,
            endpoint,
            shape: Shape::default(),
            began: Instant::now(),
            deadline: None,
            stop: None,
            status: None,
            is_answered: false,
            keep_alive: None,
            tape: None,
        }
    }
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(
        context: Context<'a>,
        endpoint: Endpoint,
        downstream: &'a mut dyn Downstream,
    ) -> Self {
        let id = (&*Uuid::now_v7().hyphenated().encode_lower(&mut Uuid::encode_buffer())).into();
        let span = match endpoint {
            Endpoint::Probe => Span::default(),
            _ => context.gateway.traces.begin(endpoint.span_name(), context.headers),
        };
        Self::resume(
            context,
            Progress::new(endpoint, Facts { id, span, ..Facts::default() }),
            downstream,
        )
    }

    /// An exchange that is part of the request `id`, and has no conclusion of its own.
    pub(super) fn within(
        context: Context<'a>,
        id: Arc<str>,
        span: Span,
        downstream: &'a mut dyn Downstream,
    ) -> Self {
        Self::resume(
            context,
            Progress::new(Endpoint::Other, Facts { id, span, ..Facts::default() }),
            downstream,
        )
    }

    pub(super) fn resume(
        context: Context<'a>,
        progress: Progress,
        downstream: &'a mut dyn Downstream,
    ) -> Self {
        Self { downstream, context, progress }
    }

    /// Gives the request to another task. What is left here concludes in silence.
    pub(super) fn hand_over(&mut self) -> (Progress, &mut dyn Downstream) {
        let left =
            Progress { is_answered: true, ..Progress::new(Endpoint::Probe, Facts::default()) };
        (std::mem::replace(&mut self.progress, left), self.downstream)
    }

    pub(super) fn certificate(&self) -> Option<&ClientCertificate> {
        self.downstream.certificate()
    }

    /// Sets the shape of its errors.
    pub(crate) fn speak(&mut self, shape: Shape) {
        self.progress.shape = shape;
    }

    /// Begins another reply, for a caller that has come back to detached work with a new request.
    pub(crate) fn answer_anew(&mut self, shape: Shape) {
        (self.progress.shape, self.progress.status, self.progress.is_answered) =
            (shape, None, false);
    }

    /// Has every wait fail once `stop` is cancelled.
    pub(crate) fn stop_on(&mut self, stop: CancellationToken) {
        self.progress.stop = Some(stop);
    }

    pub(crate) fn keep_alive(&mut self) {
        self.progress.keep_alive =
            Some((self.context.snapshot.policy.edge.keep_alive, Instant::now()));
    }

    pub(crate) fn start_tape(&mut self) {
        self.progress.tape = Some(Vec::new());
    }

    pub(crate) fn take_tape(&mut self) -> String {
        String::from_utf8_lossy(&self.progress.tape.take().unwrap_or_default()).into_owned()
    }

    pub(crate) async fn read_body(&mut self) -> Result<Bytes, Error> {
        let context = self.context;
        if context
            .headers
            .get(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding != "identity")
        {
            return Err(Error::Compressed);
        }
        self.downstream
            .read_body(context.gateway.scout.buffers.buffer(context.snapshot.policy.edge.buffers))
            .await
    }

    /// Waits for `work`, unless the caller leaves or cancels, or its time or the gateway's is up.
    pub(crate) async fn wait<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let (mut work, aborting) = (pin!(work), &self.context.gateway.aborting);
        loop {
            let Progress { keep_alive, deadline, stop, began, .. } = &self.progress;
            let due = keep_alive.map(|(interval, quiet_since)| quiet_since + interval);
            let due = due.into_iter().chain(*deadline).min();
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(Error::Deadline);
            }
            let stopped = stop.clone().map(|stop| Box::pin(stop.cancelled_owned()));
            tokio::select! {
                biased;
                () = self.downstream.closed() => return Err(Error::CallerLeft),
                Some(()) = OptionFuture::from(stopped) => return Err(Error::Canceled),
                done = &mut work, if !aborting.is_cancelled() => return Ok(done),
                () = aborting.cancelled() => return Err(Error::Unavailable(SHUTTING_DOWN)),
                () = async { sleep_until(due.unwrap_or(*began)).await }, if due.is_some() => {}
            }
            if due != *deadline {
                self.send_events(Bytes::from_static(KEEP_ALIVE), false).await?;
            }
        }
    }

    /// Waits for `work` after the caller has left, unless the gateway's time is up.
    pub(super) async fn wait_alone<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        tokio::select! {
            done = work => Ok(done),
            () = self.context.gateway.aborting.cancelled() => Err(Error::Unavailable(SHUTTING_DOWN)),
        }
    }

    /// Like [`Exchange::wait`], for a step that is usually done at once, and sends nothing to an agent.
    pub(crate) async fn wait_if_need_be<T>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Error> {
        match poll_fn(|task| Poll::Ready(work.as_mut().poll(task))).await {
            Poll::Ready(done) => Ok(done),
            Poll::Pending => self.wait(work).await,
        }
    }

    /// The head waits for the first event, so that an early failure still gets its own status.
    pub(crate) async fn send_events(&mut self, events: Bytes, is_last: bool) -> Result<(), Error> {
        let keep_alive = &mut self.progress.keep_alive;
        *keep_alive = keep_alive.map(|(interval, _)| (interval, Instant::now()));
        if self.progress.status.is_none() {
            let mut headers = self.progress.facts.headers();
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
            headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
            self.progress.status = Some(StatusCode::OK);
            self.downstream.start(StatusCode::OK, headers, None).await?;
        }
        self.write(events, is_last).await
    }

    pub(crate) async fn send_event(&mut self, data: &Value, is_last: bool) -> Result<(), Error> {
        self.send_events(event(data.to_string().as_bytes()), is_last).await
    }

    pub(crate) async fn send_json(&mut self, reply: &impl Serialize) -> Result<(), Error> {
        let body = serde_json::to_vec(reply)
            .map_err(|_| Error::Unavailable("the reply could not be written"))?;
        self.send_body(body.into()).await
    }

    pub(crate) async fn send_accepted(&mut self, reply: &impl Serialize) -> Result<(), Error> {
        let body = serde_json::to_vec(reply).unwrap_or_default();
        self.send_last(StatusCode::ACCEPTED, Some(JSON), body.into()).await
    }

    /// Counts a stored answer among the bodies that the gateway holds, since anyone may be slow to read it.
    pub(crate) fn hold(&self, body: Vec<u8>) -> Result<Bytes, Error> {
        let total = self.context.snapshot.policy.edge.buffers.total.max(body.len() as u64);
        let mut buffer =
            self.context.gateway.scout.buffers.buffer(BufferLimits { body: total, total });
        buffer.push(body.into())?;
        Ok(buffer.finish())
    }

    pub(crate) async fn send_body(&mut self, json: Bytes) -> Result<(), Error> {
        self.send_last(StatusCode::OK, Some(JSON), json).await
    }

    pub(crate) async fn send_empty(&mut self, status: StatusCode) -> Result<(), Error> {
        self.send_last(status, None, Bytes::new()).await
    }

    /// Sends a whole reply or, once a stream has begun, its last event.
    pub(crate) async fn send_last(
        &mut self,
        status: StatusCode,
        content_type: Option<HeaderValue>,
        body: Bytes,
    ) -> Result<(), Error> {
        if self.progress.status.is_some() {
            return self.write(event(&body), true).await;
        }
        let mut headers = self.progress.facts.headers();
        headers.extend(content_type.map(|kind| (header::CONTENT_TYPE, kind)));
        self.progress.status = Some(status);
        self.downstream.start(status, headers, Some(body.len())).await?;
        self.write(body, true).await
    }

    /// Sends a reply that another replica has made, and will report.
    pub(crate) async fn pass_on(
        &mut self,
        status: StatusCode,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(), Error> {
        let (_, caller) = self.hand_over();
        caller.start(status, headers, Some(body.len())).await?;
        Ok(caller.write(body, true).await?)
    }

    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<(), Error> {
        // Work can go on after its reply, as a task does.
        if self.progress.is_answered {
            return Ok(());
        }
        self.progress.is_answered = is_last;
        if let Some(tape) =
            self.progress.tape.as_mut().filter(|tape| tape.len() <= Claim::MAX_KEPT_BYTES)
        {
            tape.extend_from_slice(&bytes);
        }
        // The caller's next request may reach another replica, which must find its slot free.
        if let Some(redis) = self.context.gateway.limiter.redis.as_ref().filter(|_| is_last) {
            Box::pin(redis.returns_sent()).await;
        }
        Ok(self.downstream.write(bytes, is_last).await?)
    }

    async fn send_error(&mut self, error: &Error) -> Result<(), Error> {
        if matches!(error, Error::CallerLeft) {
            return Err(Error::CallerLeft);
        }
        // MCP asks that a cancelled request get no response, which only a stream can leave out.
        let is_stopped = self.progress.stop.as_ref().is_some_and(CancellationToken::is_cancelled);
        if is_stopped && matches!((error, &self.progress.shape), (Error::Canceled, Shape::Mcp(_))) {
            return self.send_events(Bytes::new(), true).await;
        }
        let facts = &mut self.progress.facts;
        facts.gauges.merge(error.gauges());
        let mut advice = HeaderMap::new();
        error.add_headers(facts.has_run, &mut advice);
        advice.extend(std::mem::take(&mut facts.more_headers));
        facts.more_headers = advice;
        let (status, body) = self.progress.shape.write(error, facts.has_run);
        self.send_last(status, Some(JSON), body).await
    }

    /// Tells the caller that its deadline has passed, while the call that was sent goes on.
    pub(super) async fn answer_late(&mut self) {
        self.progress.facts.has_run = true;
        // The caller's next request must not queue behind this one.
        self.add_header("connection", "close");
        drop(self.send_error(&Error::Deadline).await);
    }

    /// Tells the caller of any failure, reports the request, and returns its status.
    pub(crate) async fn conclude(mut self, result: Result<(), Error>) -> StatusCode {
        let error = result.err();
        if let Some(error) = error.as_ref().filter(|_| !self.progress.is_answered) {
            // If this fails too, the caller has left, and only the log remains to be told.
            drop(self.send_error(error).await);
        }
        self.report(error).0
    }

    /// Reports a request that has no caller to tell, and gives its error back.
    pub(crate) fn conclude_with(self, error: Error) -> Error {
        self.report(Some(error)).1.unwrap_or(Error::CallerLeft)
    }

    fn report(self, error: Option<Error>) -> (StatusCode, Option<Error>) {
        let (context, Progress { endpoint, mut facts, began, status, .. }) =
            (self.context, self.progress);
        let error = error.or(facts.error.take().map(|error| *error));
        let status =
            status.or(error.as_ref().map(|error| error.status_and_code().0)).unwrap_or_default();
        if endpoint != Endpoint::Probe {
            let (error, elapsed) = (error.as_ref(), began.elapsed());
            Conclusion { context, endpoint, facts, status, error, elapsed }.publish();
        }
        (status, error)
    }
}

fn event(data: &[u8]) -> Bytes {
    let mut event = BytesMut::new();
    Event::data(data).write_to(&mut event);
    event.freeze()
}
