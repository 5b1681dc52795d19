//! Agents that call agents through the gateway.

use std::sync::{Arc, OnceLock};

use rustix::process::Signal;

use crate::support::*;

const CALL_PATH: &str = "x-usher-call-path";

/// Agents `a`, `b` and `c`, at a dollar a call. Each passes the rest of a message such as "b c" on
/// to the first name in it, and answers with what it is told.
fn relays(app_keys: &str, more: &str) -> (Usher, Agent) {
    let address = Arc::new(OnceLock::<String>::new());
    let gateway = Arc::clone(&address);
    let agent = Agent::new(move |call, wire| {
        let text = call.json()["messages"][0]["content"].as_str().unwrap().to_owned();
        let (own, (next, rest)) = (&call.path[1..2], text.split_once(' ').unwrap_or((&text, "")));
        let answer = match next {
            "" => "done".to_owned(),
            "hang" => return wire.wait_for_hangup(),
            _ => {
                // `b` has only its instrumentation to rely on.
                let header = if own == "b" { "baggage" } else { CALL_PATH };
                let request = Usher::client()
                    .post(format!("http://{}/v1/chat/completions", gateway.get().unwrap()));
                let request =
                    request.bearer_auth(format!("{own}-key")).header(header, &call.headers[header]);
                Reply::from(request.json(&ask_with(rest, json!({"model": next})))).text
            }
        };
        wire.reply(200, "", completion(&answer, usage(1, 1)));
    });
    let section = |name| {
        format!(
            "  {name}: {{openai: {{url: 'http://{}/{name}'}}, price: {{per_call: 1}}}}\n",
            agent.address
        )
    };
    let usher = Usher::start(&format!(
        "callers:
  app: {{key: {KEY}, {app_keys}}}
  a-agent: {{key: a-key, acts_as: a, agents: [b]}}
  twin: {{key: twin-key, {app_keys}}}
  b-agent: {{key: b-key, acts_as: b, require_call_path: true}}
agents:
{}routing: {{fallback: a}}
{more}",
        ["a", "b", "c"].map(section).concat()
    ));
    address.set(usher.address.clone()).unwrap();
    (usher, agent)
}

#[test]
fn a_tree_is_shown_whole_and_is_paid_from_its_roots_budget() {
    let (usher, _agent) =
        relays("agents: [a], rate: {concurrent: 1}, budget: {usd: 5, per: day}", "");
    let reply = usher.say("b c");
    assert!(reply.content().contains("done"));
    let tree = usher.listed(&reply)["tree"].clone();
    let [root, middle, _] = [0, 1, 2].map(|position| &tree["requests"][position]["id"]);
    assert_eq!(each(&tree["requests"], "caller"), json!(["app", "a-agent", "b-agent"]));
    assert_eq!(
        (each(&tree["requests"], "parent"), &tree["cost_usd"]),
        (json!([null, root, middle]), &json!("3"))
    );
    assert!(usher.calls().iter().all(|call| call["root"] == *root));

    // Two dollars are left, and the root and its first child hold them.
    assert!(usher.say("b c").content().contains("held by calls in flight"));
    let usher = Usher::serve(usher.stop(Signal::KILL));
    usher.say("").error(402, "budget_exceeded");
}

#[test]
fn loops_deep_chains_and_forbidden_calls_are_refused() {
    let (usher, agent) = relays("", "max_call_depth: 2");
    let looped = usher.say("b a").content();
    assert!(looped.contains("loop_detected") && looped.contains("a → b → a is a loop"), "{looped}");
    assert!(usher.say("b c").content().contains("a → b → c is longer than 2 agents"));
    assert!(usher.say("c").content().contains("may not use agent `c`"));
    assert!(agent.calls().iter().all(|call| !call.path.starts_with("/c")));
}

#[test]
fn a_call_path_is_bound_to_its_recipient_and_ends_with_its_root() {
    let (usher, agent) = relays("", "");
    let root = usher.begin(&ask_with("hang", json!({"model": "b", "stream": true})));
    agent.wait_for_calls(1);
    let token = agent.last_call().headers[CALL_PATH].clone();
    let call = |key: &str, token: &str| {
        let request = usher.post("/v1/chat/completions").bearer_auth(key).header(CALL_PATH, token);
        Reply::from(request.json(&ask_with("", json!({"model": "c"}))))
    };
    call("b-key", &token).ok();
    assert!(!agent.last_call().headers.contains_key(CALL_PATH));
    assert!(call("a-key", &token).error(403, "forbidden").contains("another agent"));
    assert!(call(KEY, &token).error(403, "forbidden").contains("another agent"));
    assert!(
        call("b-key", &token.replacen('e', "f", 1)).error(403, "forbidden").contains("not signed")
    );
    assert!(usher.chat_as("b-key", &ask("")).error(403, "forbidden").contains("missing"));
    drop(root);
    eventually(|| call("b-key", &token).text.contains("expired"));
}

#[test]
fn a_child_ends_by_its_roots_deadline() {
    let (usher, _agent) = relays("", "");
    usher.chat_with(&[("x-usher-timeout-ms", "2000")], &ask("b hang")).error(504, "agent_timeout");
    eventually(|| usher.calls().len() == 2);
    assert!(usher.calls().iter().all(|call| call["outcome"] == "timed_out"));
}

#[test]
fn roots_that_share_an_agent_each_pay_for_their_own_tree() {
    let (usher, _agent) = relays("budget: {usd: 100, per: day}", "");
    std::thread::scope(|scope| {
        for key in [KEY, "twin-key", KEY, "twin-key", KEY] {
            let usher = &usher;
            scope.spawn(move || usher.chat_as(key, &ask("b")).ok());
        }
    });
    let usher = Usher::serve(usher.stop(Signal::KILL));
    assert_eq!(each(&usher.read("budgets")["budgets"], "spent"), json!(["6", "4"]));
}
