//! One caller cannot take all of anything that callers share.

use std::io::{Read, Write};

use crate::support::*;

const ASYNC: [(&str, &str); 1] = [("prefer", "respond-async")];

fn rows(count: usize) -> Value {
    vec![json!({"a": 1}); count].into()
}

fn holds_nothing(usher: &Usher) -> bool {
    usher.admin_get("/metrics", ADMIN_KEY).text.contains("usher_buffered_bytes 0\n")
}

#[test]
fn stalled_uploads_leave_room_for_others() {
    let agent = Agent::ok();
    let limits = "limits: {max_body: 1MiB, max_buffered: 8MiB}\ntimeouts: {caller: 1h}";
    let usher = Usher::start(&(with_other(&simple(&agent, "", "")) + limits));
    let stall = |_| {
        let mut socket = usher.send_raw("content-length: 1048576", "");
        // One that is refused may be closed before all of it is sent.
        drop(socket.write_all(&vec![b' '; (1 << 20) - 1]));
        socket
    };
    let _stalled = Vec::from_iter((0..16).map(stall));
    assert_eq!(usher.logged("request", 9)[0]["status"], 503);
    usher.chat_as(OTHER_KEY, &ask(&"x".repeat(500_000))).ok();
}

#[test]
fn a_refused_request_whose_body_stalls_gives_way() {
    let agent = Agent::ok();
    let usher = Usher::start(&(simple(&agent, "", "") + "limits: {max_connections: 4}"));
    let refused = |_| {
        let mut socket = usher.connect();
        socket
            .write_all(b"POST /mcp HTTP/1.1\r\nhost: usher\r\ncontent-length: 9\r\n\r\n{")
            .unwrap();
        read_until(&mut socket, "}}");
        socket
    };
    let _stalled = Vec::from_iter((0..4).map(refused));
    usher.logged("request", 4);
    usher.say("hi").ok();
}

#[test]
fn silent_connections_give_way() {
    let agent = Agent::ok();
    let usher = Usher::start(
        &(simple(&agent, "", "") + "limits: {max_connections: 20}\ntimeouts: {caller: 1h}"),
    );
    let mut silent = Vec::from_iter((0..20).map(|_| usher.connect()));
    eventually(|| usher.say("hi").status == 200);
    silent.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    eventually(|| silent.iter_mut().any(|socket| socket.read(&mut [0]).is_ok()));
}

#[test]
fn a_connection_that_gives_way_before_its_request_arrives_is_still_answered() {
    let agent = Agent::ok();
    let usher = Usher::start(&(simple(&agent, "", "") + "limits: {max_connections: 2}"));
    let status_line = |socket: &mut std::net::TcpStream| {
        let mut line = [0; 12];
        socket.write_all(b"GET /readyz HTTP/1.1\r\nhost: usher\r\n\r\n")?;
        socket.read_exact(&mut line).map(|()| line)
    };
    // Tried again, since a busy machine may take longer than the second that a connection has.
    eventually(|| {
        let mut sockets = Vec::from_iter((0..3).map(|_| usher.connect()));
        std::thread::sleep(std::time::Duration::from_millis(100));
        let mut lines = Vec::from_iter(sockets.iter_mut().flat_map(status_line));
        lines.sort();
        lines == [*b"HTTP/1.1 200", *b"HTTP/1.1 200", *b"HTTP/1.1 503"]
    });
}

#[test]
fn a_caller_that_holds_its_connections_leaves_some_for_others() {
    let (agent, gate) = Agent::gated(1, 1);
    let usher =
        Usher::start(&(with_other(&simple(&agent, "", "")) + "limits: {max_connections: 18}"));
    let _held = Vec::from_iter((0..16).map(|_| usher.begin(&ask("flood"))));
    agent.wait_for_calls(16);
    assert!(usher.say("flood").error(503, "unavailable").contains("this caller"));
    std::thread::scope(|scope| {
        let polite =
            scope.spawn(|| eventually(|| usher.chat_as(OTHER_KEY, &ask("hi")).status == 200));
        agent.wait_for_calls(17);
        gate.open();
        polite.join().unwrap();
    });
}

#[test]
fn a_request_counts_as_the_tree_that_it_becomes() {
    let agent = Agent::a2a_ok();
    let usher = Usher::start(&format!(
        "callers: {{app: {{key: {KEY}}}}}\nagents: {{travel: {{a2a: {{url: '{}'}}}}}}\n\
         routing: {{fallback: travel}}\nlimits: {{max_buffered: 32MiB}}",
        agent.url()
    ));
    let send =
        |count| usher.a2a("SendMessage", message("hi", json!({"metadata": {"rows": rows(count)}})));
    send(1000).result();
    let refusals = [
        send(40_000),
        usher.call_tool("ask", json!({"rows": rows(40_000)})),
        usher.chat(&ask_with("hi", json!({"rows": rows(40_000)}))),
        usher.send("/v1/responses", &json!({"input": "hi", "rows": rows(40_000)})),
    ];
    for refusal in refusals {
        assert!(refusal.text.contains("max_buffered"), "{}", refusal.text);
    }
    eventually(|| holds_nothing(&usher));
}

