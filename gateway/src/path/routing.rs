//! The route step: puts a request to the router.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use opentelemetry::trace::SpanKind;
use serde::Deserialize;
use usher_agents::Protocol;
use usher_agents::openai::{ChatRequest, InvalidRequest};
use usher_policies::Identity;
use usher_router::{Abilities, AgentSet, Conversation, Decision, Query, Stage, Target, check_name};

use super::judge::AgentJudge;
use super::memory::Memory;
use super::prepare::CALL_TOOL;
use super::{Context, Error, Exchange, Native, Request, Sender};
use crate::snapshot::Snapshot;

/// A chat request, as the router reads it.
pub(crate) struct Turns<'a>(pub(crate) &'a ChatRequest);

impl<'a> Turns<'a> {
    pub(super) fn texts(&self, back: usize) -> Vec<Cow<'a, str>> {
        self.0.user_turns().nth_back(back).into_iter().flat_map(|message| message.texts()).collect()
    }
}

impl Conversation for Turns<'_> {
    fn turns(&self) -> usize {
        self.0.user_turns().len()
    }

    fn user_turn(&self, back: usize) -> Vec<Cow<'_, str>> {
        self.texts(back)
    }
}

pub(crate) fn needs_of(request: &ChatRequest) -> Abilities {
    Abilities { tools: request.has_tools(), images: request.has_images() }
}

/// Reads a chat request, or its shorthand `{"text": …}`.
pub(crate) fn decode_query(body: Bytes) -> Result<ChatRequest, InvalidRequest> {
    #[derive(Deserialize)]
    struct Shorthand {
        text: String,
        model: Option<String>,
    }

    ChatRequest::decode(body.clone()).or_else(|mut invalid| {
        let Ok(Shorthand { text, model }) = serde_json::from_slice(&body) else {
            if invalid.param == Some("messages") {
                invalid.message.push_str(", or `text` a string");
            }
            return Err(invalid);
        };
        let mut request = ChatRequest::from_text(&text)?;
        request.model = model;
        Ok(request)
    })
}

