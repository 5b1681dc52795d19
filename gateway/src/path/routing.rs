//! The route step: puts a request to the router.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use usher_agents::openai::{ChatRequest, InvalidRequest, Role};
use usher_policies::Identity;
use usher_router::{Conversation, Decision, Query};

use super::{Context, Error, Exchange};

/// A chat request, as the router reads it.
pub(crate) struct Turns<'a>(pub(crate) &'a ChatRequest);

impl Conversation for Turns<'_> {
    fn latest_user_turn(&self) -> Vec<Cow<'_, str>> {
        let latest = self.0.messages().rfind(|message| message.role == Role::User);
        latest.into_iter().flat_map(|message| message.texts()).collect()
    }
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
    request: &ChatRequest,
    exchange: &mut Exchange<'_>,
) -> Result<Decision, Error> {
    let query = Query {
        conversation: &Turns(request),
        model: request.model.as_deref(),
        caller: Some(identity.name()),
        headers: Some(context.headers),
        allowed: identity.caller.agents.clone(),
    };
    let decision = exchange.wait(context.snapshot.router.route(&query)).await??;
    exchange.note_decision(&decision);
    Ok(decision)
}
