//! An agent's endpoints: load, versions, health, stand-ins and retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::support::*;

/// An agent that answers 500 while the flag is set.
fn flaky() -> (Agent, Arc<AtomicBool>) {
    let is_failing = Arc::new(AtomicBool::new(true));
    let seen = Arc::clone(&is_failing);
    let agent = Agent::new(move |call, wire| match (seen.load(SeqCst), call.body.is_empty()) {
        (true, _) => wire.reply(500, "", "down"),
        (_, true) => wire.reply(404, "", "no models here"),
        _ => wire.answer(call, usage(1, 1)),
    });
    (agent, is_failing)
}

#[test]
fn calls_go_to_the_least_loaded_endpoint_and_then_wait_in_a_bounded_queue() {
    let ((one, first_gate), (two, second_gate)) = (Agent::gated(1, 1), Agent::gated(1, 1));
    let keys = format!(
        "endpoints: [{{url: '{}'}}], max_concurrent: 2, queue: {{size: 1, wait: 100s}}",
        two.url()
    );
    let usher = Usher::start(&simple(&one, "", &keys));
    let loads = || each(&usher.agent("echo")["endpoints"], "in_flight");
    thread::scope(|scope| {
        let mut calls = Vec::new();
        for expected in [1, 2] {
            calls.extend([0, 1].map(|_| scope.spawn(|| usher.say("hi").status)));
            eventually(|| loads() == json!([expected, expected]));
        }
        calls.push(scope.spawn(|| usher.say("hi").status));
        eventually(|| usher.agent("echo")["queued"] == 1);
        usher.say("hi").error(503, "agent_busy");
        first_gate.open();
        one.wait_for_calls(3);
        second_gate.open();
        assert!(calls.into_iter().all(|call| call.join().unwrap() == 200));
    });
    assert_eq!(loads(), json!([0, 0]));
}

#[test]
fn a_caller_that_fills_an_agents_queue_cannot_keep_another_out() {
    let (agent, gate) = Agent::gated(1, 1);
    let policy = simple(&agent, "", "max_concurrent: 1, queue: {size: 3, wait: 100s}");
    let usher = Usher::start(
        &policy.replace("callers:", "callers:\n  other: {key: another-key-0123456789}"),
    );
    let statuses = thread::scope(|scope| {
        let mut calls = Vec::new();
        for queued in 0..4 {
            calls.push(scope.spawn(|| usher.say("flood").status));
            agent.wait_for_calls(1);
            eventually(|| usher.agent("echo")["queued"] == queued);
        }
        calls.push(scope.spawn(|| usher.chat_as("another-key-0123456789", &ask("polite")).status));
        eventually(|| calls[3].is_finished());
        gate.open();
        calls.into_iter().map(|call| call.join().unwrap()).collect::<Vec<_>>()
    });
    assert_eq!(statuses, [200, 200, 200, 503, 200]);
    assert_eq!(agent.calls()[2].json()["messages"][0]["content"], "polite");
}

#[test]
fn weights_share_out_new_conversations_and_each_stays_on_its_version() {
    let (old, new) = (Agent::ok(), Agent::ok());
    let policy = |weights| {
        let keys = format!(
            "version: '1', endpoints: [{{url: '{}', version: '2'}}], weights: {weights}",
            new.url()
        );
        simple(&old, "", &keys)
    };
    let usher = Usher::start(&policy("{1: 3, 2: 1}"));
    let version = |reply: Reply| reply.ok().header("x-usher-version").to_owned();
    let openings: Vec<String> = (0..100).map(|number| format!("question {number}")).collect();
    let first: Vec<_> = openings.iter().map(|text| version(usher.say(text))).collect();
    assert!((5..=48).contains(&new.calls().len()), "{} went to the canary", new.calls().len());
    let id = [("x-conversation-id", "c")];
    let named = version(usher.chat_with(&id, &ask("one")));

    usher.reload(&policy(if named == "1" { "{1: 0, 2: 1}" } else { "{1: 1, 2: 0}" }));
    assert_ne!(version(usher.say("another question")), named);
    assert_eq!(version(usher.chat_with(&id, &ask("two"))), named);
    let later: Vec<_> =
        openings.iter().map(|text| version(usher.chat(&talk(&[text, "go on"])))).collect();
    assert_eq!(later, first);
}

