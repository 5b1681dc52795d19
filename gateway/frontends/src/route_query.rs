//! `POST /v1/route`: where a request would go, without sending it there.

use async_trait::async_trait;
use usher_pipeline::routing::decode_query;
use usher_pipeline::{Error, Hints, RequestKind, Turn};

use crate::frontend::{Frontend, Head, Path, Route};
use crate::reply::Reply;

pub(crate) fn routes() -> Vec<Route> {
    vec![Route::post(Path::Exact("/v1/route"), RequestKind::ROUTE, RouteQuery)]
}

struct RouteQuery;

#[async_trait]
impl Frontend for RouteQuery {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let identity = head.identify(reply).await?;
        let (sender, slot) = reply.pace(head.context, identity, false).await?;
        let hints = Hints { only_routes: true, ..Hints::default() };
        let turn = Turn { hints, ..decode_query(reply.read_body_to_decode().await?)?.into() };
        reply.route(&mut reply.exchange(&sender, &turn)).await?;
        drop(slot);
        reply.send_json(&reply.log().decision()).await
    }
}
