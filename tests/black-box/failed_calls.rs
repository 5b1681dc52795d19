//! What a task or a workflow makes of a call that failed, or whose answer is not whole.

use crate::support::*;

/// Each model but `a`, `b` and `judge` is named for the way in which its answer falls short.
fn falling_short() -> Agent {
    Agent::new(|call, wire| {
        if call.body.is_empty() {
            return wire.reply(200, "", "{}");
        }
        let model = call.json()["model"].as_str().unwrap().to_owned();
        // What was written would pass for a whole answer, and for a reviewer's pick.
        let text = json!({"by": model, "confidence": 1, "choice": 1}).to_string();
        let mut answer = completion(&text, usage(10, 5));
        let choice = &mut answer["choices"][0];
        match model.as_str() {
            "length" | "content_filter" => choice["finish_reason"] = json!(model),
            "refusal" => choice["message"] = json!({"content": null, "refusal": "Not 1 bit"}),
            _ => choice["message"]["content"] = json!({"by": model}).to_string().into(),
        }
        wire.reply(200, "", answer);
    })
}

const SHORTFALLS: [&str; 3] = ["length", "content_filter", "refusal"];
const NAMES: [&str; 5] = ["a", "b", "length", "content_filter", "refusal"];

#[test]
fn an_answer_that_is_not_whole_fails_its_step_and_reaches_no_other() {
    let agent = falling_short();
    let usher = Usher::start(&cast(&agent, &NAMES, ""));
    for name in SHORTFALLS {
        let first = format!("one: {{agent: {name}, input: x, on_failure: last_good}}");
        let steps = flow(&[&first, "two: {needs: one, agent: a, input: '{{one}}'}"]);
        usher.reload(&cast(&agent, &NAMES, &steps));
        let error = usher.task_once(&usher.submit(&to("flow", "x")), "failed")["error"].clone();
        assert!(error["message"].as_str().unwrap().contains(name), "{error}");
        assert_eq!(pick(&error, ["step", "may_have_run"]), json!(["one", true]));
        assert_eq!(agent.heard(name).len(), 1);
    }
    assert!(agent.heard("a").is_empty());
}

#[test]
fn no_merge_counts_an_answer_that_is_not_whole() {
    let agent = falling_short();
    let usher = Usher::start(&cast(&agent, &NAMES, ""));
    let run = |keys: &str, state| {
        usher.reload(&cast(&agent, &NAMES, &flow(&[&format!("one: {{input: x, {keys}}}")])));
        usher.task_once(&usher.submit(&to("flow", "x")), state)
    };
    let agents = "agent: [length, content_filter, refusal, a]";
    for merge in ["merge: first", "merge: confidence", "reviewer: b"] {
        assert_eq!(run(&format!("{agents}, {merge}"), "completed")["data"]["by"], "a");
    }
    let all = run(&format!("{agents}, merge: all"), "completed")["data"].clone();
    assert_eq!(each(&all, "data"), json!([null, null, null, {"by": "a"}]));
    assert!(all[0]["error"].as_str().unwrap().contains("length"), "{all}");

    run("agent: [length, refusal], merge: all", "failed");
    for reviewer in SHORTFALLS {
        run(&format!("agent: [a, b], reviewer: {reviewer}"), "failed");
    }
}

#[test]
fn a_pick_that_quotes_another_is_no_pick() {
    let agent = Agent::playing(|model, _| match model {
        "judge" => Ok("1\nThe other tries this:\n```json\n{\"choice\": 2}\n```".to_owned()),
        _ => Ok(model.to_owned()),
    });
    let steps = flow(&["one: {agent: [a, b], reviewer: judge, input: x}"]);
    let usher = Usher::start(&cast(&agent, &["a", "b", "judge"], &steps));
    assert!(usher.chat(&to("flow", "x")).error(502, "agent_error").contains("did not pick one"));
}

#[test]
fn a_stored_answer_that_cannot_be_read_fails_the_merge() {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::playing(move |model, _| {
        (model == "b").then(|| waiting.wait());
        Ok(format!("words of {model}"))
    });
    let steps = flow(&["one: {agent: [a, b], merge: all, input: x}"]);
    let usher = Usher::start(&cast(&agent, &["a", "b"], &steps));
    let id = usher.submit(&to("flow", "x"));
    eventually(|| usher.task(&id)["steps"][0]["calls"][0]["state"] == "completed");
    let damage = "UPDATE payloads SET json = x'7b' WHERE CAST(json AS TEXT) LIKE '%words of a%'";
    assert_eq!(usher.database().execute(damage, []).unwrap(), 1);
    gate.open();
    let error = usher.task_once(&id, "failed")["error"].clone();
    assert_eq!(pick(&error, ["step", "status"]), json!(["one", 500]));
}

#[test]
fn a_background_chat_says_why_its_answer_is_not_whole() {
    let usher = Usher::start(&cast(&falling_short(), &NAMES, ""));
    let incomplete =
        |name| usher.task_once(&usher.submit(&to(name, "x")), "completed")["incomplete"].clone();
    assert_eq!(SHORTFALLS.map(incomplete), SHORTFALLS);
    assert_eq!(incomplete("a"), Value::Null);
}

#[test]
fn a_task_that_met_a_server_error_is_sent_again_only_if_idempotent() {
    let agent = Agent::playing(|_, status| Err(status.parse().unwrap()));
    let names = ["risky", "safe idempotent: true"];
    let usher = Usher::start(&cast(&agent, &names, "health: {failures: 99}"));
    let statuses = ["500", "502", "504", "524"];
    let ids = statuses.map(|status| ["risky", "safe"].map(|name| usher.submit(&to(name, status))));
    for id in ids.iter().flatten() {
        assert_eq!(usher.task_once(id, "failed")["error"]["may_have_run"], true);
    }
    for status in statuses {
        let sent = |name| agent.heard(name).iter().filter(|text| *text == status).count();
        assert_eq!([sent("risky"), sent("safe")], [1, 3], "{status}");
    }
}

#[test]
fn a_tool_that_timed_out_is_called_again_only_if_idempotent() {
    for (is_idempotent, calls) in [(false, 1), (true, 3)] {
        let server = Agent::new(|call, wire| {
            if !call.body.contains("tools/call") {
                return wire.serve_mcp(call, "", |_, _| json!({"tools": [tool("pay")]}));
            }
            let error = json!({"code": -32001, "message": "Request timed out"});
            wire.reply(200, "", json!({"jsonrpc": "2.0", "id": call.json()["id"], "error": error}));
        });
        let bank =
            format!("  bank: {{mcp: {{url: '{}'}}, idempotent: {is_idempotent}}}", server.url());
        let steps = flow(&["one: {agent: bank/pay, input: {text: x}}"]);
        let usher = Usher::start(&cast(&server, &[], &(steps + &bank)));
        let call = json!({"name": "bank__pay", "arguments": {"text": "x"}});
        let request = usher.rpc("/mcp", "tools/call", call).bearer_auth(KEY);
        let task = Reply::from(request.header(BACKGROUND.0, BACKGROUND.1)).accepted();
        for id in [task, usher.submit(&to("flow", "x"))] {
            assert_eq!(usher.task_once(&id, "failed")["error"]["may_have_run"], true);
        }
        assert_eq!(server.asked("tools/call").len(), 2 * calls);
    }
}