#[test]
fn three_failures_and_a_failed_probe_take_an_endpoint_out_until_a_probe_brings_it_back() {
    let (agent, is_failing) = flaky();
    let usher = Usher::start(&(simple(&agent, "", "") + "health: {probe_every: 300ms}"));
    (0..3).for_each(|_| drop(usher.say("hi").error(502, "agent_error")));
    eventually(|| usher.agent("echo")["health"] == "out");
    assert_eq!(agent.last_call().path, "/v1/models");
    usher.say("hi").error(503, "agent_unavailable");
    assert_eq!(agent.calls().iter().filter(|call| !call.body.is_empty()).count(), 3);
    assert!(
        usher
            .admin_get("/metrics", ADMIN_KEY)
            .text
            .contains("usher_agent_endpoints{agent=\"echo\",health=\"out\"} 1")
    );

    is_failing.store(false, SeqCst);
    eventually(|| usher.agent("echo")["health"] == "healthy");
    usher.say("hi").ok();
}

#[test]
fn only_a_named_fallback_or_an_agent_with_the_same_skill_stands_in() {
    let up = Agent::ok();
    let ((_port, down), url) = (closed_url(), up.url());
    let policy = |keys: &str| {
        format!(
            "callers:
  app: {{key: {KEY}}}
  narrow: {{key: narrow-key, agents: [billing, general]}}
agents:
  billing: {{openai: {{url: '{down}'}}, skills: {{refund: {{triggers: [I want my money back]}}}}, {keys}}}
  general: {{openai: {{url: '{url}'}}}}
  twin: {{openai: {{url: '{url}'}}, skills: {{refund: {{triggers: [Please reimburse this invoice]}}}}}}
  spare: {{openai: {{url: '{url}'}}}}
routing: {{fallback: general}}"
        )
    };
    let usher = Usher::start(&policy(""));
    let refund = ask("I want my money back");
    for _ in 0..4 {
        let reply = usher.chat(&refund).ok();
        assert_eq!(
            (reply.route().as_str(), reply.header("x-usher-instead-of")),
            ("twin/refund by similarity", "billing")
        );
    }
    usher.chat_as("narrow-key", &refund).error(503, "agent_unavailable");
    assert_eq!(pick(&usher.total(), ["requests", "attempts"]), json!([4, 7]));

    usher.reload(&policy("fallback: spare"));
    assert_eq!(usher.chat(&refund).ok().route(), "spare by similarity");
    usher.chat_as("narrow-key", &refund).error(503, "agent_unavailable");
}

#[test]
fn a_call_is_retried_only_if_it_never_arrived_or_is_idempotent() {
    let (up, (_port, down)) = (Agent::ok(), closed_url());
    let usher = Usher::start(&simple(&up, "", &format!("endpoints: [{{url: '{down}'}}]")));
    (0..10).for_each(|_| drop(usher.say("hi").ok()));
    assert_eq!(up.calls().len(), 10);

    for (keys, attempts) in [("", 1), ("idempotent: true", 3)] {
        let (agent, _) = flaky();
        let usher = Usher::start(&simple(&agent, "rate: {requests: 1/h}", keys));
        usher.say("hi").error(502, "agent_error");
        assert_eq!(
            (agent.calls().len(), pick(&usher.total(), ["requests", "attempts"])),
            (attempts, json!([1, attempts]))
        );
    }

    let cut = Agent::new(|_, wire| {
        wire.start_stream("");
        wire.event(chunk("half"));
        wire.hang_up();
    });
    let usher = Usher::start(&simple(&cut, "", "idempotent: true"));
    assert!(
        usher.chat(&ask_for_stream()).events()[1].contains("agent_error") && cut.calls().len() == 1
    );
}

#[test]
fn a_callers_own_deadline_ends_its_wait_and_is_no_fault_of_the_agent() {
    let agent = Agent::new(|_, wire| wire.wait_for_hangup());
    let usher = Usher::start(&simple(&agent, "", "idempotent: true"));
    for _ in 0..4 {
        usher.chat_with(&[("x-usher-timeout-ms", "50")], &ask("hi")).error(504, "agent_timeout");
    }
    assert!(agent.calls().len() <= 4 && usher.agent("echo")["health"] == "healthy");
}

#[test]
fn an_endpoint_that_hangs_is_taken_out_though_its_calls_have_queued() {
    let agent = Agent::new(|_, wire| wire.wait_for_hangup());
    let keys = "max_concurrent: 1, timeouts: {total: 4s}";
    let usher = Usher::start(&(simple(&agent, "", keys) + "health: {failures: 1}"));
    // Only a stream is cancelled when its caller leaves.
    let first = usher.begin(&ask_for_stream());
    agent.wait_for_calls(1);
    thread::scope(|scope| {
        scope.spawn(|| usher.say("second").error(504, "agent_timeout"));
        eventually(|| usher.agent("echo")["queued"] == 1);
        thread::sleep(std::time::Duration::from_millis(150));
        drop(first);
    });
    eventually(|| usher.agent("echo")["health"] == "out");
}
