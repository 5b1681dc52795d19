//! What the router reads of a request.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use usher_protocol::openai::Chat;
use usher_protocol::{Api, InvalidRequest, Request};
use usher_router::Conversation;

pub struct UserTurns<'a>(pub &'a Request);

impl Conversation for UserTurns<'_> {
    fn turns(&self) -> usize {
        self.0.index.user_turns()
    }

    fn user_turn(&self, back: usize) -> Vec<Cow<'_, str>> {
        self.0.index.user_texts(back)
    }
}

/// Reads a chat request, or its shorthand `{"text": …}`.
pub fn decode_query(body: Bytes) -> Result<Request, InvalidRequest> {
    #[derive(Deserialize)]
    struct Shorthand {
        text: String,
        model: Option<String>,
    }

    Chat.decode(body.clone()).or_else(|mut invalid| {
        let Ok(Shorthand { text, model }) = serde_json::from_slice(&body) else {
            if invalid.param == Some("messages") {
                invalid.message.push_str(", or `text` a string");
            }
            return Err(invalid);
        };
        let mut request = Request::of_text(&text);
        request.model = model;
        Ok(request)
    })
}
