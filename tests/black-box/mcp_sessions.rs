//! Whose session with an MCP server a call goes on, how many there are, and when they end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;
use reqwest::blocking::RequestBuilder;
use rustix::process::{Pid, Signal, test_kill_process};

use crate::support::*;

const SESSION: &str = "mcp-session-id";

/// A server whose every call stores its `text` in the session, and returns what was there before.
/// A call with the text "wait" first waits for the gate.
struct Notepad {
    server: Agent,
    gate: Gate,
    /// By session, until that is deleted.
    notes: Arc<Mutex<HashMap<String, String>>>,
}

impl Notepad {
    fn new() -> Self {
        let gate = Gate::default();
        let notes = Arc::<Mutex<HashMap<String, String>>>::default();
        let waiting = gate.clone();
        let kept = Arc::clone(&notes);
        let opened = AtomicUsize::new(0);
        let server = Agent::new(move |call, wire| {
            let given = call.headers.get(SESSION).cloned();
            let id = given.unwrap_or_else(|| opened.fetch_add(1, SeqCst).to_string());
            if call.body.is_empty() && !call.headers["accept"].contains("event-stream") {
                kept.lock().remove(&id);
                return wire.reply(200, "", "");
            }
            wire.serve_mcp(call, &format!("{SESSION}: {id}\r\n"), |method, params| {
                if method == "tools/list" {
                    return json!({"tools": [tool("swap")]});
                }
                let text = params["arguments"]["text"].as_str().unwrap_or("read");
                if text == "wait" {
                    waiting.wait();
                }
                let old = kept.lock().insert(id.clone(), text.to_owned());
                let old = old.unwrap_or_else(|| "nothing".to_owned());
                match method {
                    "resources/read" => json!({"contents": [{"uri": "note:", "text": old}]}),
                    "prompts/get" => json!({"description": old, "messages": []}),
                    _ => said(&old),
                }
            });
        });
        Self { server, gate, notes }
    }

    fn policy(&self, keys: &str) -> String {
        policy(&format!("url: '{}', {keys}", self.server.url()))
    }
}

fn policy(mcp_keys: &str) -> String {
    format!(
        "callers:\n  app: {{key: {KEY}}}\n  rival: {{key: rival-key}}\n  public: {{anonymous: true}}\n\
         {}agents:\n  pad: {{mcp: {{{mcp_keys}}}, skills: {{swap: {{text_argument: text}}}}}}\n",
        issuers(&["one", "two"])
    )
}

fn swapping(usher: &Usher, text: &str) -> RequestBuilder {
    usher.rpc("/mcp/pad", "tools/call", json!({"name": "swap", "arguments": {"text": text}}))
}

#[track_caller]
fn text_of(request: RequestBuilder) -> String {
    Reply::from(request).result()["content"][0]["text"].as_str().unwrap().to_owned()
}

#[track_caller]
fn swap(usher: &Usher, key: &str, text: &str) -> String {
    text_of(swapping(usher, text).bearer_auth(key))
}

fn swap_by_chat(usher: &Usher, key: &str, user: &str, text: &str) -> Reply {
    usher.chat_as(key, &ask_with(text, json!({"model": "pad/swap", "user": user})))
}

/// The same as [`Notepad`] over stdio. It also tells the id of a process that it has started, which
/// does not end by itself.
const CHILD: &str = r#"
sleep 600 >/dev/null 2>&1 </dev/null &
helper=$! note=nothing
while read -r line; do
    id=$(printf '%s' "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    text=$(printf '%s' "$line" | sed -n 's/.*"text":"\([a-z0-9 ]*\)".*/\1/p')
    case $1$line in
        modern*server/discover*) reply='"result":{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}' ;;
        *server/discover*) reply='"error":{"code":-32601,"message":"no"}' ;;
        legacy*'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
        *tools/list*) reply='"result":{"tools":[{"name":"swap","inputSchema":{"type":"object"}}]}' ;;
        *'"text":"hang"'*) sleep 600 ;;
        *'"text":"helper"'*) reply='"result":{"content":[{"type":"text","text":"'$helper'"}]}' ;;
        *tools/call*) reply='"result":{"content":[{"type":"text","text":"'$note'"}]}' note=$text ;;
        *) continue ;;
    esac
    printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$reply"
done
"#;

fn with_child(revision: &str, edit: impl Fn(String) -> String) -> Usher {
    let project = Project::new(&edit(policy(&format!("command: [sh, server.sh, {revision}]"))));
    project.write("server.sh", CHILD);
    Usher::serve(project)
}

/// A process that nobody has reaped yet has ended too.
fn has_ended(id: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    status.contains(") Z")
        || test_kill_process(Pid::from_raw(id.parse().unwrap()).unwrap()).is_err()
}

