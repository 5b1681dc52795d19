//! The model APIs, by the names under which requests and answers are stored.

use bytes::Bytes;

use crate::openai::Chat;
use crate::openai::responses::Responses;
use crate::{Api, Request};

const APIS: [&dyn Api; 3] = [&Chat, &Responses, &crate::anthropic::Messages];

/// The API whose [`Api::name`] is `name`.
pub fn api_named(name: &str) -> Option<&'static dyn Api> {
    APIS.into_iter().find(|api| api.name() == name)
}

/// A body from which `request` can be routed again, and its API. A caller of any other protocol
/// has its request written as chat.
pub fn replayable(request: &Request) -> (&'static dyn Api, Bytes) {
    let own = |request: &Request| request.body().map(|body| body.bytes().clone());
    match request.api() {
        Some(api) => (api, own(request).unwrap_or_default()),
        None => {
            let as_chat = request.for_api(&Chat, None).ok();
            (&Chat, as_chat.as_deref().and_then(own).unwrap_or_default())
        }
    }
}
