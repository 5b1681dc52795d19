//! OpenAI's API: chat completions, and the list of models.

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_pipeline::{Error, RequestKind};
use usher_protocol::openai::Chat;

use crate::frontend::{Frontend, Head, Path, Route};
use crate::model::ModelFrontend;
use crate::models::{MODELS, MODELS_PATH, find_model, model_names};
use crate::reply::Reply;

const CHAT: RequestKind = RequestKind::new("chat", "POST /v1/chat/completions");

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::post(Path::Exact("/v1/chat/completions"), CHAT, ModelFrontend(&Chat)),
        Route::get(Path::Under(MODELS_PATH), MODELS, Models),
    ]
}

struct Models;

#[async_trait]
impl Frontend for Models {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let names = model_names(head.context.snapshot, &head.identify(reply).await?);
        let model =
            |id: &str| json!({"id": id, "object": "model", "created": 0, "owned_by": "usher"});
        let body = match &head.name {
            Some(name) => model(find_model(names, name)?),
            None => {
                json!({"object": "list", "data": names.iter().map(|id| model(id)).collect::<Value>()})
            }
        };
        reply.send_json(&body).await
    }
}
