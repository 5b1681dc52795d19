//! One call to a model: the request is sent with its cap, and the answer is passed on or translated.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::{Instant, timeout, timeout_at};
use usher_protocol::buffer::Buffer;
use usher_protocol::{
    AgentError, Answer, Cap, CapField, Delta, Draft, Meter, Overrides, Part, Request,
};

use super::ModelBackend;
use super::stream::{ModelStream, Relay};
use crate::http::Connection;
use crate::{Call, CallError, Frame, Interrupt, Response};

/// How long an answer that its caller has left may take to end, before it is cancelled.
const END_WAIT: Duration = Duration::from_millis(100);
/// How long the usage of an answer that has ended may then take.
const USAGE_WAIT: Duration = Duration::from_secs(10);

/// A model's successful reply.
enum Output<'a> {
    Whole(Bytes),
    Stream(Box<ModelStream<'a>>),
}

impl ModelBackend {
    pub(super) async fn generate(&self, call: &mut Call<'_>) -> Result<Response, CallError> {
        let connecting = pin!(call.options.connect(&self.target));
        let connection = call.cancellation.wait_unless_ready(connecting).await??;
        call.open(false).await?;
        if call.is_native() {
            for name in self.server.api.passed_headers() {
                pass_on(name, call.caller_headers, &mut call.headers);
            }
        }
        let mut stream = match self.send(call, connection).await? {
            Output::Whole(reply) if call.is_native() => return Ok(Response::Raw(reply)),
            Output::Whole(reply) => {
                let mut draft = Draft::default();
                self.server.api.read_reply(&reply, &mut draft);
                return Ok(finish(draft, call).into());
            }
            Output::Stream(stream) => stream,
        };
        let relayed = match call.is_native() {
            true => self.relay(call, &mut stream).await,
            false => Box::pin(self.translate(call, &mut stream)).await,
        };
        match &relayed {
            Ok(_) => stream.recycle(),
            Err(CallError::Interrupted(Interrupt::CallerLeft | Interrupt::Canceled)) => {
                Box::pin(read_on_for_usage(call, &mut stream)).await;
            }
            Err(_) => {}
        }
        relayed
    }

    /// The cap to write into the request: Usher's, or else the caller's own if it needs another
    /// name. Where that name is only a guess, the caller's stands unless a budget relies on it.
    fn first_cap(&self, call: &Call<'_>) -> Option<Cap> {
        let field = self.server.cap_field.unwrap_or(CapField::MaxTokens);
        let Some(own) = call.request.output_cap else {
            let required = self.server.required_cap.map(|tokens| Cap::required(field, tokens));
            return call.added_cap.map(|tokens| Cap::budgeted(field, tokens)).or(required);
        };
        let may_rename = call.is_budgeted || self.server.cap_field.is_some();
        let has_other_name = call.request.body()?.has(field.other().key());
        (may_rename && has_other_name).then(|| Cap::callers(field, own))
    }

