//! `/mcp`: MCP over streamable HTTP, in every revision.
//!
//! rmcp checks each message and shapes each result for the caller's revision. In between, the work
//! is done here, on the caller's own connection, so that it takes the same path as any other.

mod calls;
mod desk;
mod lists;
mod own_tools;
mod relay;
mod sessions;
mod work;
mod writer;

use std::pin::pin;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use usher_agents::rpc;
use usher_agents::sse::KEEP_ALIVE;
use usher_agents::value::Edit;

use self::desk::Desk;
use self::lists::View;
pub(crate) use self::relay::Relayed;
use self::sessions::Session;
pub(crate) use self::sessions::Sessions;
use super::public_url;
use crate::path::{self, Context, Error, Exchange, SESSION_HEADER, Shape};

pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The rest of a reply that stays open. It holds no snapshot, so it keeps no old agent alive.
pub(crate) type Lingering = BoxStream<'static, Bytes>;

/// RFC 9728's metadata for the resource at `path`.
pub(crate) async fn metadata(
    context: Context<'_>,
    path: &str,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let policy = &context.snapshot.policy;
    let mut issuers: Vec<&str> = policy.issuers.iter().map(|issuer| issuer.name()).collect();
    issuers.retain(|name| name.starts_with("https://") || name.starts_with("http://"));
    issuers.dedup();
    let resource = public_url(context.gateway, context.snapshot) + path;
    let mut metadata = json!({
        "resource": resource,
        "resource_name": policy.public.name,
        "bearer_methods_supported": ["header"],
    });
    metadata.set("authorization_servers", Some(issuers).filter(|issuers| !issuers.is_empty()));
    exchange.send_json(&metadata).await
}

pub(crate) async fn serve(
    context: Context<'_>,
    agent: Option<&str>,
    (method, path): (&Method, &str),
    exchange: &mut Exchange<'_>,
) -> Result<Option<Lingering>, Error> {
    let identified = path::identify(context, exchange).await;
    if let Err(Error::Unauthenticated(_)) = identified {
        let metadata = format!(
            "{}{METADATA_PATH}{}",
            public_url(context.gateway, context.snapshot),
            path.trim_end_matches('/').replace(['"', '\\'], "")
        );
        exchange
            .add_header("www-authenticate", &format!("Bearer resource_metadata=\"{metadata}\""));
    }
    let identity = identified?;
    let (view, session) = (View::new(context, &identity, agent)?, Session::of(context, &identity));
    match *method {
        Method::POST => post(&view, &session, exchange).await,
        Method::GET if session.is_named() => {
            exchange.send_events(Bytes::from_static(KEEP_ALIVE), false).await?;
            Ok(Some(list_changes(context)))
        }
        Method::DELETE if session.is_named() => {
            exchange.send_empty(StatusCode::OK).await.map(|()| None)
        }
        _ => Err(Error::MethodNotAllowed("POST")),
    }
}

async fn post(
    view: &View<'_>,
    session: &Session<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<Option<Lingering>, Error> {
    let (context, body) = (view.context, exchange.read_body().await?);
    let mut message = match rpc::parse(&body) {
        Ok(message) => message,
        Err(error) => {
            let (kind, body) = (
                HeaderValue::from_static("application/json"),
                error.response(&Value::Null).to_string(),
            );
            exchange.send_last(StatusCode::BAD_REQUEST, Some(kind), body.into()).await?;
            return Err(error.into());
        }
    };
    let (id, method) =
        (message["id"].clone(), message.text("method").unwrap_or_default().to_owned());
    exchange.speak(Shape::Mcp(id.clone()));
    match method.as_str() {
        "" if message.get("result").or(message.get("error")).is_some() => {
            session.deliver(&id, message.remove("result")).await?;
            return exchange.send_empty(StatusCode::ACCEPTED).await.map(|()| None);
        }
        "notifications/cancelled" => session.cancel(&message["params"]["requestId"]).await?,
        "initialize" => exchange
            .add_header(SESSION_HEADER, &Session::new_id(&message["params"]["capabilities"])),
        _ => {}
    }

    let called = message["params"].text("name").and_then(|name| view.tool(name));
    let (service, mut orders) = Desk::open(view, called.map(|tool| tool.definition()));
    let mut request = http::Request::new(Full::new(body.clone()));
    (*request.method_mut(), *request.headers_mut()) = (Method::POST, context.headers.clone());
    let mut response = pin!(service.handle(request));
    let (response, error) = tokio::select! {
        response = &mut response => (response, None),
        Some(order) = orders.recv() => {
            let params = message.remove("params");
            let answer = calls::answer(view, session, &method, &id, params, exchange).await;
            let (result, error) = match answer {
                Ok(Some(result)) => (Ok(result), None),
                Ok(None) => return Ok(None),
                Err(Error::Rpc(error)) => (Err((*error).clone()), Some(Error::Rpc(error))),
                Err(error) => return Err(error),
            };
            drop(order.send(result));
            (response.await, error)
        }
    };

    let (head, body) = response.into_parts();
    let kind = head.headers.get(header::CONTENT_TYPE).cloned();
    if kind.as_ref().is_some_and(|kind| kind == "text/event-stream") {
        exchange.send_events(Bytes::new(), false).await?;
        return Ok(Some(body.into_data_stream().filter_map(async |piece| piece.ok()).boxed()));
    }
    let Ok(body) = body.collect().await;
    exchange.send_last(head.status, kind, body.to_bytes()).await?;
    error.map_or(Ok(None), Err)
}

/// The stream on which revisions before 2026-07-28 hear of changes.
fn list_changes(context: Context<'_>) -> Lingering {
    let notice = |list| {
        format!(
            "data: {}\n\n",
            json!({"jsonrpc": "2.0", "method": format!("notifications/{list}/list_changed")})
        )
    };
    let notices = Bytes::from(["tools", "prompts", "resources"].map(notice).concat());
    let next = async |(mut installs, notices): (tokio::sync::watch::Receiver<()>, Bytes)| {
        installs.changed().await.ok()?;
        Some((notices.clone(), (installs, notices)))
    };
    stream::unfold((context.gateway.installs.subscribe(), notices), next).boxed()
}