pub(super) async fn decide(
    context: Context<'_>,
    sender: &Sender,
    request: &Request,
    memory: &Memory<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<Decision, Error> {
    let (identity, chat) = (&sender.identity, &request.chat);
    let (began, span) =
        (Instant::now(), exchange.span().child(SpanKind::Internal, || "route".to_owned()));
    let asker = || request.resumes.as_ref().map(|(target, _)| target.clone());
    let partner =
        || request.thread.as_ref().filter(|_| request.kept_turns().is_some())?.target.clone();
    let owner = memory.tool_call_owner().await.or_else(asker).or_else(partner);
    // Only what can be sent again as chat is recorded.
    if !matches!(request.native, Native::Mcp { method, .. } if method != CALL_TOOL) {
        exchange.note_request(identity, chat, owner.as_deref());
    }
    let judge = AgentJudge::new(context, sender, chat, exchange.id(), &span);
    let query = Query {
        conversation: memory,
        model: chat.model.as_deref(),
        owner: owner.as_deref(),
        caller: Some(identity.name()),
        headers: Some(context.headers),
        allowed: identity.caller.agents.clone(),
        needs: needs_of(chat),
        judge: Some(&judge),
        settings: None,
    };
    let decision = match beyond_routing(context, sender, request)? {
        Some(target) => {
            let (target, candidates) = (Some(target), Vec::new());
            Decision {
                target,
                stage: Stage::Explicit,
                score: 1.0,
                rule: None,
                candidates,
                trimmed: false,
            }
        }
        None => exchange.wait_if_need_be(pin!(route(context, sender, query))).await??,
    };
    exchange.note_decision(&decision, judge.cost());
    context.gateway.metrics.count_decision(decision.stage, began.elapsed());
    span.describe(|span| {
        span.text("usher.stage", decision.stage.name());
        span.figure("usher.score", decision.score.into());
        span.text("usher.rule", decision.rule.as_deref());
        span.text("usher.target", decision.target.as_ref().map(ToString::to_string).as_deref());
    });
    Ok(decision)
}

/// The target of a request that continues an A2A task, or names what no routed text may reach.
fn beyond_routing(
    context: Context<'_>,
    sender: &Sender,
    request: &Request,
) -> Result<Option<Target>, Error> {
    let (snapshot, identity) = (context.snapshot, &sender.identity);
    if let (Some((owner, _)), Native::A2a { .. }) = (&request.resumes, &request.native) {
        let target = snapshot.target(owner).ok_or_else(|| Error::Out(owner.as_str().into()))?;
        return Error::unless_allowed(identity, &target).map(|()| Some(target));
    }
    let is_native = matches!(request.native, Native::Mcp { .. });
    let model = request.chat.model.as_deref().filter(|model| is_native || model.contains('/'));
    named_server(snapshot, identity, model)
}

/// The MCP server or tool that `model` names. The router knows only the tools that take text.
pub(crate) fn named_server(
    snapshot: &Snapshot,
    identity: &Identity,
    model: Option<&str>,
) -> Result<Option<Target>, Error> {
    let named = model.and_then(|model| snapshot.target(model));
    let Some(target) = named.filter(|named| snapshot.protocol_of(named) == Protocol::Mcp) else {
        return Ok(None);
    };
    Error::unless_allowed(identity, &target)?;
    let index = target.agent_index;
    let is_up = !snapshot.is_unheard(index) && snapshot.pools[index].has_untried(&[]);
    match target.skill.as_deref() {
        Some(tool) if !identity.caller.allows_tool(&target.agent, tool) => Err(Error::Forbidden(
            format!("this caller may not use the tool `{:.300}`", target.to_string()),
        )),
        // While its server is down, a fallback may have it.
        Some(tool)
            if snapshot.toolbox.own(&target.agent, tool).is_none()
                && (is_up || check_name(tool).is_err()) =>
        {
            Err(Error::NotFound(format!("agent `{}` has no tool `{tool:.200}`", target.agent)))
        }
        _ => Ok(Some(target)),
    }
}

/// Asks the router, which knows of agents but not of tools or of who may use which.
async fn route(
    context: Context<'_>,
    sender: &Sender,
    mut query: Query<'_>,
) -> Result<Decision, Error> {
    let (snapshot, caller) = (context.snapshot, &sender.identity.caller);
    let is_allowed = |target: &Target| {
        let tool =
            target.skill.as_deref().filter(|_| snapshot.protocol_of(target) == Protocol::Mcp);
        tool.is_none_or(|tool| caller.allows_tool(&target.agent, tool))
    };
    loop {
        let mut decision = snapshot.router.route(&query).await?;
        decision.candidates.retain(|candidate| is_allowed(&candidate.target));
        // A stray "yes" after a run has ended must not start another.
        let is_stray =
            |to: &&Target| decision.stage == Stage::Conversation && snapshot.is_workflow(to);
        if let Some(workflow) = decision.target.as_ref().filter(is_stray) {
            query.allowed = query.allowed.without(workflow.agent_index, snapshot.skills.len());
            continue;
        }
        let chosen =
            decision.target.as_mut().filter(|to| snapshot.protocol_of(to) == Protocol::Mcp);
        let Some(server) = chosen else { return Ok(decision) };
        if server.skill.is_none() {
            server.skill = Box::pin(text_tool(context, server, &query, is_allowed)).await?;
        }
        if server.skill.is_some() && is_allowed(server) {
            return Ok(decision);
        }
        if decision.stage == Stage::Explicit
            && query.model.is_some_and(|model| *model == *server.agent)
        {
            let message = format!(
                "no tool of `{0}` takes this caller's free text; name one, as `{0}/tool`",
                server.agent
            );
            return Err(InvalidRequest { message, param: Some("model") }.into());
        }
        query.allowed = query.allowed.without(server.agent_index, snapshot.skills.len());
    }
}

/// Of a server's tools that take text, the one that fits the request best.
async fn text_tool(
    context: Context<'_>,
    server: &Target,
    query: &Query<'_>,
    is_allowed: impl Fn(&Target) -> bool,
) -> Result<Option<Arc<str>>, Error> {
    let router = &context.snapshot.router;
    let mut tools: Vec<Target> =
        router.skills().filter(|tool| tool.agent == server.agent).cloned().collect();
    if tools.len() > 1 {
        let text = query.conversation.user_turn(0).join("\n");
        let ranked =
            router.search(&text, query.caller, &AgentSet::only([server.agent_index])).await?;
        tools.splice(..0, ranked.into_iter().map(|candidate| candidate.target));
    }
    Ok(tools.into_iter().find(is_allowed).and_then(|tool| tool.skill))
}
