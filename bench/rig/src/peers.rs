//! The agent's answers in protocols other than chat.

use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize, Default)]
#[serde(default)]
struct Rpc {
    id: Value,
    method: String,
    params: Params,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Params {
    arguments: Arguments,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Arguments {
    /// How many small objects the result is to have.
    rows: usize,
    /// Whether each holds a fraction, which costs more to decode than an integer.
    has_fractions: bool,
}

/// The status and body with which `protocol` answers `body`. `None` if it is none of these.
pub(crate) fn answer(protocol: &str, body: &[u8]) -> Option<(&'static str, String)> {
    let usage = || json!({"input_tokens": 240, "output_tokens": 80});
    let rpc = || serde_json::from_slice::<Rpc>(body).unwrap_or_default();
    let reply = match protocol {
        "anthropic" => json!({
            "type": "message", "id": "m", "role": "assistant", "stop_reason": "end_turn",
            "content": [{"type": "text", "text": "ok"}], "usage": usage(),
        }),
        "responses" => json!({
            "object": "response", "id": "r", "status": "completed", "usage": usage(),
            "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}],
        }),
        "json" => json!({"answer": "ok"}),
        "vectors" => {
            json!({"data": [{"index": 0, "embedding": [1.0]}], "usage": {"prompt_tokens": 320}})
        }
        "a2a" if body.is_empty() => json!({
            "name": "bench", "version": "1", "capabilities": {}, "skills": [],
            "supportedInterfaces": [{"url": "http://127.0.0.1/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        }),
        "a2a" => {
            let message =
                json!({"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "ok"}]});
            json!({"jsonrpc": "2.0", "id": rpc().id, "result": {"message": message}})
        }
        "mcp" if body.is_empty() => return Some(("405 Method Not Allowed", String::new())),
        "mcp" => return Some(answer_mcp(rpc())),
        _ => return None,
    };
    Some(("200 OK", reply.to_string()))
}

fn answer_mcp(Rpc { id, method, params }: Rpc) -> (&'static str, String) {
    let outcome = match method.as_str() {
        _ if id.is_null() => return ("202 Accepted", String::new()),
        "initialize" => r#""result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}}"#.to_owned(),
        "tools/list" => r#""result":{"tools":[{"name":"dump","inputSchema":{"type":"object"}}]}"#.to_owned(),
        "tools/call" => {
            let row = if params.arguments.has_fractions { r#"{"a":0.5},"# } else { r#"{"a":1},"# };
            let rows = row.repeat(params.arguments.rows);
            format!(r#""result":{{"content":[],"structuredContent":{{"rows":[{rows}0]}}}}"#)
        }
        _ => r#""error":{"code":-32601,"message":"no such method"}"#.to_owned(),
    };
    ("200 OK", format!(r#"{{"jsonrpc":"2.0","id":{id},{outcome}}}"#))
}
