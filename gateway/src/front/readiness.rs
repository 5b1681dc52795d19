//! `GET /readyz`.

use http::{HeaderValue, StatusCode};
use serde_json::json;
use usher_agents::value::Edit;

use crate::gateway::Gateway;
use crate::path::{Error, Exchange};

pub(crate) async fn readiness(gateway: &Gateway, exchange: &mut Exchange<'_>) -> Result<(), Error> {
    let (is_store_up, is_redis_up) = (gateway.is_store_up(), gateway.is_redis_up());
    let obstacle = match gateway.is_ready() {
        true => None,
        false if gateway.draining.is_cancelled() => Some("the gateway is draining"),
        false if is_store_up => Some("the journal cannot be written"),
        false => Some("the store is not answering"),
    };
    let (code, status) = match (obstacle, is_redis_up) {
        (Some(_), _) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        (None, Some(false)) => (StatusCode::OK, "degraded"),
        (None, _) => (StatusCode::OK, "ready"),
    };
    let state = |is_up| if is_up { "up" } else { "down" };
    let mut body = json!({"status": status, "store": state(is_store_up)});
    body.set("redis", is_redis_up.map(state));
    body.set("error", obstacle.map(|message| json!({"code": status, "message": message})));
    let json = HeaderValue::from_static("application/json");
    exchange.send_last(code, Some(json), body.to_string().into()).await
}