#[test]
fn a_tools_result_counts_before_it_is_decoded_on_every_transport() {
    let result = |params: &Value| {
        let count = params["arguments"]["text"].as_str().unwrap().parse().unwrap();
        json!({"content": [], "structuredContent": {"rows": rows(count)}})
    };
    let lists = move |method: &str, params: &Value| match method {
        "tools/list" => json!({"tools": [tool("dump")]}),
        _ => result(params),
    };
    let whole = Agent::mcp_with(lists);
    let streaming = Agent::new(move |call, wire| match call.body.contains("tools/call") {
        true => {
            wire.start_stream("");
            wire.event(json!({"jsonrpc": "2.0", "id": call.json()["id"], "result": result(&call.json()["params"])}));
            wire.piece("");
        }
        false => wire.serve_mcp(call, "", lists),
    });
    let url = |agent: &Agent| format!("url: '{}'", agent.url());
    for transport in [url(&whole), url(&streaming), "command: [sh, server.sh]".to_owned()] {
        let project = Project::new(&format!(
            "callers: {{app: {{key: {KEY}}}}}\nagents: {{db: {{mcp: {{{transport}}}}}}}\nlimits: {{max_buffered: 32MiB}}"
        ));
        project.write("server.sh", SERVER);
        let usher = Usher::serve(project);
        let dump = |count: &str| {
            usher.rpc_as(
                KEY,
                "/mcp/db",
                "tools/call",
                json!({"name": "dump", "arguments": {"text": count}}),
            )
        };
        for _ in 0..4 {
            let refusal = dump("50000").text;
            assert!(refusal.contains("max_buffered"), "{transport}: {refusal:.300}");
        }
        assert_eq!(dump("1000").result()["structuredContent"]["rows"], rows(1000));
        eventually(|| holds_nothing(&usher));
    }
}

/// An MCP server whose tool gives as many rows as its text says, and hangs for good on "hang".
const SERVER: &str = r#"
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  answer() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
  case $line in
    *server/discover*) answer '"error":{"code":-32601,"message":"no"}' ;;
    *'"initialize"'*) answer '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"db","version":"1"}}' ;;
    *tools/list*) answer '"result":{"tools":[{"name":"dump","inputSchema":{"type":"object"}}]}' ;;
    *'"hang"'*) sleep 1000 ;;
    *tools/call*)
      count=$(printf '%s' "$line" | sed 's/.*"text":"\([0-9]*\)".*/\1/')
      answer "\"result\":{\"content\":[],\"structuredContent\":{\"rows\":[$(yes '{"a":1}' | head -n "$count" | paste -sd, -)]}}" ;;
  esac
done
"#;

#[test]
fn a_child_that_hangs_is_replaced_though_calls_keep_coming() {
    for sessions in ["shared", "user"] {
        let project = Project::new(&format!(
            "callers: {{app: {{key: {KEY}}}}}\nhealth: {{probe_every: 1s, refresh_every: 1s}}\n\
             agents: {{db: {{mcp: {{command: [sh, server.sh], sessions: {sessions}}}, timeouts: {{total: 3s}}}}}}"
        ));
        project.write("server.sh", SERVER);
        let usher = Usher::serve(project);
        let dump = |text: &str| {
            usher.rpc_as(
                KEY,
                "/mcp/db",
                "tools/call",
                json!({"name": "dump", "arguments": {"text": text}}),
            )
        };
        eventually(|| dump("1").text.contains("rows"));
        std::thread::scope(|scope| {
            scope.spawn(|| dump("hang"));
            for delay in [700, 1400, 2100] {
                scope.spawn(move || {
                    std::thread::sleep(std::time::Duration::from_millis(delay));
                    eventually(|| dump("1").text.contains("rows"));
                });
            }
        });
    }
}

#[test]
fn a_spent_caller_stores_no_task() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 100, per: day}", ""));
    usher.chat_with(&ASYNC, &ask(&"word ".repeat(100_000))).error(402, "budget_exceeded");
    assert_eq!(usher.get("/v1/tasks").json()["tasks"], json!([]));
}

#[test]
fn stored_requests_have_a_share_even_once_their_tasks_have_ended() {
    let agent = Agent::ok();
    let usher =
        Usher::start(&(with_other(&simple(&agent, "", "")) + "tasks: {max_stored_bytes: 2MB}"));
    let request = ask(&"x".repeat(99_000));
    let accepted = (0..30).take_while(|_| usher.chat_with(&ASYNC, &request).status == 202).count();
    assert_eq!(accepted, 17);
    agent.wait_for_calls(accepted);
    assert!(
        usher.chat_with(&ASYNC, &request).error(503, "unavailable").contains("max_stored_bytes")
    );
    let polite =
        usher.post("/v1/chat/completions").bearer_auth(OTHER_KEY).header(ASYNC[0].0, ASYNC[0].1);
    assert_eq!(Reply::from(polite.json(&request)).status, 202);
}

#[test]
fn thousands_of_rules_are_checked_and_matched_in_order() {
    let agent = Agent::ok();
    let patterns = (0..10_000).map(|number| format!("{{regex: 'INV{number}-[0-9]+', to: echo}}"));
    let keywords = (0..1000).map(|number| format!("{{keywords: [word{number}], to: echo}}"));
    let rules = Vec::from_iter(patterns.chain(keywords)).join(",\n");
    let usher = Usher::start(
        &simple(&agent, "", "")
            .replace("fallback: echo", &format!("rules: [{rules}]").replace('\n', "\n  ")),
    );
    for (text, rule) in
        [("INV9999-1 INV150-2", "#151"), ("INV9999-1", "#10000"), ("word999", "#11000")]
    {
        assert_eq!(usher.say(text).ok().header("x-usher-rule").replace("%23", "#"), rule);
    }
}
