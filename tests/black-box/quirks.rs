//! What works with an agent directly works through the gateway, and a mistake names its cause.

use std::time::Duration;

use crate::support::*;

#[test]
fn a_stream_that_ends_cleanly_after_its_finish_reason_is_complete() {
    let agent = Agent::new(|_, wire| {
        wire.start_stream("");
        wire.event(chunk("ok"));
        wire.event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}));
        wire.piece("");
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    assert_eq!(usher.chat(&ask_for_stream()).ok().events().last(), Some(&"[DONE]"));
    assert_eq!(usher.only_call()["outcome"], "ok");
}

#[test]
fn an_agent_that_refuses_stream_options_is_not_sent_them_again() {
    let agent = Agent::new(|call, wire| match call.body.contains("stream_options") {
        true => {
            let detail = json!([{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]);
            wire.reply(422, "", json!({"object": "error", "message": {"detail": detail}}));
        }
        false => wire.answer(call, usage(1, 1)),
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    (0..2).for_each(|_| drop(usher.chat(&ask_for_stream()).ok()));
    assert_eq!((agent.calls().len(), usher.calls().len()), (3, 2));
}

#[test]
fn an_empty_first_chunk_does_not_start_the_idle_timeout() {
    let agent = Agent::new(|_, wire| {
        wire.start_stream("");
        wire.event(
            json!({"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}),
        );
        std::thread::sleep(Duration::from_millis(1500));
        let last =
            json!({"choices": [{"index": 0, "delta": {"content": "ok"}, "finish_reason": "stop"}]});
        wire.piece(format!("data: {last}\n\ndata: [DONE]\n\n"));
        wire.piece("");
    });
    let usher = Usher::start(&simple(&agent, "", "timeouts: {idle: 500ms}"));
    assert_eq!(usher.chat(&ask_for_stream()).ok().events().last(), Some(&"[DONE]"));
}

#[test]
fn a_wrong_url_is_named_by_a_call_and_by_check() {
    let agent = Agent::new(|call, wire| match call.path.as_str() {
        "/v1/chat/completions" => wire.reply(400, "", json!({"error": {"message": "no messages"}})),
        _ => wire.reply(404, "", json!({"detail": "Not Found"})),
    });
    let right = simple(&agent, "", "");
    assert!(Project::new(&right).run(&["check", "--connect"]).contains("ok: agent `echo`"));

    let usher = Usher::start(&right.replace("/v1", ""));
    let message = usher.say("hi").error(404, "agent_error");
    assert!(message.contains("`echo`") && message.contains(" /chat/completions"), "{message}");
    let checked = usher.output(&["check", "--connect"], "");
    let said = String::from_utf8_lossy(&checked.stdout);
    assert!(!checked.status.success() && said.contains("failed: agent `echo`"), "{said}");
}

#[test]
fn a_misspelt_agent_is_not_found_but_any_other_model_is_routed() {
    let agent = Agent::wrapping();
    let usher =
        Usher::start(&cast(&agent, &["billing", "model-4"], "routing: {fallback: model-4}"));
    assert!(usher.chat(&to("biling", "hi")).error(404, "not_found").contains("`billing`"));
    for model in ["gpt-4o", "model-5"] {
        assert_eq!(usher.chat(&to(model, "hi")).ok().route(), "model-4 by fallback");
    }
}

#[test]
fn a_skill_can_be_named_without_a_slash_and_is_unavailable_while_its_card_is_unread() {
    let (agent, (_port, down)) = (Agent::a2a_ok(), closed_url());
    let agents =
        format!("  up: {{a2a: {{url: '{}'}}}}\n  down: {{a2a: {{url: '{down}'}}}}", agent.url());
    let usher = Usher::start(&cast(&agent, &[], &agents));
    assert_eq!(usher.chat(&to("up__flights", "hi")).ok().route(), "up/flights by explicit");
    usher.chat(&to("up__trains", "hi")).error(404, "not_found");
    usher.chat(&to("down/flights", "hi")).error(503, "agent_unavailable");
}

#[test]
fn a_card_is_read_from_its_own_url() {
    let agent = Agent::new(|call, wire| match call.path.as_str() {
        "/cards/travel.json" => wire.reply(200, "", card(false, "Book me a flight")),
        _ if call.method == "GET" => wire.reply(404, "", ""),
        _ => wire.result(json!({"task": task("COMPLETED", "ok")})),
    });
    let card_url = format!("a2a: {{card_url: 'http://{}/cards/travel.json', ", agent.address);
    let usher = Usher::start(&simple(&agent, "", "").replace("openai: {", &card_url));
    assert_eq!(usher.chat(&to("echo/flights", "hi")).content(), "ok");
}

#[test]
fn the_card_can_leave_out_the_fields_of_a2a_0_3() {
    let policy = simple(&Agent::ok(), "", "");
    let card = |more: &str| {
        Usher::start(&(policy.clone() + more)).get("/.well-known/agent-card.json").json()
    };
    assert!(card("")["url"].is_string());
    let strict = card("card: {legacy_fields: false}");
    assert!(strict["url"].is_null() && strict["supportedInterfaces"].is_array());
}

#[test]
fn opentelemetrys_switches_are_honoured_or_refused_by_name() {
    let project = |name, value| {
        let project = Project::new(&simple(&Agent::ok(), "", "")).with_variable(name, value);
        let collector = Agent::new(|_, wire| wire.reply(200, "", ""));
        (project.with_variable("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url()), collector)
    };
    for (name, value, exports) in [
        ("OTEL_SDK_DISABLED", "false", true),
        ("OTEL_SDK_DISABLED", "TRUE", false),
        ("OTEL_TRACES_EXPORTER", "none", false),
    ] {
        let (project, collector) = project(name, value);
        let usher = Usher::serve(project);
        usher.say("hi").ok();
        usher.stop(rustix::process::Signal::TERM);
        match exports {
            true => collector.wait_for_calls(1),
            false => assert!(collector.calls().is_empty(), "{name}"),
        }
    }
    for (name, value) in
        [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_TRACES_EXPORTER", "zipkin")]
    {
        let said = project(name, value).0.fail(&["serve"]);
        assert!(said.contains(name) && said.contains(value), "{said}");
    }
}
