//! Anthropic's API: Messages, the counting of tokens, and the list of models.

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_pipeline::{Error, RequestKind, count_input};
use usher_protocol::Api;
use usher_protocol::anthropic::{Messages, VERSION_HEADER};

use crate::frontend::{Frontend, Head, Path, Route};
use crate::model::ModelFrontend;
use crate::models::{MODELS, MODELS_PATH, find_model, model_names};
use crate::reply::{ErrorFormat, Reply};

const MESSAGES: RequestKind = RequestKind::new("messages", "POST /v1/messages");
const COUNT_TOKENS: RequestKind =
    RequestKind::new("count_tokens", "POST /v1/messages/count_tokens");

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::post(Path::Exact("/v1/messages"), MESSAGES, ModelFrontend(&Messages)),
        Route::post(Path::Exact("/v1/messages/count_tokens"), COUNT_TOKENS, CountTokens),
        // OpenAI's list has the same path, and only Anthropic's clients send this header.
        Route::get(Path::Under(MODELS_PATH), MODELS, Models).with_header(VERSION_HEADER),
    ]
}

/// Counts with Usher's own tokenizer, so it costs nothing and works for every kind of agent.
struct CountTokens;

#[async_trait]
impl Frontend for CountTokens {
    fn error_format(&self) -> ErrorFormat {
        ErrorFormat::Api(&Messages)
    }

    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let identity = head.identify(reply).await?;
        let (_, slot) = reply.pace(head.context, identity, false).await?;
        let request = reply.read_request(|body| Messages.decode(body)).await?;
        let tokens = reply.wait(count_input(&request.index)).await?;
        drop(slot);
        reply.send_json(&json!({"input_tokens": tokens})).await
    }
}

struct Models;

#[async_trait]
impl Frontend for Models {
    fn error_format(&self) -> ErrorFormat {
        ErrorFormat::Api(&Messages)
    }

    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let names = model_names(head.context.snapshot, &head.identify(reply).await?);
        let body = match &head.name {
            Some(name) => describe(find_model(names, name)?),
            None => json!({
                "data": names.iter().map(|id| describe(id)).collect::<Value>(),
                "has_more": false,
                "first_id": names.first(),
                "last_id": names.last(),
            }),
        };
        reply.send_json(&body).await
    }
}

/// The API gives the start of 1970 for a release date that is not known.
fn describe(id: &str) -> Value {
    json!({
        "id": id,
        "type": "model",
        "display_name": id,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
    })
}
