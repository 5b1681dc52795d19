//! Requests that run in the background.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::process::Signal;

use crate::support::*;

fn stored(usher: &Usher, table: &str) -> i64 {
    usher
        .database()
        .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
        .unwrap()
}

#[test]
fn a_task_is_acknowledged_at_once_and_gives_its_result_to_its_owner_alone() {
    let (agent, gate) = Agent::gated(10, 5);
    let usher = Usher::start(&cast(&agent, &["echo"], ""));
    let request = ask_with("hello", json!({"model": "echo", "vendor_switch": true}));
    let reply = usher.chat_with(&[("Prefer", "wait=5, Respond-Async")], &request);
    let id = reply.accepted();
    assert_eq!(reply.header("location"), format!("http://{}/v1/tasks/{id}", usher.address));
    assert_eq!(
        [reply.header("preference-applied"), &reply.route()],
        ["respond-async", "echo by explicit"]
    );
    agent.wait_for_calls(1);
    assert_eq!(usher.task(&id)["state"], "working");
    assert_eq!(agent.last_call().json(), request);

    gate.open();
    let task = usher.task_once(&id, "completed");
    assert_eq!(pick(&task, ["text", "cost_usd", "input_tokens"]), json!(["ok", "1", 10]));
    assert_eq!(task["result"], completion("ok", usage(10, 5)));
    assert_eq!(pick(&usher.only_call(), ["outcome", "root"]), json!(["ok", id]));
    assert_eq!(usher.total()["requests"], 1);

    let as_other = |path: &str| -> Reply {
        Usher::client()
            .get(format!("http://{}/v1/tasks{path}", usher.address))
            .bearer_auth("other-key")
            .into()
    };
    as_other(&format!("/{id}")).error(404, "not_found");
    assert_eq!(as_other("").json()["tasks"], json!([]));
    let cancel = usher.post(&format!("/v1/tasks/{id}/cancel")).bearer_auth("other-key");
    Reply::from(cancel).error(404, "not_found");
    usher.act(&id, "cancel", "").error(409, "task_conflict");
    usher.act(&id, "input", "more").error(409, "task_conflict");
}

#[test]
fn what_could_never_run_is_refused_and_a_repeat_gets_the_same_task() {
    let agent = Agent::ok();
    let usher = Usher::start(&cast(&agent, &["echo"], ""));
    usher.chat_with(&[BACKGROUND], &ask("nothing fits")).error(422, "no_route");
    usher.chat_with(&[BACKGROUND], &to("echo/none", "hi")).error(404, "not_found");
    assert_eq!(stored(&usher, "tasks"), 0);

    let keyed =
        || usher.chat_with(&[BACKGROUND, ("idempotency-key", "k")], &to("echo", "hi")).accepted();
    let ids: Vec<_> = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(keyed)).map(|one| one.join().unwrap()).into()
    });
    assert!(ids.iter().all(|id| *id == ids[0]));
    usher.task_once(&ids[0], "completed");
    assert_eq!(agent.calls().len(), 1);
}

