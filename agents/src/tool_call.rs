//! What every agent that offers tools does: it takes any request as a tool's call, and gives any caller
//! the result.

use serde_json::{Value, json};
use usher_protocol::mcp::{check_result, read_result};
use usher_protocol::{
    AnswerState, InvalidRequest, McpCall, Message, Part, Protocol, Request, Wire, data_of, text_of,
};

use crate::{Call, CallError, Frame, Preparation, Response};

pub(crate) fn prepare(
    request: &Request,
    protocol: Protocol,
    preparation: &Preparation<'_>,
) -> Result<Request, InvalidRequest> {
    let call = match &request.wire {
        Wire::Mcp(call) => call.clone(),
        _ => tool_call(&request.last_user_parts(protocol)?, preparation)?,
    };
    let sent = Message::user(vec![Part::Data(call.arguments())]);
    Ok(Request::new(vec![sent], None, false, Wire::Mcp(call)))
}

fn tool_call(parts: &[Part], preparation: &Preparation<'_>) -> Result<McpCall, InvalidRequest> {
    let Preparation { agent, skill, text_argument, is_tool_call, .. } = preparation;
    let tool = skill.map_or_else(|| (*agent).to_owned(), |skill| format!("{agent}/{skill}"));
    if parts.iter().any(|part| matches!(part, Part::File(_))) {
        return Err(InvalidRequest::new(format_args!(
            "a file cannot be sent to the tool `{tool}`"
        )));
    }
    let data = data_of(parts).filter(|data| data.is_object() && *is_tool_call);
    let arguments = match (data, *text_argument) {
        (Some(data), _) => data.into_owned(),
        (None, Some(argument)) => json!({argument: text_of(parts)}),
        (None, None) => {
            return Err(InvalidRequest::new(format_args!(
                "the tool `{tool}` takes no free text; send its arguments as a JSON object"
            )));
        }
    };
    Ok(McpCall::of_tool(json!({"name": skill, "arguments": arguments})))
}

pub(crate) async fn respond(result: Value, call: &mut Call<'_>) -> Result<Response, CallError> {
    let answer = read_result(&result, call.meter);
    if call.is_native() {
        return Ok(Response::Decoded(answer, Some(result)));
    }
    check_result(&result)?;
    if call.original.stream && answer.state != AnswerState::Failed {
        for delta in answer.deltas() {
            call.frames.send(Frame::Delta(delta)).await?;
        }
    }
    Ok(answer.into())
}
