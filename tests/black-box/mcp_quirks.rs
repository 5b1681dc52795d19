//! MCP servers and clients as they are: loose, old, or wrong about one item.

use std::time::Duration;

use crate::support::*;

fn serving(servers: &[(&str, &Agent)], keys: &str) -> Usher {
    let entry = |(name, server): &(&str, &Agent)| {
        format!("  {name}: {{mcp: {{url: '{}'}}, price: {{per_call: 1}}, {keys}}}\n", server.url())
    };
    let agents: String = servers.iter().map(entry).collect();
    Usher::start(&format!(
        "callers: {{app: {{key: {KEY}}}, other: {{key: other-key}}}}\nagents:\n{agents}"
    ))
}

#[test]
fn the_server_decides_whether_arguments_fit() {
    let server = Agent::mcp(&["find"]);
    let usher = serving(&[("docs", &server)], "");
    assert_eq!(usher.call_tool("docs__find", json!({"text": 3})).result(), said("find"));
}

#[test]
fn one_malformed_tool_is_repaired_or_left_out_alone() {
    let tools = json!([
        {"name": "bare"},
        {"name": "untyped", "inputSchema": {"properties": {}}},
        {"description": "It has no name"},
        tool("fine"),
    ]);
    let loose = Agent::mcp_with(move |_, _| json!({"tools": tools}));
    let usher = serving(&[("loose", &loose), ("docs", &Agent::mcp(&["find"]))], "");
    let names =
        json!(["ask", "find_tools", "loose__bare", "loose__untyped", "loose__fine", "docs__find"]);
    assert_eq!(usher.tool_names(KEY, "/mcp"), names);
}

#[test]
fn a_batch_is_served_and_charged_message_by_message() {
    let server = Agent::mcp(&["find"]);
    let usher = serving(&[("docs", &server)], "");
    let call = |id: u8, name: &str| {
        let params = json!({"name": name, "arguments": {"text": "a"}});
        json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
    };
    let notice = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let send = |revision: &str, batch: Value| -> Reply {
        let post = usher.post("/mcp").bearer_auth(KEY).header("mcp-protocol-version", revision);
        post.header("accept", "application/json, text/event-stream").json(&batch).into()
    };
    let batch = json!([call(1, "docs__find"), notice, call(2, "nothing"), call(3, "docs__find")]);
    let responses = send("2025-03-26", batch.clone()).ok().json();
    assert_eq!(each(&responses, "id"), json!([1, 2, 3]));
    assert_eq!(each(&responses, "result"), json!([said("find"), null, said("find")]));
    assert_eq!(usher.total()["cost_usd"], "2");
    assert_eq!(send("2025-03-26", json!([notice])).status, 202);
    assert_eq!(send("2025-11-25", batch).status, 400);
}

/// Its tool has a page, and hands out a link. It reads any resource as its own name.
fn linking(name: &'static str) -> Agent {
    Agent::mcp_with(move |method, params| match method {
        "tools/list" => {
            let mut chart = tool("chart");
            chart["_meta"] = json!({"ui": {"resourceUri": "ui://app/main"}});
            json!({"tools": [chart]})
        }
        "tools/call" => {
            json!({"content": [{"type": "resource_link", "name": "r", "uri": "report://7"}]})
        }
        _ => json!({"contents": [{"uri": params["uri"], "text": name}]}),
    })
}

#[test]
fn a_page_or_a_link_is_read_from_the_server_whose_tool_gave_it() {
    let usher = serving(&[("one", &linking("one")), ("two", &linking("two"))], "");
    let read = |key, uri: &Value| usher.rpc_as(key, "/mcp", "resources/read", json!({"uri": uri}));
    let tools = usher.rpc_as(KEY, "/mcp", "tools/list", json!({})).result()["tools"].clone();
    for (position, name) in [(2, "one"), (3, "two")] {
        let page = &tools[position]["_meta"]["ui"]["resourceUri"];
        assert!(page.as_str().unwrap().starts_with("ui://"));
        let link =
            &usher.call_tool(&format!("{name}__chart"), json!({})).result()["content"][0]["uri"];
        for uri in [page, link] {
            assert_eq!(read(KEY, uri).result()["contents"], json!([{"uri": uri, "text": name}]));
        }
    }
    assert!(read("other-key", &json!("report://7")).json()["error"].is_object());
}

#[test]
fn a_call_that_gets_202_or_a_wrong_id_fails_at_once() {
    let server = Agent::new(|call, wire| match call.body.contains("tools/call") {
        true if call.body.contains("accepted") => wire.reply(202, "", ""),
        true => wire.reply(200, "", json!({"jsonrpc": "2.0", "id": "other", "result": said("no")})),
        false => wire.serve_mcp(call, "", |_, _| json!({"tools": [tool("find")]})),
    });
    let usher = serving(&[("docs", &server)], "");
    for text in ["accepted", "wrong id"] {
        assert_eq!(usher.call_tool("docs__find", json!({"text": text})).codes(), (502, -31502));
    }
}

#[test]
fn a_tool_call_in_the_background_outlasts_the_first_byte_timeout() {
    let server = Agent::mcp_with(|method, _| match method {
        "tools/list" => json!({"tools": [tool("slow")]}),
        _ => {
            std::thread::sleep(Duration::from_secs(4));
            said("done")
        }
    });
    let usher = serving(&[("docs", &server)], "timeouts: {first_byte: 3s}");
    eventually(|| usher.tool_names(KEY, "/mcp").to_string().contains("docs__slow"));
    let call = usher.rpc("/mcp", "tools/call", json!({"name": "docs__slow", "arguments": {}}));
    let id = Reply::from(call.bearer_auth(KEY).header(BACKGROUND.0, BACKGROUND.1)).accepted();
    assert_eq!(usher.task_once(&id, "completed")["result"], said("done"));
}

#[test]
fn half_an_emoji_in_a_result_is_replaced() {
    for is_streamed in [false, true] {
        let server = Agent::new(move |call, wire| {
            if !call.body.contains("tools/call") {
                return wire.serve_mcp(call, "", |_, _| json!({"tools": [tool("find")]}));
            }
            let reply = json!({"jsonrpc": "2.0", "id": call.json()["id"], "result": said("cut *")});
            let reply = reply.to_string().replace('*', r"\ud83d");
            if is_streamed {
                wire.start_stream("");
                wire.event(reply);
            } else {
                wire.reply(200, "", reply);
            }
        });
        let usher = serving(&[("docs", &server)], "");
        let reply = usher.call_tool("docs__find", json!({"text": "any"}));
        assert_eq!(reply.result(), said("cut \u{fffd}"));
    }
}
