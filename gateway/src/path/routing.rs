//! The route step: puts a request to the router.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use usher_agents::openai::{ChatRequest, InvalidRequest};
use usher_policies::Identity;
use usher_router::{Abilities, Candidate, Conversation, Decision, Query};

use super::judge::AgentJudge;
use super::memory::Memory;
use super::{Context, Error, Exchange};
use crate::ledger::{CloseCall, Entry};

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
    let (owner, judge) = (
        memory.tool_call_owner().await,
        AgentJudge::new(context, identity, request, exchange.id()),
    );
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

    if let [best, next, ..] = &decision.candidates[..]
        && decision.is_close_call()
    {
        let scored = |candidate: &Candidate| (candidate.target.to_string(), candidate.score);
        context.gateway.ledger.note(&Entry::CloseCall(CloseCall {
            request_id: Arc::clone(exchange.id()),
            at_ms: Timestamp::now().as_millisecond(),
            caller: Arc::clone(identity.name()),
            stage: decision.stage.name().to_owned(),
            best: scored(best),
            next: scored(next),
        }));
    }
    Ok(decision)
}
