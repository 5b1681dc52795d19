//! The one path that every request takes, whichever protocol it came in:
//!
//! ```text
//! authenticate → pace → decode → route → for each attempt: admit → forward → settle → deliver
//! ```
//!
//! [`crate::front`] has each protocol's decoding and delivery.

mod attempt;
mod conclusion;
mod delegation;
mod detach;
mod endpoint;
mod error;
mod exchange;
mod facts;
mod failure;
mod forward;
mod judge;
mod memory;
mod noting;
mod plan;
mod prepare;
mod repeats;
mod request;
mod resend;
mod retry;
pub(crate) mod routing;
mod shape;
mod thread;
mod work;

use std::sync::Arc;

use http::HeaderMap;
use usher_policies::limiter::{Limiter, Slot};
use usher_policies::{Identity, Limits};
use usher_router::Target;

use self::attempt::Attempt;
pub(crate) use self::delegation::{Lineage, Sender, Trees};
pub(crate) use self::detach::{Frame, Job, Reply, attach, detach, detach_with};
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::error::Error;
pub(crate) use self::exchange::{CallerLeft, Downstream, Exchange};
pub(crate) use self::facts::{ESCAPED, SCHEMA_VERSION};
pub(crate) use self::failure::Failure;
pub(crate) use self::forward::{Answer, Listener};
use self::memory::Memory;
pub(crate) use self::plan::{Plan, Room};
pub(crate) use self::prepare::check_output;
pub(crate) use self::repeats::{Claim, Claimed, Kept, Repeats};
pub(crate) use self::request::{Native, Order, Request, arguments_of};
pub(crate) use self::resend::{NotResendable, Resend};
use self::retry::Retries;
pub(crate) use self::routing::{Turns, decode_query, named_server, needs_of, route};
pub(crate) use self::shape::Shape;
pub(crate) use self::thread::{
    CONVERSATION_HEADERS, Place, SESSION_HEADER, Thread, ThreadName, TurnEnd,
};
use self::work::Work;
use crate::auth::authenticate;
use crate::gateway::Gateway;
use crate::snapshot::Snapshot;
use crate::tasks;

/// What stays fixed for the whole of one request.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) gateway: &'a Arc<Gateway>,
    pub(crate) snapshot: &'a Arc<Snapshot>,
    pub(crate) headers: &'a HeaderMap,
    /// The sender, for a request that the gateway itself makes in a caller's name.
    pub(crate) on_behalf_of: Option<&'a Identity>,
}

/// An answer that is settled, and whose last byte has not gone out.
pub(crate) struct Served<'a> {
    pub(crate) answer: Answer<'a>,
    pub(crate) target: Target,
    pub(crate) place: Place,
}

/// A request that has its agent.
pub(crate) struct Routed<'a> {
    work: Work<'a>,
    memory: Memory<'a>,
}

/// Routes a request and has it answered.
pub(crate) async fn serve<'a>(
    context: Context<'a>,
    sender: &'a Sender,
    request: &'a Request,
    listener: &mut dyn Listener,
    exchange: &mut Exchange<'_>,
) -> Result<Served<'a>, Error> {
    let routed = Routed::new(context, sender, request, exchange).await?;
    if routed.is_task(context) {
        return Box::pin(tasks::attend(context, &routed, listener, exchange)).await;
    }
    routed.answer(context, listener, exchange).await
}

impl<'a> Routed<'a> {
    pub(crate) async fn new(
        context: Context<'a>,
        sender: &'a Sender,
        request: &'a Request,
        exchange: &mut Exchange<'_>,
    ) -> Result<Self, Error> {
        let memory = Memory::new(context, &sender.identity, &request.chat);
        let decision = routing::decide(context, sender, request, &memory, exchange).await?;
        let mut work = Work::for_caller(context.snapshot, sender, request, &decision)?;
        work.version = memory.version(&work.target).await;
        Ok(Self { work, memory })
    }

