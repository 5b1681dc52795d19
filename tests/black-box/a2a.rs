//! A2A on either side: cards, and whose a task is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;

use crate::support::*;

fn travel(agent: &Agent, more: &str) -> String {
    format!(
        "callers:\n  app: {{key: {KEY}}}\n  other: {{key: other-key, agents: []}}\n  rival: {{key: rival-key}}\n\
         agents:\n  travel: {{a2a: {{url: '{}', key: agent-secret}}, price: {{per_call: 1}}}}\n\
         routing: {{fallback: travel}}\n{more}",
        agent.url()
    )
}

/// Asks "Which day?", and finishes when it is answered.
fn asking_agent() -> Agent {
    Agent::a2a(false, |method, params, wire| match (method, &params["message"]["taskId"]) {
        ("CancelTask", _) => wire.result(task("CANCELED", "")),
        (_, Value::Null) => wire.result(json!({"task": task("INPUT_REQUIRED", "Which day?")})),
        _ => wire.result(json!({"task": task("COMPLETED", "Booked")})),
    })
}

#[test]
fn cards_come_from_the_public_url_and_show_skills_only_to_those_who_may_use_them() {
    let agent = Agent::a2a_ok();
    let usher = Usher::start(&travel(&agent, "public_url: https://front.example/ai/"));
    let get = |path: &str| {
        Usher::client().get(format!("http://{}{path}/.well-known/agent-card.json", usher.address))
    };
    let public = Reply::from(get("").header("host", "evil.example")).ok();
    assert_eq!(public.json()["url"], "https://front.example/ai/a2a");
    assert_eq!(public.json()["supportedInterfaces"][0]["url"], "https://front.example/ai/a2a");
    assert!(!public.text.contains("flights"));
    assert_eq!(Reply::from(get("").header("if-none-match", public.header("etag"))).status, 304);
    assert_eq!(
        Reply::from(get("/a2a/travel")).json()["url"],
        "https://front.example/ai/a2a/travel"
    );

    let skills = |key| {
        each(&usher.rpc_as(key, "/a2a", "GetExtendedAgentCard", json!({})).result()["skills"], "id")
    };
    assert_eq!((skills(KEY), skills("other-key")), (json!(["travel/flights"]), json!([])));
    assert_eq!(
        usher.rpc_as("wrong", "/a2a", "GetExtendedAgentCard", json!({})).codes(),
        (401, -31401)
    );

    // The card's path is used, and its host is not.
    usher.rpc_as(KEY, "/a2a/travel", "SendMessage", message("hi", json!({"vendor": 1}))).result();
    let call = agent.last_call();
    assert_eq!(
        (call.path.as_str(), call.headers["authorization"].as_str()),
        ("/rpc", "Bearer agent-secret")
    );
    assert_eq!(call.json()["params"]["message"]["vendor"], 1);
}

#[test]
fn a_cards_skills_are_refreshed_extended_and_kept_while_it_is_down() {
    let phase = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&phase);
    let agent = Agent::new(move |call, wire| match (seen.load(SeqCst), call.body.is_empty()) {
        (2, _) => wire.hang_up(),
        (0, true) => wire.reply(200, "", card(false, "Book me a flight to Paris")),
        (_, true) => wire.reply(200, "", card(false, "Water my tomato plants")),
        _ => wire.result(json!({"task": task("COMPLETED", "ok")})),
    });
    let policy = travel(&agent, "health: {refresh_every: 200ms}")
        .replace("price:", "skills: {flights: {triggers: [Change my seat]}}, price:");
    let usher = Usher::start(&policy);
    for text in ["Book me a flight to Paris", "Change my seat"] {
        assert_eq!(usher.say(text).route(), "travel/flights by similarity");
    }
    phase.store(1, SeqCst);
    eventually(|| usher.say("Water my tomato plants").route() == "travel/flights by similarity");
    assert_ne!(usher.say("Book me a flight to Paris").header("x-usher-stage"), "similarity");

    phase.store(2, SeqCst);
    let usher = Usher::serve(usher.stop(Signal::TERM));
    let reply = usher.say("Water my tomato plants");
    assert_eq!((reply.status, reply.route().as_str()), (502, "travel/flights by similarity"));
}

