//! A call to an MCP server, through as many rounds of questions as it takes.

use serde_json::{Value, json};
use tokio::sync::oneshot;
use usher_protocol::mcp::CLIENT_CAPABILITIES;
use usher_protocol::value::Edit;
use usher_protocol::{AgentError, McpCall, Wire};

use super::request::PendingRequest;
use super::{ServerMessage, Session};
use crate::tool_call::respond;
use crate::{Call, CallError, Frame, Question, Response};

/// How often a server may ask for more input within one call.
const MAX_ROUNDS: usize = 10;
/// What MCP carries in `_meta`, since a child process gets no headers.
const PROPAGATED: [&str; 3] = ["traceparent", "tracestate", "baggage"];

pub(super) async fn call(session: &Session, call: &mut Call<'_>) -> Result<Response, CallError> {
    let Wire::Mcp(McpCall { method, params, is_modern }) = &call.request.wire else {
        return Err(
            AgentError::Unreachable("the request was not prepared for MCP".to_owned()).into()
        );
    };
    call.open(false).await?;
    let mut params = params.clone();
    let mut meta = params.remove("_meta");
    for name in PROPAGATED {
        meta.set(name, call.headers.get(name).and_then(|value| value.to_str().ok()));
    }
    if meta[CLIENT_CAPABILITIES].is_null() {
        meta.set(CLIENT_CAPABILITIES, json!({}));
    }
    params.set("_meta", meta);

    for _ in 0..MAX_ROUNDS {
        let mut result = round(session, call, method, params.clone()).await?;
        match result.text("resultType") {
            Some("input_required") if !is_modern => {}
            None | Some("complete" | "input_required") => return respond(result, call).await,
            _ => {
                return Err(AgentError::Unusable("its `resultType` is not known".to_owned()).into());
            }
        }
        let mut responses = json!({});
        for (name, request) in result["inputRequests"].as_object().into_iter().flatten() {
            responses.set(name, ask(request.clone(), call).await?);
        }
        params.set("inputResponses", responses);
        params.set("requestState", result.remove("requestState"));
    }
    Err(AgentError::Reported(format!("it asked for input {MAX_ROUNDS} times")).into())
}

async fn round(
    session: &Session,
    call: &Call<'_>,
    method: &str,
    params: Value,
) -> Result<Value, CallError> {
    let owner = call.owner.unwrap_or_default().user;
    let sending = session.request(owner, method, params, call.headers.clone(), call.options);
    let mut request = call.wait(sending).await?;
    let result = await_result(&mut request, call).await;
    request.cancel().await;
    result
}

async fn await_result(
    request: &mut PendingRequest<'_>,
    call: &Call<'_>,
) -> Result<Value, CallError> {
    loop {
        match call.wait(request.next()).await? {
            ServerMessage::Done(result) => return Ok(result),
            ServerMessage::Question(question) => {
                call.frames.send(Frame::Question(question)).await?
            }
            ServerMessage::Notice(notice) if call.original.stream => {
                call.frames.send(Frame::Notice(notice)).await?;
            }
            ServerMessage::Notice(_) => {}
        }
    }
}

async fn ask(request: Value, call: &Call<'_>) -> Result<Value, CallError> {
    let (answer, mut answered) = oneshot::channel();
    call.frames.send(Frame::Question(Question { request, answer })).await?;
    let unanswered = "it needs input that this caller did not give";
    answered.try_recv().map_err(|_| AgentError::Reported(unanswered.to_owned()).into())
}
