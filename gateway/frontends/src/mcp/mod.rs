//! `/mcp`: MCP over streamable HTTP, in every revision.
//!
//! rmcp checks each message and shapes each result for the caller's revision. In between, the work
//! is done here, on the caller's own connection, so that it goes down the same pipeline as any other.

mod batch;
mod calls;
mod encoder;
mod handler;
mod job;
mod lists;
mod own_tools;
mod relay;
mod resources;
mod sessions;

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self};
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt, Full};
use indexmap::IndexSet;
use serde_json::{Value, json};
use usher_pipeline::headers::SESSION_HEADER;
use usher_pipeline::{Context, Error, RequestKind};
use usher_protocol::rpc;
use usher_protocol::sse::KEEP_ALIVE;
use usher_protocol::value::Edit;

use self::handler::McpHandler;
use self::lists::Catalog;
use self::sessions::ClientSession;
pub(crate) use self::sessions::Sessions;
use crate::frontend::{DISCOVERY, Frontend, Head, Path, Route, under};
use crate::reply::{ErrorFormat, JSON, Lingering, Reply};

const PATH: &str = "/mcp";
const KIND: RequestKind = RequestKind::new("mcp", "POST /mcp");
const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub(crate) fn routes(sessions: &Arc<Sessions>) -> Vec<Route> {
    let metadata = |path: &str| {
        let resource = path.strip_prefix(METADATA_PATH)?;
        (resource.is_empty() || under(PATH, resource).is_some()).then(|| Some(resource.to_owned()))
    };
    vec![
        Route::get(Path::Matching(metadata), DISCOVERY, ResourceMetadata).public(),
        Route::any(Path::Under(PATH), KIND, McpFrontend(Arc::clone(sessions))),
    ]
}

/// RFC 9728's metadata for the resource whose path follows its own.
struct ResourceMetadata;

#[async_trait]
impl Frontend for ResourceMetadata {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let context = head.context;
        let policy = &context.snapshot.policy;
        let mut issuers: Vec<&str> = policy.issuers.iter().map(|issuer| issuer.name()).collect();
        issuers.retain(|name| name.starts_with("https://") || name.starts_with("http://"));
        issuers.dedup();
        let resource = context.services.public_url(&context.snapshot.policy)
            + head.name.as_deref().unwrap_or_default();
        let mut metadata = json!({
            "resource": resource,
            "resource_name": policy.public.name,
            "bearer_methods_supported": ["header"],
        });
        metadata.set("authorization_servers", Some(issuers).filter(|issuers| !issuers.is_empty()));
        metadata.set("scopes_supported", Some(scopes(context)).filter(|scopes| !scopes.is_empty()));
        reply.send_json(&metadata).await
    }
}

/// Those that a client should ask an issuer for.
fn scopes(context: Context<'_>) -> Vec<&str> {
    let issuers = context.snapshot.policy.issuers.iter();
    let scopes = issuers.flat_map(|issuer| &issuer.scopes).map(String::as_str);
    scopes.collect::<IndexSet<_>>().into_iter().collect()
}

struct McpFrontend(Arc<Sessions>);

#[async_trait]
impl Frontend for McpFrontend {
    fn error_format(&self) -> ErrorFormat {
        ErrorFormat::Mcp(Value::Null)
    }

    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let context = head.context;
        let identified = head.identify(reply).await;
        if let Err(Error::Unauthenticated(_) | Error::DeadKey { .. }) = identified {
            let metadata = format!(
                "{}{METADATA_PATH}{}",
                context.services.public_url(&context.snapshot.policy),
                head.uri.path().trim_end_matches('/').replace(['"', '\\'], "")
            );
            let mut challenge = format!("Bearer resource_metadata=\"{metadata}\"");
            if let scopes @ [_, ..] = &scopes(context)[..] {
                challenge += &format!(", scope=\"{}\"", scopes.join(" "));
            }
            reply.log().add_header("www-authenticate", &challenge);
        }
        let identity = identified?;
        let catalog = Catalog::new(context, &identity, head.name.as_deref())?;
        let session = ClientSession::of(&self.0, context, &identity);
        match head.method {
            Method::POST => {
                let body = reply.read_body_to_decode().await?;
                match batch::messages(&body, context.headers) {
                    Some(messages) => {
                        Box::pin(batch::serve(&catalog, &session, messages, reply)).await
                    }
                    None => serve_message(&catalog, &session, body, reply).await,
                }
            }
            Method::GET if session.is_named() => {
                reply.send_events(Bytes::from_static(KEEP_ALIVE), false).await?;
                reply.linger(list_changes(context));
                Ok(())
            }
            Method::DELETE if session.is_named() => reply.send_empty(StatusCode::OK).await,
            _ => Err(Error::MethodNotAllowed("POST")),
        }
    }
}

async fn serve_message(
    catalog: &Catalog<'_>,
    session: &ClientSession<'_>,
    body: Bytes,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let context = catalog.context;
    let mut message = match rpc::parse(&body) {
        Ok(message) => message,
        Err(error) => {
            let body = error.response(&Value::Null).to_string();
            reply.send_last(StatusCode::BAD_REQUEST, Some(JSON), body.into()).await?;
            return Err(error.into());
        }
    };
    let (id, method) =
        (message["id"].clone(), message.text("method").unwrap_or_default().to_owned());
    reply.set_error_format(ErrorFormat::Mcp(id.clone()));
    match method.as_str() {
        "" if message.get("result").or(message.get("error")).is_some() => {
            session.deliver(&id, message.remove("result")).await?;
            return reply.send_empty(StatusCode::ACCEPTED).await;
        }
        "notifications/cancelled" => session.cancel(&message["params"]["requestId"]).await?,
        "initialize" => reply
            .log()
            .add_header(SESSION_HEADER, &ClientSession::new_id(&message["params"]["capabilities"])),
        _ => {}
    }

    let called = message["params"].text("name").and_then(|name| catalog.tool(name));
    let (service, mut requests) = McpHandler::open(catalog, called.map(|tool| tool.definition()));
    let mut request = http::Request::new(Full::new(body.clone()));
    (*request.method_mut(), *request.headers_mut()) = (Method::POST, context.headers.clone());
    let mut response = pin!(service.handle(request));
    let (response, error) = tokio::select! {
        response = &mut response => (response, None),
        Some(result_sender) = requests.recv() => {
            let params = message.remove("params");
            let answer = calls::answer(catalog, session, &method, &id, params, reply).await;
            let (result, error) = match answer {
                Ok(Some(result)) => (Ok(result), None),
                Ok(None) => return Ok(()),
                Err(Error::Rpc(error)) => (Err((*error).clone()), Some(Error::Rpc(error))),
                Err(error) => return Err(error),
            };
            drop(result_sender.send(result));
            (response.await, error)
        }
    };

    let (head, body) = response.into_parts();
    let kind = head.headers.get(header::CONTENT_TYPE).cloned();
    if kind.as_ref().is_some_and(|kind| kind == "text/event-stream") {
        reply.send_events(Bytes::new(), false).await?;
        reply.linger(body.into_data_stream().filter_map(async |piece| piece.ok()).boxed());
        return Ok(());
    }
    let Ok(body) = body.collect().await;
    reply.send_last(head.status, kind, body.to_bytes()).await?;
    error.map_or(Ok(()), Err)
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
    stream::unfold((context.services.installs.subscribe(), notices), next).boxed()
}
