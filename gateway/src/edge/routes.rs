//! Which path leads where.

use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::session::Session;
use crate::gateway::Gateway;
use crate::path::{self, Context, Error, Exchange};
use crate::snapshot::Snapshot;

enum Route {
    Chat,
    Decide,
    Models(Option<String>),
    Health,
    Readiness,
}

impl Route {
    fn of(method: &Method, path: &str) -> Result<Self, Error> {
        let (route, allowed) = match path.strip_suffix('/').unwrap_or(path) {
            "/v1/chat/completions" => (Self::Chat, "POST"),
            "/v1/route" => (Self::Decide, "POST"),
            "/v1/models" => (Self::Models(None), "GET"),
            "/healthz" => (Self::Health, "GET"),
            "/readyz" => (Self::Readiness, "GET"),
            other => match other.strip_prefix("/v1/models/") {
                Some(name) => {
                    (Self::Models(Some(percent_decode_str(name).decode_utf8_lossy().into())), "GET")
                }
                None => {
                    return Err(Error::NotFound(
                        "there is no such path; chat is at /v1/chat/completions".into(),
                    ));
                }
            },
        };
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        if method == allowed { Ok(route) } else { Err(Error::MethodNotAllowed(allowed)) }
    }

    /// The name in the log. The path itself is the caller's text, and could hold anything.
    /// Probes have none, since they would drown out the requests.
    fn log_name(&self) -> Option<&'static str> {
        match self {
            Self::Chat => Some("chat"),
            Self::Decide => Some("route"),
            Self::Models(_) => Some("models"),
            Self::Health | Self::Readiness => None,
        }
    }
}

pub(super) async fn handle(
    gateway: &Gateway,
    snapshot: &Snapshot,
    session: &mut Session<'_>,
    is_one_too_many: bool,
) {
    let head = session.head();
    let (route, headers) = (Route::of(&head.method, head.uri.path()), head.headers.clone());
    let log_name = route.as_ref().map_or(Some("other"), Route::log_name);
    let context = Context { gateway, snapshot, headers: &headers };
    let exchange = &mut Exchange::new(session, &gateway.aborting);

    let result = match route {
        Ok(Route::Health) => exchange.send_json(&json!({"status": "ok"})).await,
        _ if is_one_too_many => {
            Err(Error::Unavailable("the gateway has as many connections as it may"))
        }
        Ok(Route::Readiness) if gateway.is_ready() => {
            exchange.send_json(&json!({"status": "ready"})).await
        }
        Ok(Route::Readiness) => {
            Err(Error::Unavailable("the gateway is draining, or cannot write its ledger"))
        }
        Ok(Route::Chat) => path::chat(context, exchange).await,
        Ok(Route::Decide) => Box::pin(path::route(context, exchange)).await,
        Ok(Route::Models(name)) => path::models(context, name.as_deref(), exchange).await,
        Err(error) => Err(error),
    };
    if let Err(error) = &result {
        // If this fails too, the caller has left, and only the log remains to be told.
        drop(exchange.send_error(error).await);
    }
    if let Some(name) = log_name {
        exchange.log(name, result.as_ref().err());
    }
}
