//! What the router reads of a chat request.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use usher_agents::openai::{ChatRequest, InvalidRequest};
use usher_router::{Abilities, Conversation};

/// A chat request, as the router reads it.
pub(crate) struct Turns<'a>(pub(crate) &'a ChatRequest);

impl<'a> Turns<'a> {
    pub(crate) fn texts(&self, back: usize) -> Vec<Cow<'a, str>> {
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
