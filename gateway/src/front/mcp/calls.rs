//! Answers a request that rmcp has found valid.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_agents::mcp::write_result;
use usher_agents::message::{Ending, Part, State};
use usher_agents::rpc::{self, INVALID_PARAMS, RpcError};
use usher_agents::value::Edit;
use usher_policies::limiter::Slot;

use super::writer::Writer;
use super::{Session, View, own_tools};
use crate::path::{
    self, Answer, Claim, Claimed, Context, Error, Exchange, Job, Kept, Native, Request, Sender,
    Served,
};

const RESOURCE_NOT_FOUND: i64 = -32002;

/// A request for an agent.
pub(super) struct Call {
    pub(super) request: Request,
    /// For `ask`: the conversation to go on with, if the agent asks for input.
    pub(super) conversation: Option<String>,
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
        session.set_log_level(&params["level"]);
        return Ok(Some(Value::Null));
    }

    let (sender, slot) = path::let_in(context, view.identity.clone(), exchange).await?;
    let mut meta = params.remove("_meta");
    let fingerprint = Claim::header(context).map(|key| {
        (key, json!([method, view.agent.as_ref().map(ToString::to_string), params]).to_string())
    });
    session.complete_meta(&mut meta);
    let writer = Writer::new(session, &meta);
    params.set("_meta", meta);
    let call = match decode(view, session, method, params, exchange).await {
        Ok(Ok(call)) => call,
        Ok(Err(result)) => return Ok(Some(result)),
        Err(error) => return as_tool_error(error, exchange).map(Some),
    };
    let work = Work { sender, slot, call, writer };

    let Some((key, body)) = fingerprint else {
        let _cancellable = session.cancellable(id, exchange);
        return work.result(context, exchange).await.map(Some);
    };
    match Claim::take(context, view.identity, ["mcp", &key], body.as_bytes(), exchange).await? {
        Claimed::First(claim) => {
            path::detach(context, exchange, Keyed(work, claim, id.clone(), session.is_modern()))
                .await
                .map(|()| None)
        }
        Claimed::Repeat(Kept::Result(result)) => Ok(Some(result)),
        Claimed::Repeat(_) => Err(Error::Conflict("it was no MCP request".to_owned())),
    }
}

/// The call to make, or else the result of a tool of Usher's own.
async fn decode(
    view: &View<'_>,
    session: &Session<'_>,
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
                    return own_tools::find(view, &params, exchange).await.map(Err);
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
    let arguments = params.get("arguments").cloned().unwrap_or_else(|| json!({}));
    let native = Native::Mcp { method, params, is_modern: session.is_modern() };
    let request = Request::message(vec![Part::Data(arguments)], Some(&target), true, native, None)?;
    Ok(Ok(Call { request, conversation: None }))
}

/// A model can mend its arguments only if it is shown the mistake, and hosts show it only results.
fn as_tool_error(error: Error, exchange: &mut Exchange<'_>) -> Result<Value, Error> {
    if !matches!(error, Error::BadInput(_) | Error::Invalid(_) | Error::NotFound(_)) {
        return Err(error);
    }
    let result = write_result(&Ending::text(State::Failed, error.to_string()));
    exchange.note_error(error);
    Ok(result)
}

struct Work {
    sender: Sender,
    slot: Slot,
    call: Call,
    writer: Writer,
}

impl Work {
    async fn result(
        self,
        context: Context<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Value, Error> {
        let Self { sender, slot, call, mut writer } = self;
        let served = path::serve(context, &sender, &call.request, &mut writer, exchange).await;
        drop(slot);
        match served {
            Ok(Served { answer: Answer::Ended(_, Some(mut result)), .. }) => {
                // What a caller may read depends on its key.
                result.set("cacheScope", result.get("cacheScope").map(|_| "private"));
                Ok(result)
            }
            Ok(Served { answer: Answer::Ended(ending, None), .. }) => {
                Ok(own_tools::ask_result(ending, call.conversation))
            }
            Ok(_) => Ok(write_result(&Ending::default())),
            Err(error) => as_tool_error(error, exchange),
        }
    }
}

/// Work with an idempotency key, its request's id, and whether its revision has `resultType`.
struct Keyed(Work, Claim, Value, bool);

#[async_trait]
impl Job for Keyed {
    async fn run(self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let Self(work, claim, id, is_modern) = self;
        let result = work.result(context, exchange).await;
        // A question is no result: its answer comes under the same key.
        if result.as_ref().map_or(true, |result| result["resultType"] != "input_required") {
            claim.keep(result.as_ref().map(|result| Kept::Result(result.clone())), exchange);
        } else {
            drop(claim);
        }
        let mut result = result?;
        let kind = result.text("resultType").unwrap_or("complete").to_owned();
        result.set("resultType", is_modern.then_some(kind));
        exchange.send_json(&rpc::response(&id, &result)).await
    }
}
