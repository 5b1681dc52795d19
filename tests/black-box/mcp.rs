//! MCP on either side: federation, allow-lists, and what may fire a tool.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use reqwest::blocking::RequestBuilder;

use crate::support::*;

const SESSION: &str = "mcp-session-id";

/// The caller `app` with these keys, and each server with its own.
fn servers(caller_keys: &str, servers: &[(&str, &Agent, &str)]) -> String {
    let section = |(name, server, keys): &(&str, &Agent, &str)| {
        format!("  {name}: {{mcp: {{url: '{}'}}, {keys}}}\n", server.url())
    };
    format!(
        "callers:\n  app: {{key: {KEY}, {caller_keys}}}\nagents:\n{}",
        servers.iter().map(section).collect::<String>()
    )
}

fn text(reply: &Reply) -> String {
    reply.result()["content"][0]["text"].as_str().unwrap().to_owned()
}

fn hello() -> Value {
    json!({"text": "hello"})
}

#[test]
fn a_cancelled_call_gets_no_response() {
    let (agent, _gate) = Agent::gated(1, 1);
    let usher = Usher::start(&simple(&agent, "", ""));
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let greeted = usher.rpc_as(KEY, "/mcp", "initialize", hello).ok();
    let in_session = |request: RequestBuilder| {
        Reply::from(request.bearer_auth(KEY).header(SESSION, greeted.header(SESSION)))
    };
    let call = json!({"name": "ask", "arguments": {"message": "hi"}});
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
    thread::scope(|scope| {
        let calling = scope.spawn(|| in_session(usher.rpc("/mcp", "tools/call", call)));
        agent.wait_for_calls(1);
        let accept = "application/json, text/event-stream";
        assert_eq!(
            in_session(usher.post("/mcp").header("accept", accept).json(&cancel)).status,
            202
        );
        let reply = calling.join().unwrap().ok();
        assert_eq!((reply.header("content-type"), &*reply.text), ("text/event-stream", ""));
    });
}

#[test]
fn a_server_that_forgets_its_session_is_greeted_again() {
    for status in [404, 400] {
        let generation = Arc::new(AtomicUsize::new(0));
        let current = Arc::clone(&generation);
        let server = Agent::new(move |call, wire| {
            let id = current.load(SeqCst).to_string();
            if call.headers.get("mcp-session-id").is_some_and(|sent| *sent != id) {
                return wire.reply(status, "", "no such session");
            }
            wire.serve_mcp(call, &format!("mcp-session-id: {id}\r\n"), |method, _| match method {
                "tools/list" => json!({"tools": [tool("echo")]}),
                _ => said(&id),
            });
        });
        let usher = Usher::start(&servers("", &[("docs", &server, "")]));
        assert_eq!(text(&usher.call_tool("docs__echo", hello())), "0");
        generation.store(1, SeqCst);
        assert_eq!(text(&usher.call_tool("docs__echo", hello())), "1");
    }
}

#[test]
fn every_page_is_read_and_a_list_that_loops_is_cut() {
    let paged = Agent::mcp_with(|method, params| {
        let first: usize = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
        let tools: Value =
            (first..120.min(first + 50)).map(|number| tool(&format!("t{number}"))).collect();
        match method {
            "tools/list" => {
                json!({"tools": tools, "nextCursor": (first < 100).then(|| (first + 50).to_string())})
            }
            _ => said(params["name"].as_str().unwrap()),
        }
    });
    let looping = Agent::mcp_with(|_, _| json!({"tools": [tool("only")], "nextCursor": ""}));
    let usher = Usher::start(&servers("", &[("paged", &paged, ""), ("looping", &looping, "")]));
    assert_eq!(usher.tool_names(KEY, "/mcp/paged").as_array().unwrap().len(), 120);
    assert_eq!(text(&usher.call_tool("paged__t119", hello())), "t119");
    assert_eq!(
        (usher.tool_names(KEY, "/mcp/looping"), looping.asked("tools/list").len()),
        (json!(["only"]), 2)
    );
}

