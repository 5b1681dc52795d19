//! The route step: puts a request to the router.

use std::borrow::Cow;
use std::time::Instant;

use bytes::Bytes;
use opentelemetry::trace::SpanKind;
use serde::Deserialize;
use usher_agents::openai::{ChatRequest, InvalidRequest};
use usher_policies::Identity;
use usher_router::{Abilities, Conversation, Decision, Query};

use super::judge::AgentJudge;
use super::memory::Memory;
use super::{Context, Error, Exchange};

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
    identity: &Identity,
    memory: &Memory<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<Decision, Error> {
    let request = memory.request();
    let (began, span) =
        (Instant::now(), exchange.span().child(SpanKind::Internal, || "route".to_owned()));
    let owner = memory.tool_call_owner().await;
    exchange.note_request(identity, request, owner.as_deref());
    let judge = AgentJudge::new(context, identity, request, exchange.id(), &span);
    let query = Query {
        conversation: memory,
        model: request.model.as_deref(),
        owner: owner.as_deref(),
        caller: Some(identity.name()),
        headers: Some(context.headers),
        allowed: identity.caller.agents.clone(),
        needs: needs_of(request),
        judge: Some(&judge),
        settings: None,
    };
    let decision = exchange.wait(context.snapshot.router.route(&query)).await??;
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