#[test]
fn a_task_belongs_to_its_caller_and_its_agent_across_a_crash() {
    let agent = asking_agent();
    let usher = Usher::start(&travel(&agent, ""));
    let [first, second] = [0, 1]
        .map(|_| usher.a2a("SendMessage", message("Fly me", json!({}))).result()["task"].clone());
    assert_eq!(
        pick(&agent.asked("SendMessage")[0]["message"], ["contextId", "taskId"]),
        json!([null, null])
    );
    assert!(first["id"] != second["id"] && first["status"]["message"]["taskId"] == first["id"]);

    let usher = Usher::serve(usher.stop(Signal::KILL));
    let answer = message("Tuesday", json!({"taskId": first["id"]}));
    for (method, params) in [
        ("GetTask", json!({"id": first["id"]})),
        ("CancelTask", json!({"id": first["id"]})),
        ("SendMessage", answer.clone()),
    ] {
        assert_eq!(usher.rpc_as("rival-key", "/a2a", method, params).codes(), (200, -32001));
    }
    assert_eq!(usher.rpc_as("rival-key", "/a2a", "ListTasks", json!({})).result()["totalSize"], 0);

    let reply = usher.a2a("SendMessage", answer);
    assert_eq!(reply.route(), "travel/flights by explicit");
    assert_eq!(
        pick(&reply.result()["task"], ["id", "contextId"]),
        pick(&first, ["id", "contextId"])
    );
    assert_eq!(
        pick(&agent.asked("SendMessage")[2]["message"], ["contextId", "taskId"]),
        json!(["c1", "t1"])
    );
    let canceled = usher.a2a("CancelTask", json!({"id": second["id"]})).result();
    assert_eq!(
        (&canceled["status"]["state"], &agent.asked("CancelTask")[0]["id"]),
        (&json!("TASK_STATE_CANCELED"), &json!("t1"))
    );
    assert_eq!(usher.a2a("CancelTask", json!({"id": second["id"]})).codes(), (200, -32002));

    let page = usher.a2a("ListTasks", json!({"pageSize": 1})).result();
    let rest = usher.a2a("ListTasks", json!({"pageToken": page["nextPageToken"]})).result();
    assert_eq!(
        [&page["tasks"][0]["id"], &rest["tasks"][0]["id"], &rest["nextPageToken"]],
        [&second["id"], &first["id"], &json!("")]
    );
}

#[test]
fn a_task_whose_caller_left_is_charged_once_however_often_it_is_read() {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::a2a(true, move |_, _, wire| {
        wire.start_stream("");
        wire.update(json!({"task": task("WORKING", "")}));
        waiting.wait();
        for _ in 0..2 {
            let usage = json!({"adk_usage_metadata": {"promptTokenCount": 30.0, "candidatesTokenCount": 6.0}});
            wire.update(json!({"statusUpdate": {"taskId": "t1", "status": {"state": "TASK_STATE_WORKING"}, "metadata": usage}}));
        }
        wire.update(json!({"task": task("COMPLETED", "Booked")}));
        wire.piece("");
    });
    let usher = Usher::start(&travel(&agent, ""));
    let mut stream = usher
        .rpc("/a2a", "SendStreamingMessage", message("Fly me", json!({})))
        .bearer_auth(KEY)
        .send()
        .unwrap();
    let opening: Value = serde_json::from_str(&read_until(&mut stream, "\n\n")[6..]).unwrap();
    drop(stream);
    gate.open();

    assert_eq!(
        pick(&usher.only_call(), ["outcome", "input_tokens", "output_tokens", "estimated"]),
        json!(["ok", 60, 12, false])
    );
    let get = || usher.a2a("GetTask", json!({"id": opening["result"]["task"]["id"]})).result();
    eventually(|| get()["status"]["state"] == "TASK_STATE_COMPLETED");
    (0..5).for_each(|_| assert_eq!(get()["artifacts"][0]["parts"][0]["text"], "Booked"));
    assert_eq!(
        (usher.total()["cost_usd"].clone(), agent.asked("CancelTask").len()),
        (json!("1"), 0)
    );
}