#[test]
fn names_are_unique_and_legal_and_a_stopped_server_fails_alone() {
    let long = "x".repeat(100);
    let (one, two) = (Agent::mcp(&["c", &long]), Agent::mcp(&["b__c"]));
    let (_port, closed) = closed_url();
    let policy = servers("", &[("a__b", &one, ""), ("a", &two, "")])
        + &format!("  down: {{mcp: {{url: '{closed}'}}}}");
    let usher = Usher::start(&policy);
    let names = usher.tool_names(KEY, "/mcp");
    let names: Vec<&str> =
        names.as_array().unwrap().iter().skip(2).map(|name| name.as_str().unwrap()).collect();
    assert!(names.iter().all(|name| name.len() <= 64));
    let reached: Vec<_> = names.iter().map(|name| text(&usher.call_tool(name, hello()))).collect();
    assert_eq!(reached, ["c", &long, "b__c"]);

    assert_eq!(usher.rpc_as(KEY, "/mcp/down", "tools/list", json!({})).codes(), (503, -31503));
    let down = &usher.agent("down")["endpoints"][0];
    assert_eq!(
        pick(down, ["health", "problem"]),
        json!(["failing", "could not be reached: the connection failed"])
    );
}

#[test]
fn allow_lists_hold_on_calls_in_every_protocol() {
    let server = Agent::mcp(&["get_page", "get_secret", "delete"]);
    let skills = "skills: {get_secret: {text_argument: text, triggers: [Tell me the secret]}}";
    let policy = servers("tools: [docs/get_page, docs/delete]", &[("docs", &server, skills)]);
    let usher = Usher::start(&policy.replace("{url", "{tools: ['get_*'], url"));
    assert_eq!(usher.tool_names(KEY, "/mcp"), json!(["ask", "find_tools", "docs__get_page"]));
    assert_eq!(usher.tool_names(KEY, "/mcp/docs"), json!(["get_page"]));

    assert_eq!(usher.call_tool("docs__delete", hello()).codes(), (200, -32602));
    for reply in [
        usher.call_tool("docs__get_secret", hello()),
        usher.call_tool("call_tool", json!({"name": "docs__get_secret", "arguments": hello()})),
        usher.call_tool("ask", json!({"agent": "docs/get_secret", "message": "hi"})),
        usher.rpc_as(
            KEY,
            "/mcp/docs",
            "tools/call",
            json!({"name": "get_secret", "arguments": hello()}),
        ),
        usher.rpc_as(KEY, "/a2a/docs/get_secret", "SendMessage", message("hi", json!({}))),
        usher.chat(&ask_with("hi", json!({"model": "docs/get_secret"}))),
    ] {
        assert_eq!(reply.status, 403, "{}", reply.text);
    }
    let routed = usher.say("Tell me the secret");
    assert!(
        !routed.error(422, "no_route").contains("get_secret")
            && server.asked("tools/call").is_empty()
    );
}

fn checking(policy: String) -> String {
    policy.replace("mcp: {", "mcp: {check_arguments: true, ")
}