#[test]
fn tasks_are_listed_in_pages_and_streamed() {
    let (agent, gate) = Agent::gated(10, 5);
    let usher = Usher::start(&simple(&agent, "", ""));
    let mut ids = [(); 3].map(|()| usher.submit(&ask_for_stream()));
    agent.wait_for_calls(3);
    let url = format!("http://{}/v1/tasks/{}/events", usher.address, ids[0]);
    let mut events = Usher::client().get(url).bearer_auth(KEY).send().unwrap();
    assert!(read_until(&mut events, "\n\n").contains(r#""state":"working""#));
    gate.open();
    let rest = std::io::read_to_string(events).unwrap();
    assert!(rest.starts_with("event: output\ndata: {\"text\":\"ok\"}\n\nevent: task"), "{rest}");
    assert!(rest.trim_end().lines().last().unwrap().contains(r#""state":"completed""#), "{rest}");
    let result = ids.each_ref().map(|id| usher.task_once(id, "completed"))[0]["result"].clone();
    assert_eq!(result["choices"][0]["message"], json!({"role": "assistant", "content": "ok"}));

    ids.reverse();
    let first = usher.get("/v1/tasks?limit=2&state=completed").ok().json();
    let last = usher.get(&format!("/v1/tasks?before={}", first["next"].as_str().unwrap())).json();
    assert_eq!(
        [each(&first["tasks"], "id"), each(&last["tasks"], "id")],
        [json!(ids[..2]), json!(ids[2..])]
    );
    assert_eq!(usher.get("/v1/tasks?state=failed").json()["tasks"], json!([]));
    usher.get("/v1/tasks?status=failed").error(400, "invalid_request");
}

#[test]
fn a_task_waits_for_an_agent_that_is_down_without_using_its_retries() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_up);
    let agent =
        Agent::playing(move |_, _| if seen.load(SeqCst) { Ok("ok".into()) } else { Err(503) });
    let settings = "tasks: {retries: 0}\nhealth: {probe_every: 100ms}";
    let usher = Usher::start(&cast(&agent, &["echo"], settings));
    let id = usher.submit(&to("echo", "hi"));
    eventually(|| agent.heard("echo").len() > 3);
    is_up.store(true, SeqCst);
    let task = usher.task_once(&id, "completed");
    assert_eq!([&task["calls"][0]["failures"], &task["cost_usd"]], [&json!(0), &json!("1")]);
    assert_eq!(pick(&usher.total(), ["requests", "cost_usd"]), json!([1, "1"]));
}

#[test]
fn a_task_waits_only_until_its_deadline_and_survives_a_restart_meanwhile() {
    let (agent, (_socket, closed)) = (Agent::wrapping(), closed_url());
    let (up, down) =
        (cast(&agent, &["echo"], ""), cast(&agent, &["echo"], "").replace(&agent.url(), &closed));
    let usher = Usher::start(&down);
    let patient = usher.submit(&to("echo", "patient"));
    let hasty = usher
        .chat_with(&[BACKGROUND, ("x-usher-timeout-ms", "1500")], &to("echo", "hasty"))
        .accepted();
    let error = usher.task_once(&hasty, "failed")["error"].clone();
    assert_eq!(pick(&error, ["code", "may_have_run"]), json!(["agent_timeout", false]));

    let project = usher.stop(Signal::TERM);
    project.write_policy(&up);
    let usher = Usher::serve(project);
    assert_eq!(usher.task_once(&patient, "completed")["text"], "echo(patient)");
    assert_eq!(agent.heard("echo"), ["patient"]);
}

#[test]
fn tasks_take_turns_at_a_full_agent_and_under_their_callers_limit() {
    for (caller, keys) in [("", "max_concurrent: 2"), ("rate: {concurrent: 3}", "")] {
        let [running, most] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let (seen, gate) = (Arc::clone(&most), Gate::default());
        let waiting = gate.clone();
        let agent = Agent::playing(move |_, _| {
            seen.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            waiting.wait();
            running.fetch_sub(1, SeqCst);
            Ok("ok".into())
        });
        let usher = Usher::start(&simple(&agent, caller, keys));
        let ids = [(); 12].map(|()| usher.submit(&ask("hi")));
        let limit = if caller.is_empty() { 2 } else { 3 };
        agent.wait_for_calls(limit);
        gate.open();
        ids.iter().for_each(|id| drop(usher.task_once(id, "completed")));
        assert_eq!((most.load(SeqCst), agent.calls().len()), (limit, 12));
    }
}

#[test]
fn one_that_keeps_failing_is_a_dead_letter_that_an_operator_retries() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_mended);
    let agent = Agent::playing(move |model, _| match model {
        _ if seen.load(SeqCst) => Ok("ok".into()),
        "picky" => Err(400),
        _ => Err(500),
    });
    let names = ["safe idempotent: true", "risky", "picky idempotent: true"];
    let usher = Usher::start(&cast(&agent, &names, "health: {failures: 9}"));
    let ids = ["safe", "risky", "picky"].map(|name| usher.submit(&to(name, "secret words")));
    let errors = ids
        .each_ref()
        .map(|id| pick(&usher.task_once(id, "failed")["error"], ["code", "may_have_run"]));
    assert_eq!(
        json!(errors),
        json!([["agent_error", true], ["agent_error", true], ["agent_refused", false]])
    );
    assert_eq!(["safe", "risky", "picky"].map(|name| agent.heard(name).len()), [3, 1, 1]);
    let listed = usher.read("tasks?state=failed&agent=risky");
    assert_eq!(
        (each(&listed["tasks"], "id"), &listed["counts"]),
        (json!([ids[1]]), &json!({"failed": 3}))
    );
    assert!(
        usher.admin_get("/metrics", ADMIN_KEY).text.contains("usher_tasks{state=\"failed\"} 3")
    );

    is_mended.store(true, SeqCst);
    let retry = format!("POST tasks/{}/retry", ids[1]);
    usher.api_as(VIEWER_KEY, &retry, json!({})).error(403, "forbidden");
    usher.api(&retry, json!({})).ok();
    assert_eq!(usher.task_once(&ids[1], "completed")["text"], "ok");
    usher.api(&retry, json!({})).error(409, "task_conflict");
    assert!(each(&usher.read("audit")["entries"], "action").to_string().contains("task.retry"));
    let viewed = usher.admin_get(&format!("/api/tasks/{}", ids[1]), VIEWER_KEY).ok().json();
    assert_eq!(pick(&viewed, ["state", "text", "result"]), json!(["completed", null, null]));
    assert!(!usher.log_text().contains("secret words"));
}

