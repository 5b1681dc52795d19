//! `GET /healthz` and `GET /readyz`.

use async_trait::async_trait;
use http::StatusCode;
use serde_json::json;
use usher_pipeline::{Error, RequestKind};
use usher_protocol::value::Edit;

use crate::frontend::{Frontend, Head, Path, Route};
use crate::reply::{JSON, Reply};

pub(crate) const HEALTH_PATH: &str = "/healthz";

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::get(Path::Exact(HEALTH_PATH), RequestKind::PROBE, Health).public(),
        Route::get(Path::Exact("/readyz"), RequestKind::PROBE, Readiness).public(),
    ]
}

struct Health;

#[async_trait]
impl Frontend for Health {
    async fn serve(&self, _: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        reply.send_json(&json!({"status": "ok"})).await
    }
}

struct Readiness;

#[async_trait]
impl Frontend for Readiness {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let services = head.context.services;
        let is_store_up = services.is_store_up();
        let is_redis_up = services.is_redis_up();
        let obstacle = match services.is_ready() {
            true => None,
            false if services.shutdown.draining.is_cancelled() => Some("the gateway is draining"),
            false if !services.ledger.is_writable() => Some("the journal cannot be written"),
            false if head.context.snapshot.router.is_indexing() => {
                Some("the triggers are still being embedded")
            }
            false => Some("the store is not answering"),
        };
        let (code, status) = match (obstacle, is_redis_up) {
            (Some(_), _) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            (None, _) if !is_store_up => (StatusCode::OK, "degraded"),
            (None, Some(false)) => (StatusCode::OK, "degraded"),
            (None, _) => (StatusCode::OK, "ready"),
        };
        let state = |is_up| if is_up { "up" } else { "down" };
        let mut body = json!({"status": status, "store": state(is_store_up)});
        body.set("redis", is_redis_up.map(state));
        body.set("error", obstacle.map(|message| json!({"code": status, "message": message})));
        reply.send_last(code, Some(JSON), body.to_string().into()).await
    }
}
