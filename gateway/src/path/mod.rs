//! The one path that every request takes:
//!
//! ```text
//! authenticate → pace → read → decode → route → admit → forward → settle → deliver → conclude
//! ```

mod attempt;
mod conclusion;
mod endpoint;
mod error;
mod exchange;
mod facts;
mod forward;
mod judge;
mod memory;
mod models;
mod resend;
mod routing;
mod usage;
mod work;

use http::HeaderMap;
use usher_agents::openai::{Answer, ChatRequest};
use usher_policies::Identity;
use usher_policies::limiter::Slot;

use self::attempt::Attempt;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::error::Error;
pub(crate) use self::exchange::{CallerLeft, Downstream, Exchange};
use self::memory::Memory;
pub(crate) use self::models::models;
pub(crate) use self::resend::resend;
pub(crate) use self::routing::{Turns, decode_query, needs_of};
pub(crate) use self::usage::usage;
use self::work::Work;
use crate::auth::authenticate;
use crate::gateway::Gateway;
use crate::snapshot::Snapshot;

/// What stays fixed for the whole of one request.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) gateway: &'a Gateway,
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) headers: &'a HeaderMap,
    /// The sender, for a request that the gateway itself makes in a caller's name.
    pub(crate) on_behalf_of: Option<&'a Identity>,
}

/// `POST /v1/chat/completions`.
pub(crate) async fn chat(context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
    // A stranger, or a caller over its rate, costs no memory and no embedding.
    let (identity, slot) = let_in(context, exchange).await?;
    let request = ChatRequest::decode(exchange.read_body().await?)?;
    let memory = Memory::new(context, &identity, &request);
    let decision = routing::decide(context, &identity, &memory, exchange).await?;

    let work = Work::for_caller(&identity, &request, &decision)?;
    let answer = attempt(context, work, Some(&memory), exchange).await?;
    // The record is in the journal, and every limit is given back, before the last byte goes out.
    // So a delivered call survives a crash, and the caller's next one is never refused on its account.
    drop(slot);
    forward::deliver(answer, exchange).await
}

/// Every call to an agent is made here, the judge's too, so none can skip a limit or the ledger.
async fn attempt<'a>(
    context: Context<'a>,
    work: Work<'a>,
    memory: Option<&Memory<'_>>,
    exchange: &mut Exchange<'_>,
) -> Result<Answer<'a>, Error> {
    let mut attempt = Attempt::admit(context, work, exchange).await?;
    let result = forward::forward(context, &mut attempt, exchange).await;
    memory.inspect(|memory| memory.learn_from(&attempt));
    exchange.note_reply(|| forward::reply_text(result.as_ref().ok(), &attempt.meter));
    exchange.note_charge(attempt.settle(result.as_ref().err()).await);
    result
}

/// `POST /v1/route`: the path as far as the decision.
pub(crate) async fn route(context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
    let (identity, slot) = let_in(context, exchange).await?;
    let request = decode_query(exchange.read_body().await?)?;
    let memory = Memory::new(context, &identity, &request);
    let decision = routing::decide(context, &identity, &memory, exchange).await?;
    drop(slot);
    exchange.send_json(&decision).await
}

async fn identify(context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<Identity, Error> {
    let identity = match context.on_behalf_of {
        Some(identity) => identity.clone(),
        None => {
            authenticate(context.snapshot, &context.gateway.stored_keys, context.headers).await?
        }
    };
    exchange.note_identity(&identity);
    Ok(identity)
}

async fn let_in(
    context: Context<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<(Identity, Slot), Error> {
    let identity = identify(context, exchange).await?;
    let slot = context.gateway.limiter.pace(&identity.paced_accounts()).await?;
    exchange.note_gauges(slot.gauges);
    Ok((identity, slot))
}