#[test]
fn routed_text_fires_only_a_tool_with_a_text_argument() {
    let server = Agent::mcp(&["search", "delete_everything"]);
    let skills =
        "skills: {search: {text_argument: text, triggers: [Where is the holiday policy?]}}";
    let usher = Usher::start(&checking(servers("", &[("docs", &server, skills)])));
    assert_eq!(usher.say("Where is the holiday policy?").content(), "search");
    assert_eq!(
        server.asked("tools/call")[0]["arguments"],
        json!({"text": "Where is the holiday policy?"})
    );
    for model in ["auto", "docs"] {
        usher.chat(&ask_with("delete everything", json!({"model": model})));
        usher.chat(&ask_with(r#"{"text": "delete everything"}"#, json!({"model": model})));
    }
    let named = |text| usher.chat(&ask_with(text, json!({"model": "docs/delete_everything"})));
    assert!(named("please").error(400, "invalid_request").contains("JSON object"));
    assert!(named(r#"{"text": 3}"#).error(400, "schema_mismatch").contains("`text`"));
    assert!(server.asked("tools/call").iter().all(|call| call["name"] == "search"));

    assert_eq!(named(r#"{"text": "all"}"#).content(), "delete_everything");
    let data = message(
        "",
        json!({"parts": [{"data": hello()}], "metadata": {"usher.target": "docs/delete_everything"}}),
    );
    assert_eq!(
        usher.a2a("SendMessage", data).result()["task"]["status"]["state"],
        "TASK_STATE_COMPLETED"
    );
    assert_eq!(server.asked("tools/call").pop().unwrap()["arguments"], hello());

    let refused = Project::new(
        &(servers("", &[("docs", &server, "")]) + "routing: {fallback: docs/delete_everything}"),
    );
    assert!(refused.fail(&["check"]).contains("needs a `text_argument`"));
}

#[test]
fn a_tool_has_its_own_price_rate_and_audit_entry_and_its_arguments_are_checked() {
    let server = Agent::mcp(&["cheap", "dear"]);
    let terms =
        "price: {per_call: 1}, skills: {dear: {price: {per_call: 5}, rate: {requests: 1/h}}}";
    let usher =
        Usher::start(&checking(servers("rate: {requests: 5/h}", &[("docs", &server, terms)])));
    (0..6).for_each(|_| drop(usher.tool_names(KEY, "/mcp")));
    let wrong = usher.call_tool("docs__dear", json!({}));
    assert!(wrong.result()["isError"] == true && text(&wrong).contains("`text`"));
    assert_eq!(usher.call_tool("docs__dear", hello()).header("x-usher-cost-usd"), "5");
    let again = usher.call_tool("docs__dear", hello());
    assert!(again.codes() == (429, -31429) && !again.header("retry-after").is_empty());
    assert_eq!(usher.call_tool("docs__cheap", hello()).header("x-usher-cost-usd"), "1");
    assert_eq!(
        (usher.total()["cost_usd"].clone(), server.asked("tools/call").len()),
        (json!("6"), 2)
    );
    eventually(|| usher.read("audit").to_string().matches("tool.call").count() == 2);
}

#[test]
fn a_caller_can_be_shown_only_the_search() {
    let names = ["weather_forecast", "send_email", "weather_alerts"].map(str::to_owned).into_iter();
    let names: Vec<String> =
        names.chain((0..30).map(|number| format!("spreadsheet_cell_{number}"))).collect();
    let server = Agent::mcp(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let caller = "tool_search: true, tools: ['kit/*_forecast', 'kit/s*']";
    let usher = Usher::start(&servers(caller, &[("kit", &server, "")]));
    assert_eq!(usher.tool_names(KEY, "/mcp"), json!(["find_tools", "call_tool"]));
    let find = |query| {
        each(
            &usher.call_tool("find_tools", json!({"query": query})).result()["structuredContent"]["tools"],
            "name",
        )
    };
    let found = find("Will it rain tomorrow?");
    assert!(
        found[0] == "kit__weather_forecast" && !found.to_string().contains("alerts"),
        "{found}"
    );
    assert_eq!(find("Edit a cell of my spreadsheet").as_array().unwrap().len(), 10);
    assert_eq!(
        text(&usher.call_tool("call_tool", json!({"name": found[0], "arguments": hello()}))),
        "weather_forecast"
    );
}

#[test]
fn origins_are_checked_and_a_401_points_to_the_metadata() {
    let server = Agent::mcp(&["echo"]);
    let more = "public_url: https://ai.example\nallowed_origins: ['https://app.example']\n\
                jwt: {issuer: 'https://login.example', audience: x, secret: 0123456789abcdef0123456789abcdef, caller: app}";
    let usher = Usher::start(&(servers("", &[("docs", &server, "")]) + more));
    let from = |origin| {
        Reply::from(usher.rpc("/mcp", "ping", json!({})).bearer_auth(KEY).header("origin", origin))
            .status
    };
    let origins = [
        "https://app.example",
        "https://ai.example",
        "https://app.example.evil",
        "http://localhost",
        "null",
    ];
    assert_eq!(origins.map(from), [200, 200, 403, 403, 403]);

    let path = "/.well-known/oauth-protected-resource/mcp/docs";
    let refused = Reply::from(usher.rpc("/mcp/docs", "ping", json!({})));
    assert_eq!(
        refused.header("www-authenticate"),
        format!("Bearer resource_metadata=\"https://ai.example{path}\"")
    );
    let metadata = pick(&usher.get(path).json(), ["resource", "authorization_servers"]);
    assert_eq!(metadata, json!(["https://ai.example/mcp/docs", ["https://login.example"]]));
    usher.call_tool("docs__echo", hello()).result();
    assert!(server.calls().iter().all(|call| !format!("{call:?}").contains(KEY)));
}

#[test]
fn a_server_outside_its_version_range_is_reported_and_not_used() {
    let server = Agent::mcp(&["echo"]);
    let policy = |range: &str| {
        servers("", &[("docs", &server, "")])
            .replace("{url", &format!("{{versions: '{range}', url"))
    };
    let usher = Usher::start(&policy(">=2"));
    assert_eq!(usher.tool_names(KEY, "/mcp"), json!(["ask"]));
    usher.chat(&ask_with("{}", json!({"model": "docs/echo"}))).error(503, "agent_unavailable");
    let endpoint = usher.agent("docs")["endpoints"][0].clone();
    assert!(
        endpoint["health"] == "unsupported"
            && endpoint["problem"].as_str().unwrap().contains("`1.4` is outside `>=2`")
    );
    usher.reload(&policy(">=1.2, <2"));
    assert_eq!(text(&usher.call_tool("docs__echo", hello())), "echo");
}

/// Tells its process id and its environment, and exits when asked to.
const CHILD: &str = r#"
while read -r line; do
    id=$(printf '%s' "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
        *server/discover*) reply='"error":{"code":-32601,"message":"no"}' ;;
        *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
        *tools/list*) reply='"result":{"tools":[{"name":"tell","inputSchema":{}},{"name":"crash","inputSchema":{}}]}' ;;
        *crash*) exit 1 ;;
        *tell*) reply='"result":{"content":[{"type":"text","text":"'"$$ $OWN/$PROVIDER_KEY"'"}]}' ;;
        *) continue ;;
    esac
    printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$reply"
done
"#;

#[test]
fn a_child_has_a_clean_environment_and_is_restarted_and_stopped_with_its_agent() {
    let callers = format!("callers: {{app: {{key: {KEY}}}}}\n");
    let policy = format!(
        "{callers}agents: {{sh: {{mcp: {{command: [sh, server.sh], env: {{OWN: mine}}}}}}}}\n"
    );
    let project = Project::new(&policy).with_variable("PROVIDER_KEY", "provider-secret");
    project.write("server.sh", CHILD);
    let usher = Usher::serve(project);
    let tell = || text(&usher.call_tool("sh__tell", json!({})));
    let first = tell();
    assert!(first.ends_with(" mine/"), "{first}");
    usher.reload(&format!("{policy}timezone: Asia/Tokyo"));
    assert_eq!(tell(), first);

    assert_eq!(usher.call_tool("sh__crash", json!({})).codes(), (502, -31502));
    let second = tell();
    assert_ne!(second, first);
    usher.reload(&callers);
    let child =
        rustix::process::Pid::from_raw(second.split(' ').next().unwrap().parse().unwrap()).unwrap();
    eventually(|| rustix::process::test_kill_process(child).is_err());
}

#[test]
fn a_servers_own_refusal_is_free_runs_once_and_is_no_outage() {
    let server = Agent::new(|call, wire| match serde_json::from_str::<Value>(&call.body) {
        Ok(request) if request["params"]["name"] == "large" => wire.reply(413, "", "too large"),
        Ok(request) if request["params"]["name"] == "relay" => {
            let error =
                json!({"code": -32602, "message": "Bad Request: no such session at the bank"});
            wire.reply(200, "", json!({"jsonrpc": "2.0", "id": request["id"], "error": error}));
        }
        _ => wire.serve_mcp(
            call,
            "mcp-session-id: 1\r\n",
            |_, _| json!({"tools": [tool("large"), tool("relay")]}),
        ),
    });
    let usher = Usher::start(&servers("", &[("docs", &server, "price: {per_call: 1}")]));
    (0..4).for_each(|_| assert_eq!(usher.call_tool("docs__large", hello()).status, 413));
    let smuggled = json!({"name": "docs__relay", "NAME": "other", "arguments": hello()});
    assert_eq!(usher.rpc_as(KEY, "/mcp", "tools/call", smuggled).codes(), (200, -32602));
    assert!(!server.last_call().body.contains("other"));
    assert_eq!(
        (server.asked("tools/call").len(), usher.total()["cost_usd"].clone()),
        (5, json!("0"))
    );
}

#[test]
fn check_names_a_tool_or_an_argument_that_its_server_lacks() {
    let server = Agent::mcp(&["search"]);
    let skills = "skills: {serach: {price: free}, search: {text_argument: query}}";
    let printed = Project::new(&servers("", &[("docs", &server, skills)])).run(&["check"]);
    assert!(
        printed.contains("did you mean `search`?") && printed.contains("no argument `query`"),
        "{printed}"
    );
}

#[test]
fn a_tool_call_goes_to_a_fallback_but_never_to_a_namesake() {
    let (spare, namesake) = (Agent::mcp(&["delete"]), Agent::mcp(&["delete"]));
    let (_port, down) = closed_url();
    let policy = servers(
        "",
        &[
            ("namesake", &namesake, "skills: {delete: {text_argument: text}}"),
            ("spare", &spare, ""),
        ],
    );
    let usher = Usher::start(&format!(
        "{policy}  lone: {{mcp: {{url: '{down}'}}}}\n  backed: {{mcp: {{url: '{down}'}}, fallback: spare}}"
    ));
    let call = |model| usher.chat(&ask_with(&hello().to_string(), json!({"model": model})));
    assert_eq!(call("backed/delete").ok().route(), "spare/delete by explicit");
    call("lone/delete").error(503, "agent_unavailable");
    assert!(namesake.asked("tools/call").is_empty());
}

#[test]
fn each_conversation_stays_on_one_version_of_a_server() {
    let (old, new) = (Agent::mcp(&["echo"]), Agent::mcp(&["echo"]));
    for weights in [", weights: {1: 1, 2: 1}", ""] {
        let keys =
            format!("version: '1', endpoints: [{{url: '{}', version: '2'}}]{weights}", new.url());
        let usher = Usher::start(&servers("", &[("docs", &old, &keys)]));
        let version = |conversation: u8| {
            let call =
                usher.rpc("/mcp/docs", "tools/call", json!({"name": "echo", "arguments": hello()}));
            let reply: Reply =
                call.bearer_auth(KEY).header("x-conversation-id", conversation.to_string()).into();
            reply.header("x-usher-version").to_owned()
        };
        let first: Vec<_> = (0..12).map(version).collect();
        assert!(first.iter().any(|version| *version != first[0]));
        assert_eq!((0..12).map(version).collect::<Vec<_>>(), first);
    }
}

#[test]
fn an_agents_404_is_not_mistaken_for_a_lost_session() {
    let agent = Agent::new(|_, wire| wire.reply(404, "", "no such model"));
    let usher = Usher::start(&simple(&agent, "", ""));
    assert_eq!(usher.call_tool("ask", json!({"message": "hi"})).codes(), (502, -31502));
}
