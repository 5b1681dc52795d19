//! OpenAI's Responses API, with the state that it implies. Usher keeps each response itself, so that
//! `previous_response_id` works whatever the agent speaks.

mod background;
mod create;
mod store;

use async_trait::async_trait;
use axum::extract::Query;
use serde::Deserialize;
use serde_json::json;
use usher_pipeline::{Error, RequestKind};
use uuid::Uuid;

use self::create::Create;
use self::store::{ResponseStore, missing};
use crate::frontend::{Frontend, Head, Path, Route};
use crate::reply::Reply;

const PATH: &str = "/v1/responses";

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::post(Path::Exact(PATH), RequestKind::new("responses", "POST /v1/responses"), Create),
        Route::any(Path::Under(PATH), RequestKind::new("stored_responses", "HTTP"), Stored),
    ]
}

/// Retrieves, deletes and cancels.
struct Stored;

#[derive(Deserialize)]
struct Retrieval {
    #[serde(default)]
    stream: bool,
    starting_after: Option<u64>,
}

#[async_trait]
impl Frontend for Stored {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let identity = head.identify(reply).await?;
        let store = ResponseStore::new(head.context, &identity);
        let rest = head.name.as_deref().unwrap_or_default();
        let (id, action) = rest.split_once('/').unwrap_or((rest, ""));
        let load = async || store.get(id).await?.ok_or_else(|| missing(id));
        reply.log().add_header("cache-control", "no-store");
        match (action, head.method_name()) {
            ("", "GET") => {
                let Query(Retrieval { stream, starting_after }) = Query::try_from_uri(&head.uri)
                    .map_err(|rejection| Error::invalid(rejection.body_text()))?;
                let first = starting_after.map_or(0, |seen| seen.saturating_add(1));
                let record = reply.read_stored(load()).await?;
                background::send(store, record, stream.then_some(first), reply).await
            }
            ("", "DELETE") => {
                let record = reply.read_stored(load()).await?;
                let own_task = Uuid::try_parse(id.trim_start_matches("resp_")).map(String::from);
                if let Some(task) = own_task.ok().filter(|_| record.response["background"] == true)
                {
                    reply.tasks.delete(&task).await?;
                }
                store.delete(id).await;
                reply.send_json(&json!({"id": id, "object": "response", "deleted": true})).await
            }
            ("cancel", "POST") => {
                let record = reply.read_stored(load()).await?;
                background::cancel(store, record, reply).await
            }
            _ if !id.starts_with("resp_") => {
                Err(Error::NotFound(format!("Usher does not serve {PATH}/{rest:.64}")))
            }
            ("", _) => Err(Error::MethodNotAllowed("GET, DELETE")),
            ("cancel", _) => Err(Error::MethodNotAllowed("POST")),
            _ => Err(Error::NotFound("under a response, Usher has only /cancel".to_owned())),
        }
    }
}
