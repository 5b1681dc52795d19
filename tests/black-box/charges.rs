//! What was used is charged, whether or not the caller stays to hear it.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

/// Lets the gateway notice that a caller has left. A test that goes on sooner only proves less.
fn leave(socket: TcpStream) {
    drop(socket);
    sleep(Duration::from_millis(300));
}

fn finish() -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
}

fn tokens(call: &Value) -> Value {
    pick(call, ["input_tokens", "output_tokens", "estimated"])
}

/// The ledger's last attempt, once it has `count`.
fn call_number(usher: &Usher, count: usize) -> Value {
    eventually(|| usher.calls().len() == count);
    usher.calls().remove(count - 1)
}

/// Shows ten words and bills `output` tokens. Asked to stall, it never ends its answer.
fn reasoner(output: u64) -> Agent {
    Agent::new(move |call, wire| {
        let stalls = call.body.contains("stall");
        if call.json()["stream"] != true {
            return if stalls {
                wire.wait_for_hangup()
            } else {
                wire.answer(call, usage(9, output))
            };
        }
        wire.start_stream("");
        (0..9).for_each(|_| wire.event(chunk(" word")));
        wire.event(chunk(" last"));
        if stalls {
            return wire.wait_for_hangup();
        }
        wire.event(finish());
        wire.event(json!({"choices": [], "usage": usage(9, output)}));
        wire.finish_stream();
    })
}

#[test]
fn a_caller_that_leaves_just_before_the_usage_pays_all_of_it() {
    let gate = Gate::default();
    let has_left = gate.clone();
    let agent = Agent::new(move |_, wire| {
        wire.start_stream("");
        wire.event(chunk("42"));
        wire.event(finish());
        has_left.wait();
        wire.event(json!({"choices": [], "usage": usage(9, 4001)}));
        wire.finish_stream();
    });
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 12100, per: lifetime}", ""));
    for count in 1..=3 {
        gate.close();
        let mut socket = usher.begin(&ask_for_stream());
        read_until(&mut socket, "\"stop\"");
        leave(socket);
        gate.open();
        assert_eq!(tokens(&call_number(&usher, count)), json!([9, 4001, false]));
    }
    usher.chat(&ask_for_stream()).error(402, "budget_exceeded");
}

#[test]
fn an_answer_that_is_not_streamed_is_awaited_after_its_caller_has_left() {
    let (agent, gate) = Agent::gated(9, 4000);
    let usher = Usher::start(&simple(&agent, "", PRICE));
    let socket = usher.begin(&ask("hello"));
    agent.wait_for_calls(1);
    leave(socket);
    gate.open();
    let call = usher.only_call();
    assert_eq!(tokens(&call), json!([9, 4000, false]));
    assert_eq!(pick(&call, ["outcome", "cost_usd"]), json!(["aborted", "4.009"]));
}

#[test]
fn an_answer_is_awaited_after_its_callers_deadline_has_been_reported() {
    let (agent, gate) = Agent::gated(9, 4000);
    let usher = Usher::start(&simple(&agent, "", PRICE));
    let late = usher.chat_with(&[("x-usher-timeout-ms", "2000")], &ask("hello"));
    assert_eq!(late.header("x-should-retry"), "false");
    late.error(504, "agent_timeout");
    usher.chat(&to("echo/none", "the connection is free")).error(404, "not_found");
    gate.open();
    assert_eq!(tokens(&usher.only_call()), json!([9, 4000, false]));
}

#[test]
fn usage_that_is_early_zero_or_undivided_is_never_taken_for_the_whole() {
    let agent = Agent::new(|call, wire| {
        wire.start_stream("");
        call.json()["events"].as_array().unwrap().iter().for_each(|event| wire.event(event));
        wire.finish_stream();
    });
    let usher = Usher::start(&simple(&agent, "", PRICE));
    let counted = |counts: Value| json!({"choices": [], "usage": counts});
    let words = chunk(&" word".repeat(600));
    let streams = [
        json!([words, finish(), counted(usage(10, 700)), counted(usage(0, 0))]),
        json!([counted(usage(10, 1)), words, finish()]),
        json!([counted(usage(0, 0)), words, finish()]),
        json!([words, finish(), counted(json!({"total_tokens": 50_000}))]),
    ];
    for events in streams {
        usher.chat(&ask_with("hi", json!({"stream": true, "events": events}))).ok();
    }
    let calls = usher.calls();
    assert_eq!(tokens(&calls[0]), json!([10, 700, false]));
    for call in &calls[1..] {
        assert_eq!(pick(call, ["output_tokens", "estimated"]), json!([600, true]));
    }
    assert_eq!(calls[3]["input_tokens"], 49_400);
}

#[test]
fn a_stream_left_midway_pays_for_the_agents_usual_hidden_output_within_its_cap() {
    let agent = reasoner(4010);
    let usher = Usher::start(&simple(&agent, "", ""));
    usher.chat(&ask_for_stream()).ok();
    for (count, cap, range) in [(2, json!(null), 3990..4020), (3, json!(500), 500..501)] {
        let request = ask_with("stall", json!({"stream": true, "max_tokens": cap}));
        read_until(&mut usher.begin(&request), " last");
        let call = call_number(&usher, count);
        assert!(range.contains(&call["output_tokens"].as_u64().unwrap()), "{call}");
        assert_eq!(call["estimated"], true);
    }
}

