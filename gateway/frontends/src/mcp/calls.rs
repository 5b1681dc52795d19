//! Answers a request that rmcp has found valid.

use std::sync::Arc;

use http::HeaderValue;
use serde_json::{Value, json};
use usher_pipeline::{Claimed, Context, Error, IdempotencyKey, Sender, StoredResponse, Turn};
use usher_protocol::mcp::CLIENT_CAPABILITIES;
use usher_protocol::number::canonical;
use usher_protocol::rpc::{INVALID_PARAMS, RpcError};
use usher_protocol::value::Edit;
use usher_protocol::{McpCall, Part, Wire};

use super::encoder::NoticeEncoder;
use super::job::{McpJob, as_tool_error};
use super::{Catalog, ClientSession, own_tools};
use crate::reply::Reply;
use crate::task_api;

const RESOURCE_NOT_FOUND: i64 = -32002;

/// A request for an agent.
pub(super) struct AgentCall {
    pub(super) turn: Turn,
    /// For `ask`: the conversation to go on with, if the agent asks for input.
    pub(super) conversation: Option<String>,
    /// The server, if the call is a read under one of that server's aliases.
    pub(super) aliased_at: Option<Arc<str>>,
    /// The server, if its path shows other servers' resources too.
    pub(super) shared_at: Option<Arc<str>>,
}

/// The result, or `None` if it has been sent already.
pub(super) async fn answer(
    catalog: &Catalog<'_>,
    session: &ClientSession<'_>,
    method: &str,
    id: &Value,
    mut params: Value,
    reply: &mut Reply<'_>,
) -> Result<Option<Value>, Error> {
    let context = catalog.context;
    catalog.check_known()?;
    if let Some(list) = catalog.list(method) {
        return Ok(Some(list));
    }
    if method == "logging/setLevel" {
        session.set_log_level(&params["level"]).await;
        return Ok(Some(Value::Null));
    }

    if session.resume(id, &params, reply).await? {
        return Ok(None);
    }

    // MCP carries baggage, and so an agent's call path, in `_meta`.
    let mut headers = context.headers.clone();
    if let Some(Ok(baggage)) = params["_meta"].text("baggage").map(HeaderValue::from_str) {
        headers.append("baggage", baggage);
    }
    let options =
        task_api::requested(context, catalog.identity)?.filter(|_| method == "tools/call");
    let with_baggage = Context { headers: &headers, ..context };
    let (sender, slot) =
        reply.pace(with_baggage, catalog.identity.clone(), options.is_some()).await?;
    params.respell(&["name", "arguments", "uri", "ref"]);
    let mut meta = params.remove("_meta");
    let fingerprint = IdempotencyKey::header(context.headers).map(|key| {
        let sent = json!([method, catalog.agent.as_ref().map(ToString::to_string), params]);
        (key, canonical(sent))
    });
    session.complete_meta(&mut meta);
    if options.is_some() {
        // Nobody will be there to be asked.
        meta.set(CLIENT_CAPABILITIES, json!({}));
    }
    let encoder = NoticeEncoder::new(session, id, &meta);
    params.set("_meta", meta);
    let call = match decode(catalog, session, &sender, method, params, reply).await {
        Ok(Ok(call)) => call,
        Ok(Err(result)) => return Ok(Some(result)),
        Err(error) => return as_tool_error(error, reply).map(Some),
    };
    let server = call.turn.request.model.as_deref().and_then(|name| context.snapshot.target(name));
    let manifest =
        server.and_then(|server| context.snapshot.manifests[server.agent_index].as_ref());
    let may_pause = encoder.is_modern
        && encoder.can_be_asked()
        && manifest.is_some_and(|manifest| manifest.asks_in_mid_call);
    let mut job = McpJob { sender, slot: Some(slot), call, encoder };

    let claim = match fingerprint {
        Some((key, body)) => {
            let is_background = options.is_some();
            let key = IdempotencyKey::new(catalog.identity.into(), "mcp", &key, body.as_bytes());
            match reply.claim(key, is_background).await? {
                Claimed::First(claim) => Some(claim),
                Claimed::Repeat(StoredResponse::Result(result)) => return Ok(Some(result)),
                Claimed::Repeat(StoredResponse::Task(id)) => {
                    return Box::pin(task_api::repeat(&id, is_background, reply))
                        .await
                        .map(|()| None);
                }
                Claimed::Repeat(_) => {
                    return Err(Error::Conflict("it was no MCP request".to_owned()));
                }
            }
        }
        None => None,
    };
    if let Some(options) = options {
        let submitted =
            Box::pin(task_api::submit(&job.sender, &job.call.turn, options, claim, reply));
        return submitted
            .await
            .map(|()| None)
            .or_else(|error| as_tool_error(error, reply).map(Some));
    }
    if claim.is_none() && !may_pause {
        let _cancellable = session.cancellable(id, reply);
        return job.result(reply).await.map(Some);
    }
    job.detach(claim, reply).await.map(|()| None)
}

