//! The caller's side of one request, whatever carries it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use usher_agents::buffer::Buffer;
use usher_agents::openai::ChatRequest;
use usher_agents::sse::{Event, KEEP_ALIVE};
use usher_policies::limiter::Gauges;
use usher_policies::{Identity, Usd};
use usher_router::{Decision, Target};
use uuid::Uuid;

use super::attempt::Charge;
use super::conclusion::Conclusion;
use super::facts::Facts;
use super::{Context, Endpoint, Error};
use crate::requests::Recording;
use crate::telemetry::Span;

/// The caller hung up, or stopped reading.
#[derive(Debug)]
pub(crate) struct CallerLeft;

/// A connection to a caller. Each method bounds its own wait.
#[async_trait]
pub(crate) trait Downstream: Send {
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
    context: Context<'a>,
    endpoint: Endpoint,
    facts: Facts,
    began: Instant,
    /// The reply's status, once its head has gone out.
    status: Option<StatusCode>,
    /// For a stream: how long it may be quiet, and since when it has been.
    keep_alive: Option<(Duration, Instant)>,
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
        Self { endpoint, ..Self::within(context, id, span, downstream) }
    }

    /// An exchange that is part of the request `id`, and has no conclusion of its own.
    pub(super) fn within(
        context: Context<'a>,
        id: Arc<str>,
        span: Span,
        downstream: &'a mut dyn Downstream,
    ) -> Self {
        let facts = Facts { id, span, ..Facts::default() };
        Self {
            context,
            endpoint: Endpoint::Other,
            downstream,
            facts,
            began: Instant::now(),
            status: None,
            keep_alive: None,
        }
    }

    pub(super) fn span(&self) -> &Span {
        &self.facts.span
    }

    pub(super) fn id(&self) -> &Arc<str> {
        &self.facts.id
    }

    pub(super) fn cost(&self) -> Option<Usd> {
        self.facts.cost()
    }

    pub(super) async fn read_body(&mut self) -> Result<Bytes, Error> {
        let context = self.context;
        if context
            .headers
            .get(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding != "identity")
        {
            return Err(Error::Compressed);
        }
        self.downstream
            .read_body(context.gateway.buffers.buffer(context.snapshot.policy.edge.buffers))
            .await
    }

    pub(super) fn keep_alive_every(&mut self, interval: Duration) {
        self.keep_alive = Some((interval, Instant::now()));
    }

    /// Waits for `work`, unless the caller leaves or the gateway must stop first.
    pub(super) async fn wait<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let (mut work, aborting) = (pin!(work), &self.context.gateway.aborting);
        loop {
            let due = self.keep_alive.map(|(interval, quiet_since)| quiet_since + interval);
            tokio::select! {
                biased;
                () = self.downstream.closed() => return Err(Error::CallerLeft),
                done = &mut work, if !aborting.is_cancelled() => return Ok(done),
                () = aborting.cancelled() => return Err(Error::Unavailable("the gateway is shutting down")),
                () = async { sleep_until(due.unwrap_or(self.began)).await }, if due.is_some() => {}
            }
            self.send_events(Bytes::from_static(KEEP_ALIVE), false).await?;
        }
    }

    /// The head waits for the first event, so that an early failure still gets its own status.
    pub(super) async fn send_events(&mut self, events: Bytes, is_last: bool) -> Result<(), Error> {
        if self.status.is_none() {
            let mut headers = self.facts.headers();
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
            headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
            self.status = Some(StatusCode::OK);
            self.downstream.start(StatusCode::OK, headers, None).await?;
        }
        self.downstream.write(events, is_last).await?;
        self.keep_alive = self.keep_alive.map(|(interval, _)| (interval, Instant::now()));
        Ok(())
    }

    pub(crate) async fn send_json(&mut self, reply: &impl Serialize) -> Result<(), Error> {
        let body = serde_json::to_vec(reply)
            .map_err(|_| Error::Unavailable("the reply could not be written"))?;
        self.send_body(body.into()).await
    }

    pub(super) async fn send_body(&mut self, json: Bytes) -> Result<(), Error> {
        self.send_whole(StatusCode::OK, self.facts.headers(), json).await
    }

    async fn send_whole(
        &mut self,
        status: StatusCode,
        mut headers: HeaderMap,
        json: Bytes,
    ) -> Result<(), Error> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.status = Some(status);
        self.downstream.start(status, headers, Some(json.len())).await?;
        Ok(self.downstream.write(json, true).await?)
    }

    /// Tells the caller of a failure: by status or, once a stream has begun, by its last event.
    async fn send_error(&mut self, error: &Error) -> Result<(), Error> {
        if matches!(error, Error::CallerLeft) {
            return Err(Error::CallerLeft);
        }
        if self.status.is_some() {
            let mut event = BytesMut::new();
            Event::data(&error.body()).write_to(&mut event);
            return self.send_events(event.freeze(), true).await;
        }
        self.facts.gauges.merge(error.gauges());
        let mut headers = self.facts.headers();
        error.add_headers(&mut headers);
        self.send_whole(error.status_and_code().0, headers, error.body()).await
    }

    /// Tells the caller of any failure, reports the request, and returns its status.
    pub(crate) async fn conclude(mut self, result: Result<(), Error>) -> StatusCode {
        let error = result.err();
        if let Some(error) = &error {
            // If this fails too, the caller has left, and only the log remains to be told.
            drop(self.send_error(error).await);
        }
        let Self { context, endpoint, facts, began, status, .. } = self;
        let status =
            status.or(error.as_ref().map(|error| error.status_and_code().0)).unwrap_or_default();
        if endpoint != Endpoint::Probe {
            Conclusion { context, endpoint, facts, status, error, elapsed: began.elapsed() }
                .publish();
        }
        status
    }

    pub(super) fn note_identity(&mut self, identity: &Identity) {
        self.facts.caller = Some(Arc::clone(identity.name()));
        self.facts.team = identity.team.as_ref().map(|team| Arc::clone(&team.scope.name));
        self.facts.user.clone_from(&identity.verified_user);
    }

    pub(super) fn note_request(
        &mut self,
        identity: &Identity,
        request: &ChatRequest,
        owner: Option<&str>,
    ) {
        self.facts.user = identity.user(request.user.as_deref()).map(Arc::from);
        let record = || Box::new(Recording::new(request, self.context.headers, identity, owner));
        self.facts.recording = self.context.snapshot.policy.is_recording.then(record);
    }

    /// `reply` runs only if the request is being recorded.
    pub(super) fn note_reply(&mut self, reply: impl FnOnce() -> String) {
        if let Some(recording) = &mut self.facts.recording {
            recording.set_reply(&reply());
        }
    }

    pub(super) fn note_gauges(&mut self, gauges: Gauges) {
        self.facts.gauges.merge(gauges);
    }

    pub(super) fn note_decision(&mut self, decision: &Decision, judge_cost: Option<Usd>) {
        self.facts.judge_cost = judge_cost;
        self.facts.target.clone_from(&decision.target);
        self.facts.decision = Some(decision.clone());
    }

    pub(super) fn note_takeover(&mut self, by: &Target) {
        let chosen = self.facts.target.replace(by.clone()).map(|chosen| chosen.agent);
        self.facts.instead_of = self.facts.instead_of.take().or(chosen);
    }

    pub(super) fn note_hold(&mut self, gauges: Gauges, added_cap: Option<u64>) {
        self.facts.added_cap = added_cap;
        self.note_gauges(gauges);
    }

    pub(super) fn note_charge(&mut self, charge: Charge) {
        self.facts.charge = Some(charge);
    }
}
