//! The forward step: calls the agent, and relays all of its answer but the last byte.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use usher_agents::Meter;
use usher_agents::buffer::BufferLimits;
use usher_agents::openai::{Answer, DONE_EVENT, completion_text};

use super::attempt::Attempt;
use super::facts::REQUEST_ID;
use super::{Context, Error, Exchange};

/// Returning early drops the connection to the agent, which is how a call is cancelled.
pub(super) async fn forward<'a>(
    context: Context<'a>,
    attempt: &mut Attempt<'a>,
    exchange: &mut Exchange<'_>,
) -> Result<Answer<'a>, Error> {
    let (agent, cap) = (attempt.agent, attempt.cap());
    let blame = |error| Error::Agent { name: Arc::clone(agent.name()), error };
    let connecting = context.gateway.client.connect(agent.openai.endpoint(), agent.timeouts);
    let connection = exchange.wait(connecting).await?.map_err(blame)?;
    attempt.open()?;

    let request = &*attempt.request;
    // A resent request's headers are rebuilt from the policy's rules, whose values may be secret.
    let mut headers = match context.on_behalf_of {
        Some(_) => agent.openai.headers(&HeaderMap::new()),
        None => agent.openai.headers(context.headers),
    };
    headers.extend(exchange.id().parse().map(|id| (REQUEST_ID, id)));
    attempt.span.inject(&mut headers);
    // Answers are paid for, so they get room that new requests cannot take.
    let limits = context.snapshot.policy.edge.buffers;
    let buffer = context.gateway.buffers.buffer(BufferLimits { total: 2 * limits.total, ..limits });
    if request.stream {
        exchange.keep_alive_every(context.snapshot.policy.edge.keep_alive);
    }
    let calling = agent.openai.chat(connection, headers, request, cap, buffer, &mut attempt.meter);
    let mut answer = exchange.wait(calling).await?.map_err(blame)?;

    if let Answer::Stream(stream) = &mut answer {
        while let Some(events) =
            exchange.wait(stream.next(&mut attempt.meter)).await?.map_err(blame)?
        {
            exchange.send_events(events, false).await?;
        }
    }
    Ok(answer)
}

/// Sends what [`forward`] held back.
pub(super) async fn deliver(answer: Answer<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
    match answer {
        Answer::Whole(completion) => exchange.send_body(completion).await,
        Answer::Stream(stream) => {
            exchange.send_events(Bytes::from_static(DONE_EVENT), true).await?;
            stream.recycle().await;
            Ok(())
        }
    }
}

/// What the agent wrote, or as much of it as arrived.
pub(super) fn reply_text(answer: Option<&Answer<'_>>, meter: &Meter) -> String {
    let whole = match answer {
        Some(Answer::Whole(completion)) => completion_text(completion),
        _ => None,
    };
    whole.unwrap_or_else(|| meter.output().to_owned())
}
