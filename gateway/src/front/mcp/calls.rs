//! Answers a request that rmcp has found valid.

use std::sync::Arc;

use http::HeaderValue;
use serde_json::{Value, json};
use usher_agents::mcp::CLIENT_CAPABILITIES;
use usher_agents::rpc::{INVALID_PARAMS, RpcError};
use usher_agents::value::Edit;

use super::work::{Work, as_tool_error};
use super::writer::Writer;
use super::{Session, View, own_tools};
use crate::front::tasks;
use crate::path::{self, Claim, Claimed, Context, Error, Exchange, Kept, Native, Request, Sender};

const RESOURCE_NOT_FOUND: i64 = -32002;

/// A request for an agent.
pub(super) struct Call {
    pub(super) request: Request,
    /// For `ask`: the conversation to go on with, if the agent asks for input.
    pub(super) conversation: Option<String>,
    /// For a read: what the caller's URI has before the server's.
    pub(super) uri_prefix: String,
}

/// The result, or `None` if it has been sent already.
pub(super) async fn answer(
    view: &View<'_>,
    session: &Session<'_>,
    method: &str,
    id: &Value,
    mut params: Value,
    exchange: &mut Exchange<'_>,
) -> Result<Option<Value>, Error> {
    let context = view.context;
    view.check_known()?;
    if let Some(list) = view.list(method) {
        return Ok(Some(list));
    }
    if method == "logging/setLevel" {
        session.set_log_level(&params["level"]).await;
        return Ok(Some(Value::Null));
    }

    if session.resume(id, &params, exchange).await? {
        return Ok(None);
    }

    // MCP carries baggage, and so an agent's call path, in `_meta`.
    let mut headers = context.headers.clone();
    if let Some(Ok(baggage)) = params["_meta"].text("baggage").map(HeaderValue::from_str) {
        headers.append("baggage", baggage);
    }
    let terms = tasks::wish(context, view.identity)?.filter(|_| method == "tools/call");
    let with_baggage = Context { headers: &headers, ..context };
    let (sender, slot) =
        path::let_in(with_baggage, view.identity.clone(), terms.is_some(), exchange).await?;
    params.respell(&["name", "arguments", "uri", "ref"]);
    let mut meta = params.remove("_meta");
    let fingerprint = Claim::header(context).map(|key| {
        let mut sent = json!([method, view.agent.as_ref().map(ToString::to_string), params]);
        sent.sort_all_objects();
        (key, sent.to_string())
    });
    session.complete_meta(&mut meta);
    if terms.is_some() {
        // Nobody will be there to be asked.
        meta.set(CLIENT_CAPABILITIES, json!({}));
    }
    let writer = Writer::new(session, id, &meta);
    params.set("_meta", meta);
    let call = match decode(view, session, &sender, method, params, exchange).await {
        Ok(Ok(call)) => call,
        Ok(Err(result)) => return Ok(Some(result)),
        Err(error) => return as_tool_error(error, exchange).map(Some),
    };
    let server = call.request.chat.model.as_deref().and_then(|name| context.snapshot.target(name));
    let offer = server.and_then(|server| context.snapshot.offers[server.agent_index].as_ref());
    let may_pause = writer.is_modern
        && writer.can_be_asked()
        && offer.is_some_and(|offer| offer.asks_in_mid_call);
    let mut work = Work { sender, slot: Some(slot), call, writer };

    let claim = match fingerprint {
        Some((key, body)) => {
            let (name, is_background) = (["mcp", &key], terms.is_some());
            match Claim::take(
                context,
                view.identity,
                name,
                body.as_bytes(),
                is_background,
                exchange,
            )
            .await?
            {
                Claimed::First(claim) => Some(claim),
                Claimed::Repeat(Kept::Result(result)) => return Ok(Some(result)),
                Claimed::Repeat(Kept::Task(id)) => {
                    return tasks::repeat(context, &id, is_background, exchange)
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
    if let Some(terms) = terms {
        let submitted =
            tasks::submit(context, (&work.sender, &work.call.request), terms, claim, exchange);
        return submitted
            .await
            .map(|()| None)
            .or_else(|error| as_tool_error(error, exchange).map(Some));
    }
    if claim.is_none() && !may_pause {
        let _cancellable = session.cancellable(id, exchange);
        return work.result(context, exchange).await.map(Some);
    }
    work.detach(claim, context, exchange).await.map(|()| None)
}

/// The call to make, or else the result of a tool of Usher's own.
async fn decode(
    view: &View<'_>,
    session: &Session<'_>,
    sender: &Sender,
    method: &str,
    mut params: Value,
    exchange: &mut Exchange<'_>,
) -> Result<Result<Call, Value>, Error> {
    let text = |value: &Value, key: &str| value.text(key).unwrap_or_default().to_owned();
    let prompt = |holder: &mut Value| {
        let found = view.prompt(&text(holder, "name"));
        let (server, name) =
            found.ok_or_else(|| RpcError::new(INVALID_PARAMS, "there is no such prompt"))?;
        holder.set("name", name);
        Ok::<_, RpcError>(server)
    };
    let resource = |holder: &mut Value| {
        let missing = || RpcError {
            data: json!({"uri": holder["uri"]}),
            ..RpcError::new(RESOURCE_NOT_FOUND, "there is no such resource")
        };
        let (server, uri) = view.resource(&text(holder, "uri")).ok_or_else(missing)?;
        holder.set("uri", uri);
        Ok::<Arc<str>, RpcError>(server)
    };
    let given_uri = text(&params, "uri");
    let (method, target) = match method {
        "prompts/get" => ("prompts/get", prompt(&mut params)?.to_string()),
        "resources/read" => ("resources/read", resource(&mut params)?.to_string()),
        "completion/complete" => {
            let mut about = params.remove("ref");
            let server = if about["type"] == "ref/prompt" {
                prompt(&mut about)?
            } else {
                resource(&mut about)?
            };
            params.set("ref", about);
            ("completion/complete", server.to_string())
        }
        _ => {
            if view.agent.is_none() && params["name"] == own_tools::CALL {
                own_tools::unwrap_call(&mut params)?;
            }
            let name = text(&params, "name");
            match view.tool(&name) {
                Some(tool) => {
                    params.set("name", &*tool.name);
                    ("tools/call", format!("{}/{}", tool.agent, tool.name))
                }
                None if name == own_tools::ASK && view.server().is_none() => {
                    return own_tools::ask(view, &params).await.map(Ok);
                }
                None if name == own_tools::FIND && view.agent.is_none() => {
                    return own_tools::find(view, sender, &params, exchange).await.map(Err);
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
    let arguments = path::arguments_of(&params);
    let uri_prefix = given_uri.strip_suffix(&text(&params, "uri")).unwrap_or_default().to_owned();
    let native = Native::Mcp { method, params, is_modern: session.is_modern() };
    let request = Request::message(vec![arguments], Some(&target), true, native, None)?;
    Ok(Ok(Call { request, conversation: None, uri_prefix }))
}