    /// Sends the request, and again for as long as the agent refuses only Usher's choice of a cap.
    async fn send<'a, 'c: 'a>(
        &'a self,
        call: &mut Call<'c>,
        mut connection: Connection<'a>,
    ) -> Result<Output<'a>, CallError> {
        let mut cap = self.first_cap(call);
        loop {
            let refusal = match self.await_output(call, connection, cap).await {
                Err(CallError::Agent(AgentError::Refused(refusal))) => refusal,
                output => return output,
            };
            cap = cap.and_then(|cap| cap.refit(&refusal, call.input_tokens));
            let Some(cap) = cap.filter(|_| !call.meter.has_report()) else {
                return Err(AgentError::Refused(refusal).into());
            };
            call.observer.cap_changed(cap.added());
            connection = match call.cancellation.wait(call.options.connect(&self.target)).await {
                Ok(connection) => connection?,
                // Nothing has run, and that must be what the ledger says.
                Err(_) => return Err(AgentError::Refused(refusal).into()),
            };
        }
    }

    /// An agent finishes and bills an answer that is not streamed, so that is awaited even if its
    /// caller leaves or its caller's deadline passes.
    async fn await_output<'a>(
        &'a self,
        call: &mut Call<'_>,
        connection: Connection<'a>,
        cap: Option<Cap>,
    ) -> Result<Output<'a>, CallError> {
        let (interrupt, late) = {
            // The headers are needed again only with another cap.
            let headers = match cap {
                Some(_) => call.headers.clone(),
                None => std::mem::take(&mut call.headers),
            };
            let asks_for_usage = self.server.stream_usage;
            let overrides = Overrides { model: call.model, cap, asks_for_usage };
            let buffer = call.options.buffer();
            let mut posting =
                pin!(self.post(connection, headers, call.request, overrides, buffer, call.meter));
            let interrupt = match call.cancellation.wait(&mut posting).await {
                Ok(output) => return Ok(output?),
                Err(interrupt) => interrupt,
            };
            let patience = match interrupt {
                Interrupt::CallerLeft if !call.request.stream => call.options.timeouts.total,
                Interrupt::Deadline if !call.request.stream && call.may_overrun => {
                    _ = call.frames.send(Frame::Overdue).await;
                    call.options.timeouts.total
                }
                Interrupt::CallerLeft | Interrupt::Canceled => END_WAIT,
                _ => return Err(interrupt.into()),
            };
            let waiting = timeout(patience, call.cancellation.wait_without_caller(posting));
            (interrupt, Box::pin(waiting).await)
        };
        match late {
            Ok(Some(Ok(Output::Stream(mut stream)))) => {
                Box::pin(read_on_for_usage(call, &mut stream)).await;
            }
            Ok(Some(Err(failure))) => return Err(failure.into()),
            _ => {}
        }
        Err(interrupt.into())
    }

    /// A whole reply, or one event of a stream, must fit in `buffer`.
    async fn post<'a>(
        &'a self,
        connection: Connection<'a>,
        headers: HeaderMap,
        request: &Request,
        overrides: Overrides<'_>,
        buffer: Buffer,
        meter: &mut Meter,
    ) -> Result<Output<'a>, AgentError> {
        let api = self.server.api;
        let secrets = &self.credentials.secrets;
        let body = request.body().map(|body| api.rewrite(request, body, overrides));
        let response = connection.post(headers, &body.unwrap_or_default()).await?;
        if !response.status().is_success() {
            let (refusal, reply) = response.refusal(secrets, buffer).await;
            // An error may still say what was used.
            drop(api.meter_reply(&reply, meter));
            return Err(refusal);
        }
        let relay = Relay::new(api, request.wants_usage, secrets);
        if request.stream && !response.has_content_type("application/json") {
            return Ok(Output::Stream(Box::new(relay.read(response, buffer))));
        }
        let reply = response.collect(buffer).await?;
        match api.meter_reply(&reply, meter) {
            Ok(()) if request.stream => Ok(Output::Stream(Box::new(relay.replay(&reply)))),
            Ok(()) => Ok(Output::Whole(reply)),
            Err(AgentError::Reported(message)) => Err(secrets.reported(&message)),
            Err(error) => Err(error),
        }
    }

    async fn relay(
        &self,
        call: &mut Call<'_>,
        stream: &mut ModelStream<'_>,
    ) -> Result<Response, CallError> {
        while let Some(events) = call.cancellation.wait(stream.next(call.meter)).await?? {
            call.frames.send(Frame::Raw(events)).await?;
        }
        Ok(Response::Raw(Bytes::from_static(self.server.api.end_event())))
    }

    async fn translate(
        &self,
        call: &mut Call<'_>,
        stream: &mut ModelStream<'_>,
    ) -> Result<Response, CallError> {
        let mut draft = Draft::default();
        let mut held = call.options.buffer();
        let mut held_bytes = 0;
        while let Some(events) = call.cancellation.wait(stream.next(call.meter)).await?? {
            self.server.api.read_events(&events, &mut draft);
            for delta in draft.take_deltas() {
                let Delta::Part { part, .. } = &delta else { continue };
                held_bytes += size_of_part(part) as u64;
                held.count(held_bytes).map_err(|full| AgentError::Unusable(full.to_string()))?;
                if part.is_plain() || call.original.api().is_some() {
                    call.frames.send(Frame::Delta(delta)).await?;
                }
            }
        }
        Ok(finish(draft, call).into())
    }
}

fn pass_on(name: &'static str, from_caller: &HeaderMap, headers: &mut HeaderMap) {
    for value in from_caller.get_all(name) {
        if headers.get_all(name).iter().all(|known| known != value) {
            headers.append(name, value.clone());
        }
    }
}

fn size_of_part(part: &Part) -> usize {
    match part {
        Part::Reasoning(reasoning) => reasoning.text.len() + reasoning.signature.len(),
        _ => part.as_text().len(),
    }
}

fn finish(draft: Draft, call: &Call<'_>) -> Answer {
    let answer = if call.original.api().is_some() { draft.finish() } else { draft.finish_plain() };
    Answer { reasoning_tokens: call.meter.reported_reasoning(), ..answer }
}

/// A stream's usage comes last, just after the caller has all that it wanted.
async fn read_on_for_usage(call: &mut Call<'_>, stream: &mut ModelStream<'_>) {
    let left_at = Instant::now();
    loop {
        let until = left_at + if call.meter.has_ended() { USAGE_WAIT } else { END_WAIT };
        if call.meter.reported().is_some() || Instant::now() >= until {
            return;
        }
        let next = call.cancellation.wait_without_caller(stream.next(call.meter));
        if !matches!(timeout_at(until, next).await, Ok(Some(Ok(Some(_))))) {
            return;
        }
    }
}
