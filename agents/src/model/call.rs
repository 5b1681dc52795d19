//! One call to a model: the request is sent with its cap, and the answer is passed on or translated.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::time::{Instant, timeout, timeout_at};
use usher_policies::backend::AgentUrl;
use usher_protocol::memory::{Buffer, answer_footprint};
use usher_protocol::openai::embeddings;
use usher_protocol::{
    AgentError, Answer, Cap, CapField, Delta, Draft, Meter, Overrides, Part, Refusal, Request,
    as_error_object,
};

use super::stream::{ModelStream, Relay};
use super::{ModelBackend, is_about_the_path};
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
        let connecting = pin!(call.options.connect(self.target_for(call.request)));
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
                let footprint = answer_footprint(&reply);
                call.options.memory.reserve_for_answer(footprint).map_err(AgentError::from)?;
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
        let has_other_name = call.request.body()?.has(field.other()?.key());
        (may_rename && has_other_name).then(|| Cap::callers(field, own))
    }

    /// Sends the request, and again for as long as the agent refuses only what Usher added to it.
    async fn send<'a, 'c: 'a>(
        &'a self,
        call: &mut Call<'c>,
        mut connection: Connection<'a>,
    ) -> Result<Output<'a>, CallError> {
        let request = call.request;
        let asks_for_usage =
            request.stream && !request.wants_usage && self.asks_for_usage.load(Relaxed);
        let mut overrides =
            Overrides { model: call.model, cap: self.first_cap(call), asks_for_usage };
        loop {
            let mut refusal = match self.await_output(call, connection, overrides).await {
                Err(CallError::Agent(AgentError::Refused(refusal))) => refusal,
                Ok(output) if asks_for_usage && !overrides.asks_for_usage => {
                    self.asks_for_usage.store(false, Relaxed);
                    return Ok(output);
                }
                output => return output,
            };
            let Some(next) = without_cause(overrides, &refusal, call) else {
                explain_wrong_path(&mut refusal, call.agent, self.target_for(request).url());
                return Err(AgentError::Refused(refusal).into());
            };
            overrides = next;
            if let Some(cap) = overrides.cap {
                call.observer.cap_changed(cap.added());
            }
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
        overrides: Overrides<'_>,
    ) -> Result<Output<'a>, CallError> {
        let (interrupt, late) = {
            // The headers are needed again only if something that Usher added is refused.
            let headers = match overrides.cap.is_some() || overrides.asks_for_usage {
                true => call.headers.clone(),
                false => std::mem::take(&mut call.headers),
            };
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
        let body = request.body().map(|body| match request.is_embedding() {
            true => embeddings::rewrite(request, body, overrides.model),
            false => api.rewrite(request, body, overrides),
        });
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
        let metered = match request.is_embedding() {
            true => embeddings::meter_reply(&reply, meter),
            false => api.meter_reply(&reply, meter),
        };
        match metered {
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
        let mut interrupted = pin!(call.cancellation.interrupted());
        loop {
            let next = tokio::select! {
                biased;
                interrupt = &mut interrupted => return Err(interrupt.into()),
                next = stream.next(call.meter) => next?,
            };
            match next {
                Some(events) => call.frames.send(Frame::Raw(events)).await?,
                None => return Ok(Response::Raw(stream.last_event())),
            }
        }
    }

    async fn translate(
        &self,
        call: &mut Call<'_>,
        stream: &mut ModelStream<'_>,
    ) -> Result<Response, CallError> {
        let mut draft = Draft::default();
        let mut held = call.options.buffer();
        let mut held_bytes = 0;
        let mut has_ended = false;
        while !has_ended {
            let events = call.cancellation.wait(stream.next(call.meter)).await??;
            has_ended = events.is_none();
            self.server.api.read_events(&events.unwrap_or_else(|| stream.last_event()), &mut draft);
            for delta in draft.take_deltas() {
                let Delta::Part { part, .. } = &delta else { continue };
                held_bytes += size_of_part(part) as u64;
                held.count(held_bytes).map_err(AgentError::from)?;
                if part.is_plain() || call.original.api().is_some() {
                    call.frames.send(Frame::Delta(delta)).await?;
                }
            }
        }
        Ok(finish(draft, call).into())
    }
}

/// What to send in place of `sent`, if `refusal` is about that.
fn without_cause<'a>(
    sent: Overrides<'a>,
    refusal: &Refusal,
    call: &Call<'_>,
) -> Option<Overrides<'a>> {
    if call.meter.has_report() {
        return None;
    }
    let names_options = || String::from_utf8_lossy(&refusal.body).contains("stream_options");
    if sent.asks_for_usage && matches!(refusal.status.as_u16(), 400 | 422) && names_options() {
        return Some(Overrides { asks_for_usage: false, ..sent });
    }
    Some(Overrides { cap: Some(sent.cap?.refit(refusal, call.input_tokens)?), ..sent })
}

/// A bare 404 would read as if Usher itself had no such path.
fn explain_wrong_path(refusal: &mut Refusal, agent: &str, url: &AgentUrl) {
    if refusal.status == StatusCode::NOT_FOUND && is_about_the_path(&refusal.body) {
        let path = url.path_to_show();
        let message = format!("agent `{agent}` answered 404 at the path {path}; check its `url`");
        refusal.body = as_error_object(message).into();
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
