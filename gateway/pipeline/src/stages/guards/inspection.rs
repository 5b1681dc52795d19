//! Holds an answer back until each guard's webhook or agent has read all of it.

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::Value;
use usher_agents::Response;
use usher_guards::Direction;
use usher_protocol::memory::answer_footprint;
use usher_protocol::value::{self, MAX_ANSWER_VALUES};
use usher_protocol::{AgentError, text_of};

use super::{Guards, applicable};
use crate::stages::held::{HeldAnswer, Notices};
use crate::{Error, Exchange, Next, Stage};

pub(in crate::stages) struct AnswerInspection;

#[async_trait]
impl Stage for AnswerInspection {
    fn applies(&self, exchange: &Exchange<'_>) -> bool {
        applicable(exchange, Direction::Answer).any(|guard| guard.inspector.is_some())
    }

    async fn call(&self, exchange: &mut Exchange<'_>, next: Next<'_>) -> Result<Response, Error> {
        let guards =
            Guards::new(exchange, Direction::Answer, applicable(exchange, Direction::Answer));
        let result = HeldAnswer::of(exchange, next, Notices::Drop).await;
        exchange.log.note_reply(String::new);
        let mut held = match result {
            Ok(held) => held,
            Err(error) => return Err(inspect_error(&guards, error).await?),
        };
        inspect(&guards, &mut held, exchange).await?;
        let request = &exchange.turn.request;
        exchange.log.note_reply(|| {
            held.response.text(request).unwrap_or_else(|| text_of(&held.read_raw(request).parts))
        });
        held.release(exchange).await
    }
}

async fn inspect(
    guards: &Guards<'_>,
    held: &mut HeldAnswer,
    exchange: &Exchange<'_>,
) -> Result<(), Error> {
    let request = &exchange.turn.request;
    match (&mut held.response, request.api().filter(|_| request.stream)) {
        (Response::Decoded(answer, native), _) => {
            guards.inspect(&mut ((answer, native), &mut held.update)).await?;
        }
        (Response::Raw(reply), None) => {
            let mut tree = read_reply(reply, exchange)?;
            if guards.inspect(&mut tree).await? {
                *reply = tree.to_string().into();
            }
        }
        (Response::Raw(last), Some(api)) => {
            let mut tree = api.fold(&[&held.events[..], last].concat());
            if guards.inspect(&mut tree).await? {
                let events = api.unfold(tree.to_string().as_bytes(), request.wants_usage).freeze();
                (held.events, *last) = split_last_event(events);
            }
        }
    }
    Ok(())
}

/// Of an agent's failures, only those in which its own words reach the caller are read.
async fn inspect_error(guards: &Guards<'_>, mut error: Error) -> Result<Error, Error> {
    let is_quoted = error.agents_reply().is_some();
    if let Error::Agent { error, .. } = &mut error
        && (is_quoted || matches!(error, AgentError::Reported(_) | AgentError::Rpc(_)))
    {
        guards.inspect(error).await?;
    }
    Ok(error)
}

fn split_last_event(mut events: Bytes) -> (Bytes, Bytes) {
    let boundary = events.trim_ascii_end().windows(2).rposition(|pair| pair == b"\n\n");
    (events.split_to(boundary.map_or(0, |position| position + 2)), events)
}

/// A reply that a guard cannot read is not let through.
pub(super) fn read_reply(reply: &[u8], exchange: &Exchange<'_>) -> Result<Value, Error> {
    let agent = exchange.route()?.agent(&exchange.context.snapshot.policy);
    let unusable = |cause: String| Error::of_call(agent, AgentError::TooLarge(cause).into());
    exchange
        .memory
        .reserve_for_answer(answer_footprint(reply))
        .map_err(|cause| unusable(cause.to_string()))?;
    value::parse(reply, MAX_ANSWER_VALUES)
        .map_err(|cause| unusable(format!("a guard cannot read it: {cause}")))
}