#[test]
fn each_caller_issuer_and_end_user_has_its_own_session_or_child() {
    let pad = Notepad::new();
    let over_http = Usher::start(&pad.policy(""));
    for usher in [over_http, with_child("legacy", |same| same), with_child("modern", |same| same)] {
        let [ann, bob, namesake] = [("one", "ann"), ("one", "bob"), ("two", "ann")]
            .map(|(issuer, user)| token_of(issuer, json!({"sub": user})));
        let people =
            [(KEY, ""), ("rival-key", ""), (&ann, ""), (&bob, ""), (&namesake, ""), (KEY, "ann")];
        for (number, (key, user)) in people.iter().enumerate() {
            assert_eq!(swap_by_chat(&usher, key, user, &number.to_string()).content(), "nothing");
        }
        for (number, (key, user)) in people.iter().enumerate() {
            assert_eq!(swap_by_chat(&usher, key, user, "x").content(), number.to_string());
        }
        usher.stop(Signal::TERM);
    }
}

#[test]
fn one_persons_session_serves_every_protocol_and_method_and_tasks_and_steps() {
    let pad = Notepad::new();
    let usher =
        Usher::start(&(pad.policy("") + &flow(&["only: {agent: pad/swap, input: '{{input}}'}"])));
    let ann = token_of("two", json!({"sub": "ann"}));
    let by_task = |key: &str, text: &str| {
        let request = usher.post("/v1/chat/completions").header(BACKGROUND.0, BACKGROUND.1);
        let id = Reply::from(request.bearer_auth(key).json(&to("pad/swap", text))).accepted();
        let task = || usher.get_as(key, &format!("/v1/tasks/{id}")).json();
        eventually(|| task()["state"] == "completed");
        task()["result"].to_string()
    };
    type Way<'a> = &'a dyn Fn(&str, &str) -> String;
    let ways: [Way; 6] = [
        &|key, text| swap(&usher, key, text),
        &|key, text| usher.chat_as(key, &to("flow", text)).content(),
        &by_task,
        &|key, text| {
            usher.rpc_as(key, "/a2a/pad/swap", "SendMessage", message(text, json!({}))).text
        },
        &|key, text| {
            let params = json!({"name": "note", "arguments": {"text": text}});
            usher.rpc_as(key, "/mcp/pad", "prompts/get", params).text
        },
        &|key, _| usher.rpc_as(key, "/mcp/pad", "resources/read", json!({"uri": "note:"})).text,
    ];
    for (number, way) in ways.iter().enumerate() {
        let secret = format!("secret {number}");
        swap(&usher, &ann, &secret);
        assert!(!way(KEY, "other").contains("secret"), "{number}");
        assert!(way(&ann, "own").contains(&secret), "{number}");
    }

    let sessions_of = |method: &str| -> Vec<String> {
        let calls = pad.server.calls().into_iter().filter(|call| call.body.contains(method));
        calls.map(|call| call.headers[SESSION].clone()).collect()
    };
    let own = sessions_of("tools/list");
    assert!(!own.is_empty() && sessions_of("tools/call").iter().all(|id| !own.contains(id)));
}

#[test]
fn the_policy_can_join_a_callers_users_or_everyone() {
    for (scope, seen) in [("caller", ["ann's", "nothing"]), ("shared", ["ann's", "bob's"])] {
        let pad = Notepad::new();
        let usher = Usher::start(&pad.policy(&format!("sessions: {scope}")));
        swap_by_chat(&usher, KEY, "ann", "ann's").ok();
        let by_bob = swap_by_chat(&usher, KEY, "bob", "bob's").content();
        assert_eq!([by_bob, swap(&usher, "rival-key", "x")], seen);
    }
    for (keys, named) in [("sessions: all", "shared"), ("session_idle: soon", "duration")] {
        let project = Project::new(&policy(&format!("command: [sh], {keys}")));
        assert!(project.fail(&["check"]).contains(named), "{keys}");
    }
}

