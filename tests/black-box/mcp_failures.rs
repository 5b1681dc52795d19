//! An MCP server's error statuses, and its results that cannot be read.

use crate::support::*;

/// Its tool answers with the `status` and `body` in its text, where `ID` stands for the call's id.
fn start() -> (Usher, Agent) {
    let server = Agent::new(|call, wire| {
        let request: Value = serde_json::from_str(&call.body).unwrap_or_default();
        let Some(text) = request["params"]["arguments"]["text"].as_str() else {
            return wire.serve_mcp(
                call,
                "mcp-session-id: 1\r\n",
                |_, _| json!({"tools": [tool("act")]}),
            );
        };
        let (status, body) = text.split_once(' ').unwrap();
        let body = body.replace("\"ID\"", &request["id"].to_string());
        wire.reply(status.parse().unwrap(), "retry-after: 0\r\nretry-after-ms: 7\r\n", body);
    });
    let usher = Usher::start(&format!(
        "callers: {{app: {{key: {KEY}}}}}\nhealth: {{failures: 100}}\nagents:\n  \
         kit: {{mcp: {{url: '{}'}}, price: {{per_call: 1}}, skills: {{act: {{text_argument: text}}}}}}\n{}",
        server.url(),
        flow(&["only: {agent: kit/act, input: '{{input}}'}"])
    ));
    (usher, server)
}

fn error(id: Value, code: i64, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

#[test]
fn an_error_status_is_not_charged_keeps_its_advice_and_is_sent_once_whatever_its_body() {
    let (usher, server) = start();
    let bodies = [
        json!("oops"),
        error(json!("ID"), -32603, "it broke"),
        error(Value::Null, -32000, "the session store failed: session not found"),
    ];
    for body in &bodies {
        let reply = usher.chat(&to("kit/act", &format!("500 {body}")));
        assert!(reply.error(502, "agent_error").contains("status 500"), "{body}");
        assert_eq!(reply.header("retry-after-ms"), "7");
    }
    let missing = format!("404 {}", error(json!("ID"), -32602, "there is no such order"));
    assert_eq!(usher.call_tool("kit__act", json!({"text": missing})).codes(), (200, -32602));
    assert_eq!(server.asked("tools/call").len(), 4);
    assert_eq!(usher.total()["cost_usd"], "0");
}

#[test]
fn content_that_cannot_be_read_is_an_error_in_other_protocols_and_in_steps() {
    let (usher, _server) = start();
    let giving =
        |result: Value| format!("200 {}", json!({"jsonrpc": "2.0", "id": "ID", "result": result}));
    for result in [
        json!({}),
        json!({"isError": false, "content": "text"}),
        json!({"toolResult": "an old form"}),
        json!({"content": [{"type": "hologram", "frames": 3}]}),
        json!({"content": [{"type": "text", "text": "half"}, {"type": "text", "text": 5}]}),
    ] {
        let text = giving(result);
        for model in ["kit/act", "flow"] {
            assert_eq!(usher.chat(&to(model, &text)).status, 502, "{model}: {text}");
        }
        let sent = usher.rpc_as(KEY, "/a2a/kit/act", "SendMessage", message(&text, json!({})));
        assert!(sent.text.contains("cannot be read") && !sent.text.contains("COMPLETED"), "{text}");
    }
    let read = |result| usher.chat(&to("kit/act", &giving(result))).content();
    assert_eq!(read(json!({"content": []})), "");
    assert!(read(json!({"structuredContent": {"sum": 3}})).contains("\"sum\""));
}