#[test]
fn a_task_meets_the_permissions_and_budgets_of_the_time_that_it_runs() {
    let (agent, (_socket, closed)) = (Agent::wrapping(), closed_url());
    let policy = cast(&agent, &["barred", "paid"], "");
    let usher = Usher::start(&policy.replace(&agent.url(), &closed));
    let barred = usher.submit(&to("barred", "hi"));
    let paid = [(); 10].map(|()| usher.submit(&to("paid", "hi")));
    usher.reload(
        &policy.replace(KEY, &format!("{KEY}, agents: [paid], budget: {{usd: 3, per: day}}")),
    );
    assert_eq!(usher.task_once(&barred, "failed")["error"]["code"], "forbidden");
    eventually(|| usher.read("tasks")["counts"] == json!({"completed": 3, "failed": 8}));
    assert!(paid.iter().all(|id| {
        [json!(null), json!("budget_exceeded")].contains(&usher.task(id)["error"]["code"])
    }));
    assert_eq!((agent.heard("paid").len(), agent.heard("barred").len()), (3, 0));
}

#[test]
fn the_queue_is_bounded_and_a_cancelled_task_frees_its_place() {
    let (agent, _gate) = Agent::gated(10, 5);
    let limits = "tasks: {max_open: 3, max_open_per_caller: 2, max_open_bytes: 10KB}";
    let usher = Usher::start(&cast(&agent, &["echo max_concurrent: 1"], limits));
    let send = |key, text: &str| -> Reply {
        let request = usher.post("/v1/chat/completions").header(BACKGROUND.0, BACKGROUND.1);
        request.bearer_auth(key).json(&to("echo", text)).into()
    };
    send(KEY, &"x".repeat(20_000)).error(503, "unavailable");
    let running = send(KEY, "hi").accepted();
    agent.wait_for_calls(1);
    let queued = send(KEY, "hi").accepted();
    send(KEY, "hi").error(429, "rate_limited");
    send("other-key", "hi").accepted();
    assert!(send("other-key", "hi").error(503, "unavailable").contains("full"));

    for id in [&queued, &running] {
        assert_eq!(usher.act(id, "cancel", "").ok().json()["state"], "canceled");
    }
    assert_eq!(usher.calls()[0]["outcome"], "aborted");
    send(KEY, "hi").accepted();
}