#[test]
fn a_running_task_is_found_at_its_agent_after_a_crash() {
    let is_done = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_done);
    let agent = Agent::a2a(false, move |method, _, wire| match method {
        "GetTask" => {
            wire.result(task(if seen.load(SeqCst) { "COMPLETED" } else { "WORKING" }, "Booked"))
        }
        _ => wire.result(json!({"task": task("SUBMITTED", "")})),
    });
    let usher = Usher::start(&travel(&agent, ""));
    let mut send = message("Fly me", json!({}));
    send["configuration"] = json!({"returnImmediately": true});
    let id = usher.a2a("SendMessage", send).result()["task"]["id"].clone();
    eventually(|| !agent.asked("GetTask").is_empty());

    let usher = Usher::serve(usher.stop(Signal::KILL));
    is_done.store(true, SeqCst);
    usher.task_once(id.as_str().unwrap(), "completed");
    assert_eq!(agent.asked("SendMessage").len(), 1);
    assert_eq!(
        usher.a2a("GetTask", json!({"id": id})).result()["artifacts"][0]["parts"][0]["text"],
        "Booked"
    );
    assert_eq!(pick(&usher.only_call(), ["outcome", "cost_usd"]), json!(["interrupted", "1"]));
}

#[test]
fn an_agent_that_cannot_stream_is_polled_and_its_data_is_rendered() {
    let polls = AtomicUsize::new(0);
    let agent = Agent::a2a(false, move |method, _, wire| match method {
        "GetTask" if polls.fetch_add(1, SeqCst) < 2 => wire.result(task("WORKING", "")),
        "GetTask" => {
            let mut done = task("COMPLETED", "");
            done["artifacts"][0]["parts"] = json!([{"data": {"seat": "4A"}}]);
            wire.result(done);
        }
        _ => wire.result(json!({"task": task("SUBMITTED", "")})),
    });
    let usher = Usher::start(&travel(&agent, ""));
    let streamed = usher.chat(&ask_for_stream()).ok();
    assert!(
        streamed.events()[0].contains(r#"{\"seat\":\"4A\"}"#)
            && streamed.events().last() == Some(&"[DONE]")
    );
    assert_eq!(usher.say("Fly me").content(), r#"{"seat":"4A"}"#);
    assert_eq!((usher.calls().len(), agent.asked("SendStreamingMessage").len()), (2, 0));
}

#[test]
fn only_a_conversation_id_of_the_same_caller_and_user_resumes_a_task() {
    let agent = asking_agent();
    let usher = Usher::start(&travel(&agent, ""));
    let id = [("x-usher-conversation-id", "42")];
    let asked = usher.chat_with(&id, &ask("Fly me"));
    assert_eq!(
        (asked.content().as_str(), asked.header("x-usher-task-state")),
        ("Which day?", "input-required")
    );

    let mut answer = talk(&["Fly me", "Tuesday"]);
    assert_eq!(usher.chat(&answer).content(), "Which day?");
    let fresh = agent.asked("SendMessage")[1]["message"].clone();
    assert_eq!(
        each(&fresh["parts"], "text"),
        json!(["User: Fly me\n\nAgent: I see.\n\nUser: ", "Tuesday"])
    );
    let rival =
        usher.post("/v1/chat/completions").bearer_auth("rival-key").header(id[0].0, id[0].1);
    assert_eq!(Reply::from(rival.json(&answer)).content(), "Which day?");
    answer["user"] = json!("another");
    assert_eq!(usher.chat_with(&id, &answer).content(), "Which day?");

    assert_eq!(usher.chat_with(&id, &talk(&["Fly me", "Tuesday"])).content(), "Booked");
    usher.chat_with(&id, &talk(&["Fly me", "Tuesday", "And back"])).ok();
    let next = agent.asked("SendMessage").pop().unwrap();
    assert_eq!(
        pick(&next["message"], ["contextId", "taskId", "parts"]),
        json!(["c1", null, [{"text": "And back"}]])
    );
}

#[test]
fn an_a2a_caller_keeps_its_history_with_an_openai_agent() {
    let agent = Agent::ok();
    let usher = Usher::start(
        &simple(&agent, "", "").replace("agents:", "  rival: {key: rival-key}\nagents:"),
    );
    let send = |key, text| {
        usher
            .rpc_as(key, "/a2a", "SendMessage", message(text, json!({"contextId": "mine"})))
            .result()
    };
    assert_eq!(send(KEY, "one")["task"]["contextId"], "mine");
    send(KEY, "two");
    assert_eq!(each(&agent.last_call().json()["messages"], "content"), json!(["one", "ok", "two"]));
    send("rival-key", "three");
    assert_eq!(each(&agent.last_call().json()["messages"], "content"), json!(["three"]));
}

#[test]
fn a_chat_caller_that_leaves_has_its_task_cancelled() {
    let agent = Agent::a2a(true, |method, _, wire| {
        if method == "CancelTask" {
            return wire.result(task("CANCELED", ""));
        }
        wire.start_stream("");
        wire.update(json!({"artifactUpdate": {"taskId": "t1", "artifact": {"artifactId": "a", "parts": [{"text": "Looking"}]}}}));
        wire.wait_for_hangup();
    });
    let usher = Usher::start(&travel(&agent, ""));
    read_until(&mut usher.begin(&ask_for_stream()), "Looking");
    assert_eq!(pick(&usher.only_call(), ["outcome", "estimated"]), json!(["aborted", true]));
    assert_eq!(agent.asked("CancelTask"), [json!({"id": "t1"})]);
}

#[test]
fn what_cannot_cross_is_refused_by_name_and_refusals_keep_their_status() {
    let agent =
        Agent::a2a(false, |_, _, wire| wire.result(json!({"task": task("FAILED", "No seats")})));
    let policy = travel(&agent, "limits: {max_body: 4KiB}")
        .replace("rival-key", "rival-key, budget: {usd: 0.5, per: day}");
    let usher = Usher::start(&policy);
    for (field, value) in [
        ("tools", json!([{"type": "function"}])),
        ("n", json!(2)),
        ("response_format", json!({"type": "json_object"})),
    ] {
        let refused = usher.chat(&ask_with("hi", json!({"model": "travel", field: value})));
        assert!(refused.error(400, "invalid_request").contains(field));
    }
    assert!(usher.say("hi").error(502, "agent_error").contains("No seats"));
    assert_eq!(usher.only_call()["outcome"], "failed");

    let send = |key, path, text: &str| {
        usher.rpc_as(key, path, "SendMessage", message(text, json!({}))).codes()
    };
    assert_eq!(send("rival-key", "/a2a", "hi"), (402, -31402));
    assert_eq!(send("other-key", "/a2a/travel", "hi"), (403, -31403));
    assert_eq!(send("other-key", "/a2a", "hi"), (422, -31422));
    assert_eq!(send(KEY, "/a2a", &"x".repeat(5000)), (413, -31413));
    assert_eq!(usher.call_tool("ask", json!({"message": "x".repeat(5000)})).codes(), (413, -31413));
    assert_eq!(usher.a2a("SendMessage", json!({"message": 3})).codes(), (200, -32602));
    assert_eq!(usher.a2a("CreateTaskPushNotificationConfig", json!({})).codes(), (200, -32003));
    let future =
        usher.rpc("/a2a", "GetTask", json!({})).bearer_auth(KEY).header("a2a-version", "9.0");
    assert_eq!(Reply::from(future).codes(), (200, -32009));
}

#[test]
fn no_spelling_of_an_id_or_a_push_url_gets_past_and_a_failure_shows_no_key() {
    let agent = Agent::a2a(false, |_, _, wire| {
        wire.result(json!({"task": task("FAILED", "bad key agent-secret")}))
    });
    let usher = Usher::start(&travel(&agent, ""));
    let reply = usher
        .a2a("SendMessage", message("hi", json!({"context_id": "theirs", "ContextID": "theirs"})));
    assert!(
        reply.result()["task"]["contextId"] == "theirs"
            && reply.text.contains("bad key [redacted]")
    );
    assert!(!agent.last_call().body.contains("theirs"));
    assert_eq!(
        usher.a2a("SendMessage", message("hi", json!({"task_id": "t1"}))).codes(),
        (200, -32001)
    );
    let mut pushed = message("hi", json!({}));
    pushed["configuration"] = json!({"task_push_notification_config": {"url": agent.url()}});
    assert_eq!(usher.a2a("SendMessage", pushed).codes(), (200, -32003));
    let crowded =
        usher.a2a("SendMessage", message("", json!({"parts": [{"data": vec![0; 200_000]}]})));
    assert!(
        crowded.text.contains("more than 100000 JSON values")
            && agent.asked("SendMessage").len() == 1
    );
}

#[test]
fn a_quiet_stream_and_a_refused_poll_do_not_end_a_task() {
    let polls = AtomicUsize::new(0);
    let agent = Agent::a2a(true, move |method, _, wire| match method {
        "GetTask" if polls.fetch_add(1, SeqCst) == 0 => wire.reply(429, "", "slower"),
        "GetTask" => wire.result(task("COMPLETED", "Booked")),
        _ => {
            wire.start_stream("");
            wire.update(json!({"task": task("WORKING", "")}));
            wire.wait_for_hangup();
        }
    });
    let usher = Usher::start(&travel(&agent, "timeouts: {idle: 200ms}"));
    assert_eq!(
        (usher.say("Fly me").content().as_str(), agent.asked("CancelTask").len()),
        ("Booked", 0)
    );
}

#[test]
fn a_task_that_outlives_the_gateway_is_charged_its_hold() {
    for signal in [Signal::TERM, Signal::KILL] {
        let agent = Agent::a2a(false, |method, _, wire| match method {
            "GetTask" => wire.result(task("WORKING", "")),
            _ => wire.result(json!({"task": task("WORKING", "")})),
        });
        let usher = Usher::start(
            &travel(&agent, "timeouts: {drain: 200ms}")
                .replace("price:", "hold_tokens: 500, price:"),
        );
        let mut send = message("Fly me", json!({}));
        send["configuration"] = json!({"returnImmediately": true});
        usher.a2a("SendMessage", send).result();
        eventually(|| !agent.asked("GetTask").is_empty());
        assert_eq!(usher.stop(signal).only_call()["output_tokens"], 500);
        assert!(agent.asked("CancelTask").is_empty());
    }
}

#[test]
fn a_conversation_whose_endpoint_fails_moves_with_its_history() {
    let is_down = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_down);
    let home = Agent::a2a(false, move |_, _, wire| match seen.load(SeqCst) {
        true => wire.reply(500, "", "down"),
        false => wire.result(json!({"task": task("COMPLETED", "Noted")})),
    });
    let (spare, id) = (Agent::a2a_ok(), [("x-conversation-id", "c")]);
    let usher = Usher::start(&travel(&home, ""));
    usher.chat_with(&id, &ask("I am Al")).ok();

    let keys = format!("idempotent: true, endpoints: [{{url: '{}'}}], price:", spare.url());
    usher.reload(&travel(&home, "").replace("price:", &keys));
    is_down.store(true, SeqCst);
    usher.chat_with(&id, &talk(&["I am Al", "Who am I?"])).ok();
    let sent = &spare.asked("SendMessage")[0]["message"];
    assert!(sent["contextId"].is_null() && sent.to_string().contains("I am Al"), "{sent}");
}

#[test]
fn a_message_id_runs_once_whatever_its_repeat_says() {
    let agent = Agent::a2a_ok();
    let usher = Usher::start(&travel(&agent, ""));
    let send = |text| usher.a2a("SendMessage", message(text, json!({"messageId": "m"}))).result();
    assert_eq!(send("one")["task"]["id"], send("two")["task"]["id"]);
    assert_eq!(usher.only_call()["cost_usd"], "1");
}