/// The call to make, or else the result of a tool of Usher's own.
async fn decode(
    catalog: &Catalog<'_>,
    session: &ClientSession<'_>,
    sender: &Sender,
    method: &str,
    mut params: Value,
    reply: &mut Reply<'_>,
) -> Result<Result<AgentCall, Value>, Error> {
    let text = |value: &Value, key: &str| value.text(key).unwrap_or_default().to_owned();
    let prompt = |holder: &mut Value| {
        let found = catalog.prompt(&text(holder, "name"));
        let (server, name) =
            found.ok_or_else(|| RpcError::new(INVALID_PARAMS, "there is no such prompt"))?;
        holder.set("name", name);
        Ok::<_, RpcError>(server)
    };
    let resource = async |holder: &mut Value| {
        let missing = || RpcError {
            data: json!({"uri": holder["uri"]}),
            ..RpcError::new(RESOURCE_NOT_FOUND, "there is no such resource")
        };
        let (server, uri) = catalog.resource(&text(holder, "uri")).await?.ok_or_else(missing)?;
        holder.set("uri", uri);
        Ok::<Arc<str>, Error>(server)
    };
    let given_uri = text(&params, "uri");
    let (method, target) = match method {
        "prompts/get" => ("prompts/get", prompt(&mut params)?.to_string()),
        "resources/read" => ("resources/read", resource(&mut params).await?.to_string()),
        "completion/complete" => {
            let mut about = params.remove("ref");
            let server = if about["type"] == "ref/prompt" {
                prompt(&mut about)?
            } else {
                resource(&mut about).await?
            };
            params.set("ref", about);
            ("completion/complete", server.to_string())
        }
        _ => {
            if catalog.agent.is_none() && params["name"] == own_tools::CALL {
                own_tools::unwrap_call(&mut params)?;
            }
            let name = text(&params, "name");
            match catalog.tool(&name) {
                Some(tool) => {
                    params.set("name", &*tool.name);
                    ("tools/call", format!("{}/{}", tool.agent, tool.name))
                }
                None if name == own_tools::ASK && catalog.server().is_none() => {
                    return own_tools::ask(catalog, &params).await.map(Ok);
                }
                None if name == own_tools::CONNECT
                    && catalog.unconnected_servers().next().is_some() =>
                {
                    return own_tools::connect(catalog, sender).map(Err);
                }
                None if name == own_tools::FIND && catalog.agent.is_none() => {
                    return Box::pin(own_tools::find(catalog, sender, &params, reply))
                        .await
                        .map(Err);
                }
                None => {
                    return Err(RpcError::new(
                        INVALID_PARAMS,
                        format_args!("there is no tool `{name:.128}`"),
                    )
                    .into());
                }
            }
        }
    };
    let server: Option<Arc<str>> = target.split('/').next().map(Arc::from);
    let aliased_at = server.clone().filter(|_| given_uri != text(&params, "uri"));
    let shared_at = server.filter(|_| catalog.agent.is_none());
    let call = McpCall { method, params, is_modern: session.is_modern() };
    let turn = Turn::message(
        vec![Part::Data(call.arguments())],
        Some(&target),
        true,
        Wire::Mcp(call),
        None,
    );
    Ok(Ok(AgentCall { turn, conversation: None, aliased_at, shared_at }))
}