#[test]
fn a_call_that_may_have_run_is_repeated_only_if_idempotent_or_if_a_person_says_so() {
    for signal in [Signal::KILL, Signal::TERM] {
        let (agent, gate) = Agent::gated(10, 5);
        let policy = cast(&agent, &["safe idempotent: true", "risky"], "timeouts: {drain: 100ms}");
        let usher = Usher::start(&policy);
        let [safe, retried, stopped, supplied] =
            [("safe", "a"), ("risky", "b"), ("risky", "c"), ("risky", "d")]
                .map(|(name, text)| usher.submit(&to(name, text)));
        agent.wait_for_calls(4);
        let usher = Usher::serve(usher.stop(signal));
        gate.open();

        assert_eq!(usher.task_once(&safe, "completed")["cost_usd"], "2");
        for id in [&retried, &stopped, &supplied] {
            let task = usher.task_once(id, "needs_decision");
            assert_eq!([&task["question"]["kind"], &task["cost_usd"]], ["decision", "1"]);
        }
        assert_eq!(agent.heard("risky").len(), 3);
        usher.act(&retried, "input", "perhaps").error(400, "invalid_request");
        usher.act(&retried, "input", "Retry").ok();
        usher.act(&stopped, "input", "stop").ok();
        usher
            .api(&format!("POST tasks/{supplied}/input"), json!({"text": "use: it was sent"}))
            .ok();
        assert_eq!(usher.task_once(&retried, "completed")["text"], "ok");
        assert_eq!(usher.task_once(&stopped, "failed")["error"]["may_have_run"], true);
        assert_eq!(usher.task_once(&supplied, "completed")["text"], "it was sent");
        assert_eq!(agent.heard("risky")[3..], ["b"]);
        assert_eq!(pick(&usher.total(), ["requests", "cost_usd"]), json!([4, "6"]));
    }
}

#[test]
fn an_agents_question_waits_for_its_answer_across_a_restart() {
    let agent = Agent::a2a(false, |method, params, wire| {
        match (method, params["message"]["taskId"].as_str()) {
            ("CancelTask", _) => wire.result(task("CANCELED", "")),
            (_, Some("t1")) => wire.result(json!({"task": task("COMPLETED", "Booked")})),
            _ => wire.result(json!({"task": task("INPUT_REQUIRED", "Which day?")})),
        }
    });
    let travel = format!("  travel: {{a2a: {{url: '{}'}}}}", agent.url());
    let usher = Usher::start(&cast(&agent, &[], &travel));
    let conversation = ("x-usher-conversation-id", "c");
    let by_chat = usher.chat_with(&[BACKGROUND, conversation], &to("travel", "Fly me")).accepted();
    let [by_input, dropped] = [(); 2].map(|()| usher.submit(&to("travel", "Fly me")));
    for id in [&by_chat, &by_input, &dropped] {
        assert_eq!(usher.task_once(id, "input_required")["question"]["text"], "Which day?");
    }

    let usher = Usher::serve(usher.stop(Signal::KILL));
    usher.act(&by_input, "input", "Tuesday").ok();
    assert_eq!(
        usher.task_once(&by_input, "completed")["result"]["choices"][0]["message"]["content"],
        "Booked"
    );
    assert_eq!(agent.asked("SendMessage")[3]["message"]["parts"], json!([{"text": "Tuesday"}]));
    assert_eq!(usher.chat_with(&[conversation], &talk(&["Fly me", "Monday"])).content(), "Booked");
    usher.task_once(&by_chat, "completed");
    usher.act(&dropped, "cancel", "").ok();
    assert_eq!(agent.asked("CancelTask").len(), 1);

    usher.reload(&cast(&agent, &[], &format!("{travel}\ntasks: {{answer_deadline: 100ms}}")));
    let ignored = usher.submit(&to("travel", "Fly me"));
    eventually(|| {
        usher.task(&ignored)["error"]["code"] == "no_answer"
            && usher.task(&ignored)["state"] == "failed"
    });
}