#[test]
fn a_timeout_or_a_crash_is_charged_as_the_agents_recent_calls_also_after_a_restart() {
    let agent = reasoner(90);
    let policy = simple(&agent, "budget: {tokens: 10000000, per: lifetime}", "");
    let usher = Usher::start(&policy);
    usher.say("hello").ok();
    let _waiting = usher.begin(&ask_with("stall", json!({"max_tokens": 4096})));
    agent.wait_for_calls(2);
    let project = usher.stop(Signal::KILL);
    project.write_policy(&(policy + "timeouts: {first_byte: 1s}"));
    let usher = Usher::serve(project);
    usher.say("stall").error(504, "agent_timeout");

    let charged = |count| pick(&usher.calls()[count], ["outcome", "output_tokens", "estimated"]);
    assert_eq!(charged(1), json!(["interrupted", 90, true]));
    assert_eq!(charged(2), json!(["timed_out", 90, true]));
}

#[test]
fn output_with_no_usage_is_counted_in_every_shape() {
    let words = " word".repeat(40);
    for delta in [
        json!({"function_call": {"arguments": words}}),
        json!({"content": [{"type": "text", "text": words}]}),
    ] {
        let agent = Agent::new(move |_, wire| {
            wire.start_stream("");
            wire.event(json!({"choices": [{"index": 0, "delta": delta}]}));
            wire.finish_stream();
        });
        let usher = Usher::start(&simple(&agent, "", ""));
        usher.chat(&ask_for_stream()).ok();
        assert_eq!(tokens(&usher.only_call()), json!([9, 40, true]));
    }
}

#[test]
fn each_vendors_usage_is_read() {
    let agent = Agent::new(|call, wire| {
        wire.start_stream("");
        wire.event(chunk("ok"));
        wire.event(finish());
        wire.event(&call.json()["last"]);
        wire.finish_stream();
    });
    let price = "price: {input_per_million: 1000, cached_input_per_million: 100, \
                 cache_write_per_million: 2000, output_per_million: 1000}";
    let usher = Usher::start(&simple(&agent, "", price));
    let with = |fields: Value| {
        let mut all = usage(1000, 10);
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        json!({"choices": [], "usage": all})
    };
    let byok =
        json!({"cost": 0.01, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.2}});
    let cases = [
        (with(json!({"prompt_cache_hit_tokens": 900, "prompt_cache_miss_tokens": 100})), "0.2"),
        (with(json!({"cached_tokens": 900})), "0.2"),
        (with(json!({"prompt_tokens_details": {"cache_creation_tokens": 500}})), "1.51"),
        (with(json!({"cache_read_input_tokens": 500, "cache_creation_input_tokens": 500})), "1.06"),
        (json!({"choices": [], "x_groq": {"usage": usage(1000, 10)}}), "1.01"),
        (json!({"choices": [{"index": 0, "delta": {}, "usage": usage(1000, 10)}]}), "1.01"),
        (with(json!({"cost": 0.0123})), "0.0123"),
        (with(byok), "0.21"),
        (with(json!({"cost": {"total_cost": 0.006}})), "0.006"),
        (with(json!({"cost_in_usd_ticks": 37_756_000})), "0.0037756"),
    ];
    for (last, _) in &cases {
        usher.chat(&ask_with("hi", json!({"stream": true, "last": last}))).ok();
    }
    // A cost that the agent reported is no price's, so it stands.
    assert_eq!(usher.json(&["usage", "reprice", "echo"])["calls"], 0);
    let calls = usher.calls();
    assert_eq!(calls.len(), cases.len());
    for (call, (last, cost)) in calls.iter().zip(cases) {
        assert_eq!(pick(call, ["cost_usd", "estimated"]), json!([cost, false]), "{last}");
    }
}

#[test]
fn all_of_the_body_is_held_as_input() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 10000, per: lifetime}", ""));
    let text = " word".repeat(50_000);
    for (field, value) in [
        ("documents", json!([{"text": text}])),
        ("prediction", json!({"type": "content", "content": text})),
        ("chat_template_kwargs", json!({"context": text})),
    ] {
        let request = ask_with("hi", json!({"max_tokens": 5, field: value}));
        usher.chat(&request).error(402, "budget_exceeded");
    }
    assert!(agent.calls().is_empty());
}

/// Makes four calls to its model, and reports each as Google's ADK does.
fn adk(streams: bool) -> Agent {
    Agent::a2a(streams, |method, _, wire| {
        let counts = json!({"promptTokenCount": 1000.0, "candidatesTokenCount": 50.0});
        let metadata = json!({"adk_usage_metadata": counts});
        let mut done = task("COMPLETED", "Booked");
        done["metadata"] = metadata.clone();
        if method == "SendMessage" {
            return wire.result(json!({"task": done}));
        }
        wire.start_stream("");
        wire.update(json!({"task": task("SUBMITTED", "")}));
        let update = |fields: Value| {
            let mut update = json!({"taskId": "t1", "contextId": "c1"});
            update.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
            update
        };
        let working = json!({"status": {"state": "TASK_STATE_WORKING"}, "metadata": metadata});
        (0..4).for_each(|_| wire.update(json!({"statusUpdate": update(working.clone())})));
        wire.update(json!({"artifactUpdate": update(json!({"artifact": done["artifacts"][0]}))}));
        wire.update(json!({"statusUpdate": update(json!({"status": done["status"]}))}));
        wire.piece("");
    })
}

#[test]
fn a_blocking_message_is_charged_every_step_of_an_agent_that_streams_and_else_is_marked() {
    for (streams, charged) in [(true, json!([4000, 200, false])), (false, json!([1000, 50, true]))]
    {
        let agent = adk(streams);
        let usher = Usher::start(&simple(&agent, "", "").replace("openai:", "a2a:"));
        let task = &usher.a2a("SendMessage", message("Book it", json!({}))).result()["task"];
        assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED");
        assert_eq!(task["artifacts"][0]["parts"][0]["text"], "Booked");
        assert_eq!(tokens(&usher.only_call()), charged);
    }
}
