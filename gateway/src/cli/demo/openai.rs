//! Serves the calculator as an OpenAI-compatible agent.

use axum::Json;
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::BytesMut;
use http::{StatusCode, header};
use serde_json::{Value, json};
use usher_pipeline::routing::UserTurns;
use usher_protocol::openai::Chat;
use usher_protocol::sse::Event;
use usher_protocol::{Api, Request, tokens};
use usher_router::Conversation;

use super::calculator;

pub(super) fn routes() -> axum::Router {
    let handle = async |body: Bytes| {
        let request = Chat.decode(body).map_err(|_| StatusCode::BAD_REQUEST)?;
        let reply = tokio::task::spawn_blocking(move || complete(&request)).await;
        reply.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    axum::Router::new().route("/calculator/v1/chat/completions", post(handle))
}

fn complete(request: &Request) -> Response {
    // Clients put their own notes in the parts before the user's.
    let text = calculator::answer(&UserTurns(request).user_turn(0).pop().unwrap_or_default());
    // A budget's promise rests on agents that stop at their cap, so this one does.
    let (mut words, mut output, mut finish_reason) = (Vec::new(), 0, "stop");
    for word in text.split_inclusive(' ') {
        let size = tokens::count([word.trim()]);
        if request.output_cap.is_some_and(|cap| output + size > cap) {
            finish_reason = "length";
            break;
        }
        words.push(word);
        output += size;
    }
    let input = request.index.count_input();
    let usage = json!({
        "prompt_tokens": input,
        "completion_tokens": output,
        "total_tokens": input + output,
    });
    let (id, created) =
        (format!("chatcmpl-{}", uuid::Uuid::now_v7().simple()), jiff::Timestamp::now().as_second());
    let reply = |object: &str, choices: Value, usage: &Value| {
        json!({
            "id": id,
            "object": object,
            "created": created,
            "model": "calculator",
            "choices": choices,
            "usage": usage,
        })
    };
    if !request.stream {
        let message = json!({"role": "assistant", "content": words.concat()});
        let choices = json!([{"index": 0, "message": message, "finish_reason": finish_reason}]);
        return Json(reply("chat.completion", choices, &usage)).into_response();
    }

    let mut events = BytesMut::new();
    let mut send = |choices, usage: &Value| {
        Event::data(reply("chat.completion.chunk", choices, usage).to_string().as_bytes())
            .write_to(&mut events);
    };
    send(json!([{"index": 0, "delta": {"role": "assistant"}}]), &Value::Null);
    words
        .iter()
        .for_each(|word| send(json!([{"index": 0, "delta": {"content": word}}]), &Value::Null));
    send(json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}]), &Value::Null);
    if request.wants_usage {
        send(json!([]), &usage);
    }
    events.extend_from_slice(Chat.end_event().unwrap_or_default());
    ([(header::CONTENT_TYPE, "text/event-stream")], events.freeze()).into_response()
}
