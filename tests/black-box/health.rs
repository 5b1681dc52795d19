//! Who is blamed for a failure: the request, the endpoint, or the endpoint's account.

use std::time::Instant;

use crate::support::*;

/// An agent that answers 500 to the text "poison", and lists no models.
fn allergic(status: u16) -> Agent {
    Agent::new(move |call, wire| match &call.body {
        body if body.is_empty() => wire.reply(404, "", "no models here"),
        body if body.contains("poison") => wire.reply(status, "", "a fault"),
        _ => wire.answer(call, usage(1, 1)),
    })
}

fn with_spare(agent: &Agent, spare: &Agent, keys: &str) -> String {
    let spare = format!("agents:\n  spare: {{openai: {{url: '{}'}}}}", spare.url());
    with_other(&simple(agent, "", &format!("fallback: spare, {keys}"))).replace("agents:", &spare)
}

fn agent_of(reply: Reply) -> String {
    reply.ok().header("x-usher-agent").to_owned()
}

#[test]
fn one_callers_bad_requests_leave_the_agent_in_for_all() {
    let agent = allergic(500);
    let usher = Usher::start(&with_other(&simple(&agent, "", "")));
    (0..10).for_each(|_| drop(usher.say("poison").error(502, "agent_error")));
    eventually(|| agent.calls().iter().any(|call| call.path == "/v1/models"));
    usher.chat_as(OTHER_KEY, &ask("hi")).ok();
    usher.say("hi").ok();
}

#[test]
fn failures_divert_only_the_callers_that_meet_them() {
    let (agent, spare) = (allergic(500), Agent::ok());
    let usher = Usher::start(&(with_spare(&agent, &spare, "") + "health: {probe_every: 1h}"));
    (0..3).for_each(|_| drop(usher.say("poison").error(502, "agent_error")));
    assert_eq!(agent_of(usher.say("hi")), "spare");
    assert_eq!(agent_of(usher.chat_as(OTHER_KEY, &ask("hi"))), "echo");
}

#[test]
fn failures_that_several_callers_meet_rest_the_endpoint() {
    let (agent, spare) = (allergic(500), Agent::ok());
    let usher = Usher::start(&(with_spare(&agent, &spare, "") + "health: {probe_every: 1h}"));
    for key in [KEY, OTHER_KEY, KEY] {
        usher.chat_as(key, &ask("poison")).error(502, "agent_error");
    }
    assert_eq!(usher.agent("echo")["health"], "resting");
    assert_eq!(agent_of(usher.chat_as(OTHER_KEY, &ask("hi"))), "spare");
}

#[test]
fn a_task_that_always_gets_503_holds_up_nobody_else() {
    let agent = allergic(503);
    let usher = Usher::start(&with_other(&simple(&agent, "", "")));
    assert_eq!(usher.chat_with(&[("prefer", "respond-async")], &ask("poison")).status, 202);
    agent.wait_for_calls(5);
    usher.chat_as(OTHER_KEY, &ask("hi")).ok();
}

#[test]
fn answers_that_are_too_large_are_not_the_endpoints_fault() {
    let agent =
        Agent::new(|_, wire| wire.reply(200, "", completion(&"x".repeat(5000), usage(1, 1))));
    let usher = Usher::start(&(simple(&agent, "", "") + "limits: {max_body: 2KiB}"));
    (0..5).for_each(|_| drop(usher.say("hi").error(502, "agent_error")));
    assert_eq!(usher.agent("echo")["health"], "healthy");
}

#[test]
fn a_refusal_about_the_account_fails_over_at_once_and_shows_its_cause() {
    let error = |key: &str, value: &str| json!({"error": {key: value}});
    for (status, body, cause) in [
        (429, error("code", "rate_limit_exceeded"), "rate limit"),
        (429, error("code", "insufficient_quota"), "quota"),
        (402, json!({}), "quota"),
        (400, error("message", "Your credit balance is too low to go on"), "quota"),
        (401, json!({}), "credentials"),
    ] {
        let agent = Agent::new(move |_, wire| wire.reply(status, "retry-after: 300\r\n", &body));
        let spare = Agent::ok();
        let usher = Usher::start(&with_spare(&agent, &spare, ""));
        for key in [KEY, OTHER_KEY] {
            assert_eq!(usher.chat_as(key, &ask("hi")).ok().header("x-usher-instead-of"), "echo");
        }
        let endpoint = &usher.agent("echo")["endpoints"][0];
        assert_eq!((agent.calls().len(), &endpoint["health"]), (1, &json!("resting")));
        assert!(endpoint["problem"].as_str().unwrap().contains(cause), "{endpoint}");
    }
}

#[test]
fn a_rest_ends_when_its_endpoint_said_and_never_refuses_a_call() {
    let agent = Agent::new(|call, wire| match call.body.contains("busy") {
        true => wire.reply(429, "retry-after-ms: 300\r\n", "later"),
        false => wire.answer(call, usage(1, 1)),
    });
    let spare = Agent::ok();
    let usher = Usher::start(&with_spare(&agent, &spare, ""));
    assert_eq!(agent_of(usher.say("busy")), "spare");
    eventually(|| agent_of(usher.say("hi")) == "echo");

    let alone = Usher::start(&simple(&agent, "", ""));
    assert_eq!(alone.say("busy").status, 429);
    alone.say("hi").ok();
    assert_eq!(alone.total()["attempts"], 2);
}

#[test]
fn retries_do_not_multiply_an_outage() {
    let agent = allergic(500);
    let usher = Usher::start(&simple(&agent, "", "idempotent: true"));
    let began = Instant::now();
    (0..50).for_each(|_| drop(usher.say("poison").error(502, "agent_error")));
    let calls = agent.calls().iter().filter(|call| !call.body.is_empty()).count() as u64;
    // A reserve of ten, a fifth of the requests, and one for each second.
    let most = 50 + 10 + 10 + began.elapsed().as_secs() + 1;
    assert!((60..=most).contains(&calls), "{calls} calls");
}

#[test]
fn an_idle_agent_is_probed_with_no_request() {
    let (up, (_port, down)) = (Agent::ok(), closed_url());
    let usher = Usher::start(&simple(&up, "", &format!("endpoints: [{{url: '{down}'}}]")));
    eventually(|| {
        let healths = each(&usher.agent("echo")["endpoints"], "health");
        assert_ne!(healths[1], "healthy");
        healths == json!(["healthy", "failing"])
    });
    assert!(up.calls().is_empty());
}