#[test]
fn anonymous_clients_are_apart_by_session_context_and_address() {
    let pad = Notepad::new();
    let usher = Usher::start(&pad.policy(""));
    let clients = [
        (SESSION, "0199c82cc00070008000000000000001"),
        (SESSION, "0199c82cc00070008000000000000002"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-for", "192.0.2.2"),
    ];
    for (name, value) in clients {
        assert_eq!(text_of(swapping(&usher, value).header(name, value)), "nothing");
    }
    for (name, value) in clients {
        assert_eq!(text_of(swapping(&usher, "x").header(name, value)), value);
    }

    let send = |text, fields| {
        Reply::from(usher.rpc("/a2a/pad/swap", "SendMessage", message(text, fields))).result()
    };
    let context = send("secret", json!({}))["task"]["contextId"].clone();
    assert!(!send("x", json!({})).to_string().contains("secret"));
    assert!(send("x", json!({"contextId": context})).to_string().contains("secret"));
}

#[test]
fn an_agent_has_a_session_for_each_person_that_it_serves() {
    let pad = Notepad::new();
    let address = Arc::new(Mutex::new(String::new()));
    let gateway = Arc::clone(&address);
    let planner = Agent::new(move |call, wire| {
        let text = call.json()["messages"][0]["content"].as_str().unwrap().to_owned();
        let request =
            Usher::client().post(format!("http://{}/v1/chat/completions", gateway.lock()));
        let request = request.header("x-usher-call-path", &call.headers["x-usher-call-path"]);
        let reply = Reply::from(request.bearer_auth("planner-key").json(&to("pad/swap", &text)));
        wire.reply(200, "", completion(&reply.content(), usage(1, 1)));
    });
    let policy =
        pad.policy("").replace("  rival:", "  own: {key: planner-key, acts_as: planner}\n  rival:");
    let usher =
        Usher::start(&format!("{policy}  planner: {{openai: {{url: '{}'}}}}", planner.url()));
    address.lock().clone_from(&usher.address);
    let plan = |user, text| usher.chat(&ask_with(text, json!({"model": "planner", "user": user})));
    let replies = [plan("ann", "secret"), plan("bob", "x"), plan("ann", "x")];
    assert_eq!(replies.map(|reply| reply.content()), ["nothing", "nothing", "secret"]);
}

#[test]
fn a_stateless_server_needs_no_session_and_so_has_no_bound() {
    let gate = Gate::default();
    let waiting = gate.clone();
    let server = Agent::new(move |call, wire| {
        let request = call.json();
        let result = match request["method"].as_str().unwrap() {
            "server/discover" => json!({
                "resultType": "complete",
                "supportedVersions": ["2026-07-28"],
                "capabilities": {"tools": {}},
                "ttlMs": 0,
                "cacheScope": "private",
            }),
            "tools/list" => json!({"tools": [tool("swap")]}),
            "tools/call" => {
                waiting.wait();
                said("done")
            }
            _ => return wire.reply(404, "", ""),
        };
        wire.reply(200, "", json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    });
    let usher = &Usher::start(&policy(&format!("url: '{}', max_sessions: 1", server.url())));
    thread::scope(|scope| {
        let calls = [KEY, "rival-key"].map(|key| scope.spawn(move || swap(usher, key, "x")));
        eventually(|| server.asked("tools/call").len() == 2);
        gate.open();
        assert_eq!(calls.map(|call| call.join().unwrap()), ["done", "done"]);
    });
    assert_eq!(server.asked("server/discover").len(), 1);
}

#[test]
fn a_caller_with_many_users_ends_only_its_own_sessions() {
    let pad = Notepad::new();
    let usher = Usher::start(&pad.policy("max_sessions: 4"));
    swap(&usher, "rival-key", "kept");
    for user in 0..12 {
        swap_by_chat(&usher, KEY, &user.to_string(), "flood").ok();
    }
    eventually(|| pad.notes.lock().len() == 4);
    assert_eq!(swap_by_chat(&usher, KEY, "11", "x").content(), "flood");
    assert_eq!(text_of(swapping(&usher, "a third caller")), "nothing");
    assert_eq!(swap(&usher, "rival-key", "x"), "kept");
    eventually(|| pad.notes.lock().len() == 4);
}

#[test]
fn a_session_with_a_call_in_flight_is_never_ended_and_leaves_room_for_other_callers() {
    let pad = Notepad::new();
    let usher = &Usher::start(&pad.policy("max_sessions: 2, session_idle: 1ms"));
    thread::scope(|scope| {
        let slow = scope.spawn(|| swap_by_chat(usher, KEY, "ann", "wait").content());
        eventually(|| pad.server.asked("tools/call").len() == 1);
        let hurried = usher.post("/v1/chat/completions").bearer_auth(KEY);
        let hurried = hurried.header("x-usher-timeout-ms", "300").json(&to("pad/swap", "x"));
        assert_eq!(Reply::from(hurried).status, 504);
        let patient = scope.spawn(|| swap_by_chat(usher, KEY, "bob", "x").content());

        assert_eq!(swap(usher, "rival-key", "x"), "nothing");
        eventually(|| pad.notes.lock().is_empty());
        assert_eq!(pad.server.asked("tools/call").len(), 2);
        pad.gate.open();
        assert_eq!([slow, patient].map(|call| call.join().unwrap()), ["nothing", "nothing"]);
    });
}

#[test]
fn a_childs_whole_process_group_ends_when_it_is_idle_and_at_a_shutdown() {
    let usher =
        with_child("legacy", |policy| policy.replace("{command", "{session_idle: 1ms, command"));
    let helper = swap(&usher, KEY, "helper");
    eventually(|| has_ended(&helper));
    assert_ne!(swap(&usher, KEY, "helper"), helper);
    usher.stop(Signal::TERM);

    let usher = with_child("legacy", |same| same);
    let helper = swap(&usher, KEY, "helper");
    assert!(!has_ended(&helper));
    usher.stop(Signal::TERM);
    eventually(|| has_ended(&helper));
}

#[test]
fn a_child_that_is_stuck_is_replaced_for_its_owner_alone() {
    let usher = with_child("legacy", |policy| {
        policy.replace("skills:", "timeouts: {first_byte: 5s, total: 12s}, skills:")
    });
    swap(&usher, "rival-key", "kept");
    assert_eq!(swap_by_chat(&usher, KEY, "", "hang").status, 504);
    assert_eq!([swap(&usher, KEY, "x"), swap(&usher, "rival-key", "x")], ["nothing", "kept"]);
    usher.stop(Signal::TERM);
}