#[test]
fn a_tool_call_and_an_a2a_message_run_in_the_background() {
    let (agent, server, (_socket, closed)) = (Agent::ok(), Agent::mcp(&["find"]), closed_url());
    let policy = cast(
        &agent,
        &["echo"],
        &format!("  docs: {{mcp: {{url: '{}', check_arguments: true}}}}", server.url()),
    );
    let usher = Usher::start(&policy.replace(&agent.url(), &closed));
    let call = |arguments| -> Reply {
        let request =
            usher.rpc("/mcp", "tools/call", json!({"name": "docs__find", "arguments": arguments}));
        request.bearer_auth(KEY).header(BACKGROUND.0, BACKGROUND.1).into()
    };
    assert_eq!(call(json!({})).result()["isError"], true);
    assert_eq!(
        usher.task_once(&call(json!({"text": "a"})).accepted(), "completed")["result"],
        said("find")
    );

    let mut send = message("hi", json!({"metadata": {"usher.target": "echo"}}));
    send["configuration"] = json!({"returnImmediately": true});
    let [id, unwanted] = ["one", "two"].map(|name| {
        send["message"]["messageId"] = name.into();
        let task = usher.a2a("SendMessage", send.clone()).result()["task"].clone();
        assert_eq!(task["status"]["state"], "TASK_STATE_SUBMITTED");
        json!({"id": task["id"]})
    });
    assert_eq!(
        usher.a2a("CancelTask", unwanted).result()["status"]["state"],
        "TASK_STATE_CANCELED"
    );
    let project = usher.stop(Signal::KILL);
    project.write_policy(&policy);
    let usher = Usher::serve(project);
    let completed = json!({"status": "TASK_STATE_COMPLETED"});
    eventually(|| usher.a2a("ListTasks", completed.clone()).result()["totalSize"] == 1);
    let task = usher.a2a("GetTask", id).result();
    assert_eq!(task["artifacts"], json!([{"artifactId": "answer", "parts": [{"text": "ok"}]}]));
    assert_eq!(
        [&task["history"][0]["messageId"], &task["metadata"]["usher.cost_usd"]],
        ["one", "1"]
    );
    assert_eq!(agent.heard("echo").len(), 1);
}

#[test]
fn only_the_headers_that_an_agent_gets_are_stored_and_a_finished_task_expires() {
    let agent = Agent::ok();
    let policy = cast(&agent, &["echo"], "tasks: {retention: 2s}")
        .replace("model:", "forward_headers: [x-shop], model:");
    let usher = Usher::start(&policy);
    let headers = [BACKGROUND, ("x-shop", "north"), ("x-private", "do-not-keep")];
    let id = usher.chat_with(&headers, &to("echo", "some private words")).accepted();
    agent.wait_for_calls(1);
    assert_eq!(agent.last_call().headers["x-shop"], "north");
    assert!(!usher.stores("do-not-keep") && !usher.stores(KEY));

    eventually(|| usher.get(&format!("/v1/tasks/{id}")).status == 404);
    // A task reads as gone once it expires, and its rows go at the next tidying.
    eventually(|| {
        ["tasks", "payloads", "payload_uses"].map(|table| stored(&usher, table)) == [0; 3]
    });
    eventually(|| !usher.stores("some private words"));
}

#[test]
fn expired_text_that_a_reader_kept_in_the_log_goes_once_the_reader_has_left() {
    let agent = Agent::ok();
    let usher = Usher::start(&(simple(&agent, "", "") + "tasks: {retention: 1s}"));
    let reader = usher.database();
    reader.execute_batch("BEGIN; SELECT count(*) FROM tasks").unwrap();
    usher.submit(&ask("some private words"));
    eventually(|| stored(&usher, "payloads") == 0);
    assert!(usher.stores("some private words"));
    drop(reader);
    eventually(|| !usher.stores("some private words"));
}

#[test]
fn an_answer_with_half_an_emoji_is_kept() {
    let agent = Agent::new(|_, wire| {
        wire.reply(200, "", completion("cut *", usage(1, 1)).to_string().replace('*', r"\ud83d"));
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    let task = usher.task_once(&usher.submit(&ask("hello")), "completed");
    assert_eq!(task["result"]["choices"][0]["message"]["content"], "cut \u{fffd}", "{task}");
}
