//! Which path leads where.

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::session::Session;
use crate::gateway::Gateway;
use crate::path::{self, Context, Endpoint, Error, Exchange};
use crate::snapshot::Snapshot;

enum Route {
    Chat,
    Decide,
    Models(Option<String>),
    Usage(Uri),
    Health,
    Readiness,
}

impl Route {
    fn of(method: &Method, uri: &Uri) -> Result<Self, Error> {
        let path = uri.path();
        let (route, allowed) = match path.strip_suffix('/').unwrap_or(path) {
            "/v1/chat/completions" => (Self::Chat, "POST"),
            "/v1/route" => (Self::Decide, "POST"),
            "/v1/models" => (Self::Models(None), "GET"),
            "/v1/usage" => (Self::Usage(uri.clone()), "GET"),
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

    fn endpoint(&self) -> Endpoint {
        match self {
            Self::Chat => Endpoint::Chat,
            Self::Decide => Endpoint::Route,
            Self::Models(_) => Endpoint::Models,
            Self::Usage(_) => Endpoint::Usage,
            Self::Health | Self::Readiness => Endpoint::Probe,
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
    let (route, headers) = (Route::of(&head.method, &head.uri), head.headers.clone());
    let endpoint = route.as_ref().map_or(Endpoint::Other, Route::endpoint);
    let context = Context { gateway, snapshot, headers: &headers, on_behalf_of: None };
    let mut whole_exchange = Exchange::new(context, endpoint, session);
    let exchange = &mut whole_exchange;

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
        Ok(Route::Usage(uri)) => Box::pin(path::usage(context, &uri, exchange)).await,
        Err(error) => Err(error),
    };
    whole_exchange.conclude(result).await;
}
