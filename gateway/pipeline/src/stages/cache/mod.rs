//! Answers an exact repeat with the first answer, streamed or not.

mod key;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::CACHE_CONTROL;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;
use usher_agents::{Frame, Polled, Response};
use usher_ledger::Outcome;
use usher_policies::Spend;
use usher_protocol::value::{self, Edit, MAX_ANSWER_VALUES};
use usher_protocol::{Answer, AnswerState, Draft, Envelope, Part, Request, StopReason, Usage};

use crate::answer_cache::CachedAnswer;
use crate::exchange::OUT_OF_ORDER;
use crate::{Error, Exchange, Next, Stage};

const HEADER: &str = "x-usher-cache";
/// The cache may take this fraction of `max_buffered`, and one answer this fraction of the cache.
const CAPACITY_DIVISOR: u64 = 4;
const ANSWER_DIVISOR: u64 = 16;

pub(super) struct Cache;

/// An answer as the cache holds it, in JSON.
#[derive(Serialize, Deserialize)]
enum Stored {
    /// A whole reply in the caller's own API.
    Reply(Value),
    Decoded {
        parts: Vec<Part>,
        data: Option<Value>,
        native: Option<Value>,
    },
}

#[async_trait]
impl Stage for Cache {
    fn applies(&self, exchange: &Exchange<'_>) -> bool {
        key::settings(exchange).is_some()
    }

    async fn call(&self, exchange: &mut Exchange<'_>, next: Next<'_>) -> Result<Response, Error> {
        let Exchange { context, sender, turn, .. } = *exchange;
        let services = context.services;
        let settings = key::settings(exchange).ok_or(OUT_OF_ORDER)?;
        let directives =
            context.headers.get_all(CACHE_CONTROL).iter().filter_map(|list| list.to_str().ok());
        let directives: Vec<&str> =
            directives.flat_map(|list| list.split(',')).map(str::trim).collect();
        let says = |wanted: &str| directives.iter().any(|own| own.eq_ignore_ascii_case(wanted));
        exchange.reserve_for_copies()?;
        let Some(key) =
            key::key(exchange, exchange.route()?, settings.shared).filter(|_| !says("no-store"))
        else {
            return next.run(exchange).await;
        };

        let found = services
            .answer_cache
            .get(&key)
            .filter(|found| found.stored.elapsed() < settings.ttl.0 && !says("no-cache"));
        let result = if found.is_some() { "hit" } else { "miss" };
        services.metrics.count_cache_lookup(result);
        exchange.log.add_header(HEADER, result);
        if let Some(found) = found {
            return serve(exchange, &found).await;
        }

        let capacity = context.snapshot.policy.edge.buffers.total / CAPACITY_DIVISOR;
        let target = exchange.target()?.clone();
        let (response, events) = run_and_copy(exchange, next, capacity / ANSWER_DIVISOR).await?;
        // A stand-in's answer, or one that a budget cut short, is not what a repeat should get.
        let is_own = *exchange.target()? == target;
        let charge =
            exchange.log.record().charge.filter(|charge| is_own && charge.outcome == Outcome::Ok);
        if let Some((charge, events)) = charge.zip(events)
            && let Some(stored) = Stored::of(&turn.request, &response, &events)
            && let Ok(json) = serde_json::to_vec(&stored)
            && json.len() as u64 <= capacity / ANSWER_DIVISOR
        {
            let spend = Spend {
                tokens: charge.metered.usage.total(),
                usd: charge.cost.unwrap_or_default(),
            };
            let answer = CachedAnswer {
                key,
                json: json.into_boxed_slice().into(),
                spend,
                stored: Instant::now(),
            };
            services.answer_cache.put(sender.identity.name(), answer, capacity);
        }
        Ok(response)
    }
}

/// Also returns the raw events that passed, unless they were too many or the agent asked a question.
async fn run_and_copy(
    exchange: &mut Exchange<'_>,
    next: Next<'_>,
    max_bytes: u64,
) -> Result<(Response, Option<Bytes>), Error> {
    let frames = exchange.frames.clone();
    let mut copy = Some(exchange.memory.answer_buffer(max_bytes));
    let mut stream = next.stream(exchange);
    loop {
        let frame = match stream.next().await {
            Polled::Frame(frame) => frame,
            Polled::End(result) => return Ok((result?, copy.map(|copy| copy.finish()))),
        };
        copy.take_if(|copy| match &frame {
            Frame::Raw(events) => copy.push(events.clone()).is_err(),
            frame => matches!(frame, Frame::Question(_)),
        });
        frames.send(frame).await.unwrap_or_else(|interrupt| stream.fail(interrupt));
    }
}

async fn serve(exchange: &Exchange<'_>, found: &CachedAnswer) -> Result<Response, Error> {
    let Exchange { context, sender, turn, ref log, ref frames, .. } = *exchange;
    let request = &turn.request;
    exchange.memory.reserve_for_answer(found.json.len() as u64)?;
    let stored = serde_json::from_slice(&found.json)
        .map_err(|_| Error::Unavailable("the cached answer cannot be read"))?;
    log.note_cached();
    log.add_header("age", &found.stored.elapsed().as_secs().to_string());
    context.services.requests.count_cache_hit(
        sender.identity.name(),
        sender.team().as_ref(),
        exchange.target()?,
        found.spend,
    );

    frames.send(Frame::Started { has_tasks: false }).await?;
    match stored {
        Stored::Reply(reply) => {
            let reply = Bytes::from(reply.to_string());
            let api = request.api().filter(|_| request.stream);
            Ok(Response::Raw(
                api.map_or(reply.clone(), |api| api.unfold(&reply, request.wants_usage).freeze()),
            ))
        }
        Stored::Decoded { parts, data, native } => {
            let answer = Answer { data, ..Answer::of(parts) };
            for delta in answer.deltas().filter(|_| request.stream && native.is_none()) {
                frames.send(Frame::Delta(delta)).await?;
            }
            Ok(Response::Decoded(answer, native))
        }
    }
}

impl Stored {
    /// `None` unless the answer is a complete success. A hit uses no tokens, and says so.
    fn of(request: &Request, response: &Response, events: &[u8]) -> Option<Self> {
        let last = match response {
            Response::Raw(last) => last,
            Response::Decoded(answer, native) => {
                let Answer { parts, data, .. } = answer.clone();
                return is_final(answer).then(|| Self::Decoded {
                    parts,
                    data,
                    native: native.clone(),
                });
            }
        };
        let mut reply = match request.api().filter(|_| request.stream) {
            Some(api) => api.fold(&[events, last].concat()),
            None => value::parse(last, MAX_ANSWER_VALUES).ok()?,
        };
        let Some(api) = request.api() else {
            reply.set("usage", json!({"prompt_tokens": 0, "total_tokens": 0}));
            return Some(Self::Reply(reply));
        };
        let mut draft = Draft::default();
        api.read_output(&reply, &mut draft);
        let answer = draft.into_unchecked();
        let encoder = api.encoder(Envelope { id: "", model: "", created: 0, request: None });
        reply.set("usage", encoder.whole(&Answer::default(), Usage::default()).remove("usage"));
        is_final(&answer).then_some(Self::Reply(reply))
    }
}

/// A call of the caller's tools has an id, which must not be handed out twice.
fn is_final(answer: &Answer) -> bool {
    answer.state == AnswerState::Completed
        && matches!(answer.stop, StopReason::End | StopReason::Sequence(_))
        && !(answer.parts.is_empty() && answer.data.is_none())
        && !answer.parts.iter().any(|part| matches!(part, Part::ToolCall(_) | Part::Refusal(_)))
}