    /// The record is in the journal, and every limit but the caller's slot is given back, when this
    /// returns. So a delivered call survives a crash, and the caller's next one is never refused on
    /// its account.
    pub(crate) async fn answer(
        self,
        context: Context<'a>,
        listener: &mut dyn Listener,
        exchange: &mut Exchange<'_>,
    ) -> Result<Served<'a>, Error> {
        let Work { request, stage, .. } = self.work;
        let served = dispatch(context, self.work, Some(&self.memory), listener, exchange).await;
        if let Some(thread) = &request.thread {
            let end = served.as_ref().map(|served| TurnEnd::of(served, request, stage));
            Box::pin(thread.name.update(context, end)).await;
        }
        if request.thread.is_some() || self.memory.has_learned() {
            context.gateway.notes.share().await;
        }
        served.map_err(|error| {
            error.for_caller(request, exchange.target().map(|to| context.snapshot.protocol_of(to)))
        })
    }
}

/// Every call to an agent is made here, the judge's too, so none can skip a limit or the ledger.
async fn dispatch<'a>(
    context: Context<'a>,
    mut work: Work<'a>,
    memory: Option<&Memory<'_>>,
    listener: &mut dyn Listener,
    exchange: &mut Exchange<'_>,
) -> Result<Served<'a>, Error> {
    let mut retries = Retries::default();
    loop {
        retries.choose_agent(context, &mut work, exchange)?;
        let admitted = Attempt::admit(context, &work, exchange).await;
        let mut attempt = admitted.map_err(|refusal| retries.explain(refusal))?;
        let result = forward::forward(context, &mut attempt, listener, exchange).await;
        memory.inspect(|memory| memory.learn_from(&attempt, result.as_ref().ok()));
        exchange.note_reply(|| forward::reply_text(result.as_ref().ok(), &attempt.meter));
        let pause = retries.judge(context, &attempt, result.as_ref().err());
        let (target, place) = (attempt.work.target.clone(), attempt.place.clone());
        let gateway = context.gateway;
        let payers =
            gateway.peers.are_possible().then(|| attempt.work.accounts(&context.snapshot.policy));
        exchange.note_charge(attempt.settle(&result).await);
        if let Some(payers) = payers {
            Box::pin(gateway.limiter.local.share_settlements(&payers)).await;
        }
        match (result, pause) {
            (Err(error), Some(pause)) => retries.pause(pause, error, &mut work, exchange).await?,
            (result, _) => return result.map(|answer| Served { answer, target, place }),
        }
    }
}

pub(crate) async fn identify(
    context: Context<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<Identity, Error> {
    let Context { gateway, snapshot, headers, on_behalf_of } = context;
    let known = match (on_behalf_of, exchange.certificate()) {
        (None, Some(certificate)) => certificate.identify(&snapshot.policy, headers)?,
        _ => on_behalf_of.cloned(),
    };
    let identity = match known {
        Some(identity) => identity,
        None => authenticate(snapshot, &gateway.stored_keys, headers).await?,
    };
    exchange.note_identity(&identity);
    Ok(identity)
}

/// Paces a request that asks for work, and joins it to the tree of calls that it is part of.
pub(crate) async fn let_in(
    context: Context<'_>,
    identity: Identity,
    is_background: bool,
    exchange: &mut Exchange<'_>,
) -> Result<(Sender, Slot), Error> {
    exchange.note_work();
    let mut accounts = identity.paced_accounts();
    if is_background {
        // Running tasks may hold every slot, and more must still be able to join the queue.
        let doubled = |limits: &mut Limits| {
            limits.concurrent = limits.concurrent.map(|most| most.saturating_add(most.get()));
        };
        accounts = accounts.iter().map(|account| account.with(doubled)).collect();
    }
    let slot = context.gateway.limiter.pace(&accounts).await?;
    exchange.note_gauges(slot.gauges);
    let sender = Sender::new(context, identity).await?;
    exchange.note_sender(&sender);
    Ok((sender, slot))
}
