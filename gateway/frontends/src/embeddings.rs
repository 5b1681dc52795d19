//! `POST /v1/embeddings`.

use async_trait::async_trait;
use usher_pipeline::{Error, RequestKind};
use usher_protocol::openai::{Chat, embeddings};

use crate::frontend::{Frontend, Head, Path, Route};
use crate::keyed::{self, Keyed};
use crate::model::ModelRequest;
use crate::reply::Reply;

const KIND: RequestKind = RequestKind::new("embeddings", "POST /v1/embeddings");

pub(crate) fn routes() -> Vec<Route> {
    vec![Route::post(Path::Exact("/v1/embeddings"), KIND, Embeddings)]
}

struct Embeddings;

#[async_trait]
impl Frontend for Embeddings {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let identity = head.identify(reply).await?;
        let (sender, slot) = reply.pace(head.context, identity, false).await?;
        let request = reply.read_request(embeddings::decode).await?;
        let Keyed::New(claim) = keyed::check(KIND.name, &sender, &request, false, reply).await?
        else {
            return Ok(());
        };
        // The agent's reply is passed on as it is, so no encoder is ever asked for.
        let request = ModelRequest { api: &Chat, sender, slot, turn: request.into() };
        keyed::run(request, claim, false, reply).await
    }
}
