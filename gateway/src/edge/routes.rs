//! Which path leads where.

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use std::sync::Arc;
use usher_agents::a2a::Dialect;

use super::session::Session;
use super::{Peer, origin};
use crate::auth::note_address;
use crate::front::mcp::{Lingering, METADATA_PATH};
use crate::front::{self, a2a, chat, mcp, tasks};
use crate::gateway::Gateway;
use crate::path::{self, Context, Endpoint, Error, Exchange, Shape};
use crate::snapshot::Snapshot;
use crate::workflow::links;

const CARDS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];

/// Where a route has a name, it is that of an agent or a skill.
enum Route {
    Chat,
    Decide,
    Models(Option<String>),
    Usage(Uri),
    /// With what follows its path.
    Tasks(Option<String>, Method, Uri),
    /// With a link's token.
    Payload(String),
    A2a(Option<String>, Uri),
    Card(Option<String>),
    Mcp(Option<String>, Method, Uri),
    /// With the path of the resource.
    ResourceMetadata(String),
    Health,
    Readiness,
}

/// If `path` is `base` or lies under it, the name that follows.
fn under(base: &str, path: &str) -> Option<Option<String>> {
    match path.strip_prefix(base)? {
        "" => Some(None),
        rest => Some(Some(percent_decode_str(rest.strip_prefix('/')?).decode_utf8_lossy().into())),
    }
}

impl Route {
    fn of(method: &Method, uri: &Uri) -> Result<Self, Error> {
        let path = uri.path().strip_suffix('/').unwrap_or(uri.path());
        let (route, allowed) = match path {
            "/v1/chat/completions" => (Self::Chat, "POST"),
            "/v1/route" => (Self::Decide, "POST"),
            "/v1/usage" => (Self::Usage(uri.clone()), "GET"),
            "/healthz" => (Self::Health, "GET"),
            "/readyz" => (Self::Readiness, "GET"),
            _ => Self::with_name(path, method, uri).ok_or_else(|| {
                Error::NotFound(
                    "there is no such path; try /v1/chat/completions, /a2a or /mcp".into(),
                )
            })?,
        };
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        let is_allowed = method == allowed || matches!(route, Self::Mcp(..) | Self::Tasks(..));
        if is_allowed { Ok(route) } else { Err(Error::MethodNotAllowed(allowed)) }
    }

    fn with_name(path: &str, method: &Method, uri: &Uri) -> Option<(Self, &'static str)> {
        if let Some(base) = CARDS.iter().find_map(|card| path.strip_suffix(card)) {
            return Some((
                Self::Card(if base.is_empty() { None } else { under("/a2a", base)? }),
                "GET",
            ));
        }
        if let Some(resource) = path.strip_prefix(METADATA_PATH) {
            let is_known = resource.is_empty() || under("/mcp", resource).is_some();
            return is_known.then(|| (Self::ResourceMetadata(resource.to_owned()), "GET"));
        }
        let models = || Some((Self::Models(under("/v1/models", path)?), "GET"));
        let a2a = || Some((Self::A2a(under("/a2a", path)?, uri.clone()), "POST"));
        let mcp = || Some((Self::Mcp(under("/mcp", path)?, method.clone(), uri.clone()), "POST"));
        let rest = under(tasks::PATH, path);
        let tasks = || Some((Self::Tasks(rest?, method.clone(), uri.clone()), "GET"));
        let payload = || Some((Self::Payload(under(links::PATH, path)??), "GET"));
        models().or_else(a2a).or_else(mcp).or_else(tasks).or_else(payload)
    }

    /// Refuses a request that a foreign web page may have sent.
    fn check_page(&self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        match self {
            Self::A2a(..) => exchange.speak(Shape::A2a(Value::Null, Dialect::V1)),
            Self::Mcp(..) => exchange.speak(Shape::Mcp(Value::Null)),
            _ => {}
        }
        origin::check_origin(context)?;
        match self {
            Self::Models(_)
            | Self::Usage(_)
            | Self::Tasks(_, Method::GET | Method::HEAD, _)
            | Self::Mcp(_, Method::GET, _) => origin::check_host(context),
            _ => Ok(()),
        }
    }

    fn endpoint(&self) -> Endpoint {
        match self {
            Self::Chat => Endpoint::Chat,
            Self::Decide => Endpoint::Route,
            Self::Models(_) => Endpoint::Models,
            Self::Usage(_) => Endpoint::Usage,
            Self::Tasks(..) | Self::Payload(_) => Endpoint::Tasks,
            Self::A2a(..) => Endpoint::A2a,
            Self::Mcp(..) => Endpoint::Mcp,
            Self::Card(_) | Self::ResourceMetadata(_) => Endpoint::Discovery,
            Self::Health | Self::Readiness => Endpoint::Probe,
        }
    }
}

pub(super) async fn handle(
    gateway: &Arc<Gateway>,
    snapshot: &Arc<Snapshot>,
    session: &mut Session<'_>,
    peer: &Peer,
) -> Option<Lingering> {
    let head = session.head();
    let route = Route::of(&head.method, &head.uri);
    let mut headers = head.headers.clone();
    if snapshot.policy.anonymous.is_some() {
        note_address(&mut headers, peer.address);
    }
    let endpoint = route.as_ref().map_or(Endpoint::Other, Route::endpoint);
    let context = Context { gateway, snapshot, headers: &headers, on_behalf_of: None };
    let mut whole_exchange = Exchange::new(context, endpoint, session);
    let (exchange, mut lingering) = (&mut whole_exchange, None);

    let route = route.and_then(|route| route.check_page(context, exchange).map(|()| route));
    let result = match route {
        Ok(Route::Health) => exchange.send_json(&json!({"status": "ok"})).await,
        _ if peer.is_one_too_many => {
            Err(Error::Unavailable("the gateway has as many connections as it may"))
        }
        Ok(Route::Readiness) => front::readiness(gateway, exchange).await,
        Ok(Route::Chat) => chat::chat(context, exchange).await,
        Ok(Route::Decide) => Box::pin(path::route(context, exchange)).await,
        Ok(Route::Models(name)) => front::models(context, name.as_deref(), exchange).await,
        Ok(Route::Usage(uri)) => Box::pin(front::usage(context, &uri, exchange)).await,
        Ok(Route::Tasks(rest, method, uri)) => {
            Box::pin(tasks::serve(context, rest.as_deref(), (&method, &uri), exchange)).await
        }
        Ok(Route::Payload(token)) => Box::pin(links::serve(context, &token, exchange)).await,
        Ok(Route::A2a(name, uri)) => {
            Box::pin(a2a::serve(context, name.as_deref(), &uri, exchange)).await
        }
        Ok(Route::Card(name)) => a2a::public_card(context, name.as_deref(), exchange).await,
        Ok(Route::Mcp(name, method, uri)) => {
            let served =
                Box::pin(mcp::serve(context, name.as_deref(), (&method, uri.path()), exchange));
            served.await.map(|rest| lingering = rest)
        }
        Ok(Route::ResourceMetadata(resource)) => mcp::metadata(context, &resource, exchange).await,
        Err(error) => Err(error),
    };
    whole_exchange.conclude(result).await;
    lingering
}
