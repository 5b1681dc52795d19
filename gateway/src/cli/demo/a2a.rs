//! Serves the clock as an A2A agent. Usher learns its skill from its card.

use axum::Json;
use axum::routing::{get, post};
use serde_json::{Value, json};
use usher_protocol::a2a::{AGENT, message, read_parts};
use usher_protocol::rpc::{self, METHOD_NOT_FOUND, RpcError};
use usher_protocol::{Part, text_of};
use uuid::Uuid;

use super::clock;

pub(super) fn routes() -> axum::Router {
    axum::Router::new()
        .route("/clock/.well-known/agent-card.json", get(async || Json(card())))
        .route("/clock", post(async |Json(request)| Json(answer(&request))))
}

fn card() -> Value {
    let description = "Tells the time in a city, and converts between time zones";
    let examples = [
        "What time is it in Tokyo?",
        "What is the current time in London?",
        "When it is 9am in New York, what time is it in Berlin?",
    ];
    json!({
        "name": "Clock",
        "description": description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{"url": "/clock", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "time-zones", "name": "Time zones", "description": description, "tags": [], "examples": examples}],
    })
}

fn answer(request: &Value) -> Value {
    if request["method"] != "SendMessage" {
        return RpcError::new(METHOD_NOT_FOUND, "the clock has no tasks").response(&request["id"]);
    }
    // Any earlier turns come first, in parts of their own.
    let question = Vec::from_iter(read_parts(&request["params"]["message"]).flatten().last());
    let reply = [Part::Text(clock::answer(&text_of(&question)))];
    let reply = message(&Uuid::now_v7().to_string(), AGENT, &reply);
    rpc::response(&request["id"], &json!({"message": reply}))
}
