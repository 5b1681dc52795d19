//! The route step: gathers what is known of a request, and has its agent chosen.

mod affordability;
mod aside;
mod choose;
mod embeddings;
mod turns;

use std::pin::pin;
use std::time::Instant;

use opentelemetry::trace::SpanKind;
use usher_router::{Decision, Query, Target};

pub(crate) use self::affordability::Search;
pub(crate) use self::choose::{caller_named, choose, explain, named_server};
use self::embeddings::CheckedJudge;
pub(crate) use self::embeddings::{EncoderMeter, IndexSpend};
pub(crate) use self::turns::{Turns, decode_query, needs_of};
use super::judge::AgentJudge;
use super::memory::Memory;
use super::prepare::CALL_TOOL;
use super::{Context, Error, Exchange, Native, Request, Sender, identify, let_in};
use crate::requests::Purpose;

/// What routing is told of a request, besides its body and its conversation.
#[derive(Default)]
pub(crate) struct Hints {
    /// Whether its caller wants only the decision.
    pub(crate) only_routes: bool,
    /// Whether a rule with `sticky: false` has taken it out of its conversation.
    pub(crate) is_aside: bool,
    /// For a request that is sent again: the agent that the original's conversation was with.
    pub(crate) owner: Option<String>,
}

/// `POST /v1/route`: the path as far as the decision.
pub(crate) async fn route(context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
    let identity = identify(context, exchange).await?;
    let (sender, slot) = let_in(context, identity, false, exchange).await?;
    let hints = Hints { only_routes: true, ..Hints::default() };
    let request = Request::chat(decode_query(exchange.read_body().await?)?).with_hints(hints);
    let memory = Memory::new(context, &sender.identity, &request.chat);
    let decision = decide(context, &sender, &request, &memory, exchange).await?;
    drop(slot);
    exchange.send_json(&decision).await
}

pub(super) async fn decide(
    context: Context<'_>,
    sender: &Sender,
    request: &Request,
    memory: &Memory<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<Decision, Error> {
    if let Some(name) = &request.chat.model {
        context.gateway.registry.check_readable(context.snapshot, name)?;
    }
    let began = Instant::now();
    let span = exchange.span().child(SpanKind::Internal, || "route".to_owned());
    let owner = memory.tool_call_owner().await.or_else(|| conversation_owner(request));
    record(sender, request, owner.as_deref(), exchange);
    let judge = AgentJudge::new(context, sender, &request.chat, exchange.id(), &span);
    let search = Search::Agent(&request.chat);
    let meter = EncoderMeter::for_caller(context, sender, search, exchange.id());
    let checked_judge = CheckedJudge { judge: &judge, meter: meter.as_deref() };
    let query = Query {
        model: request.chat.model.as_deref(),
        owner: owner.as_deref(),
        is_aside: request.hints.is_aside,
        headers: Some(context.headers),
        needs: needs_of(&request.chat),
        judge: Some(&checked_judge),
        meter: EncoderMeter::for_router(&meter),
        ..Query::new(memory)
    };
    let decision = match beyond_routing(context, sender, request)? {
        Some(target) => choose::explicit(target),
        None => {
            let choosing = pin!(choose(context.snapshot, Some(&sender.identity), query));
            let chosen = exchange.wait_if_need_be(choosing).await?;
            EncoderMeter::finish(&meter, chosen).await?
        }
    };
    let costs = judge.cost().into_iter().chain(meter.as_ref().and_then(|meter| meter.cost()));
    exchange.note_decision(&decision, costs.reduce(|sum, cost| sum + cost));
    context.gateway.metrics.count_decision(decision.stage, began.elapsed());
    span.describe(|span| {
        span.text("usher.stage", decision.stage.name());
        span.figure("usher.score", decision.score.into());
        span.text("usher.rule", decision.rule.as_deref());
        span.text("usher.target", decision.target.as_ref().map(ToString::to_string).as_deref());
    });
    Ok(decision)
}

/// The agent whose question the request answers, or else the one that its kept conversation is with.
fn conversation_owner(request: &Request) -> Option<String> {
    let asker = request.resumes.as_ref().map(|(target, _)| target.clone());
    let is_continued = request.kept_turns().is_some() && !request.hints.is_aside;
    let partner = || request.thread.as_ref().filter(|_| is_continued)?.target.clone();
    asker.or_else(partner).or_else(|| request.hints.owner.clone())
}

/// Only what can be routed again as chat is recorded.
fn record(sender: &Sender, request: &Request, owner: Option<&str>, exchange: &mut Exchange<'_>) {
    if matches!(request.native, Native::Mcp { method, .. } if method != CALL_TOOL) {
        return;
    }
    exchange.note_request(&sender.identity, &request.chat, owner);
    if let Some(recording) = &mut exchange.progress.facts.recording {
        let purpose = match (request.hints.only_routes, &request.resumes) {
            (true, _) => Purpose::Route,
            (false, Some(_)) => Purpose::Answer,
            (false, None) => Purpose::Call,
        };
        recording.set_purpose(purpose, request.hints.is_aside);
    }
}

/// The target of a request that continues an A2A task, or that is in an MCP server's own terms.
fn beyond_routing(
    context: Context<'_>,
    sender: &Sender,
    request: &Request,
) -> Result<Option<Target>, Error> {
    let snapshot = context.snapshot;
    match (&request.native, &request.resumes) {
        (Native::A2a { .. }, Some((owner, _))) => {
            let target = snapshot.target(owner).ok_or_else(|| Error::Out(owner.as_str().into()))?;
            Error::unless_allowed(&sender.identity, &target).map(|()| Some(target))
        }
        (Native::Mcp { .. }, _) => {
            named_server(snapshot, &sender.identity, request.chat.model.as_deref())
        }
        _ => Ok(None),
    }
}
