//! The Messages API keeps the gateway's promises, for its callers and its agents.

use crate::support::*;

const SECRET: &str = "provider-key-0123456789";

fn few_tokens() -> Value {
    json!({"input_tokens": 10, "output_tokens": 5})
}

/// A policy with the caller `app` and the Anthropic agent `writer`, each with some more keys.
fn gateway(agent: &Agent, caller_keys: &str, agent_keys: &str) -> Usher {
    let section = format!("anthropic: {{url: '{}', key: {SECRET}, model: small}}", agent.url());
    Usher::start(&format!(
        "callers: {{app: {{key: {KEY}, {caller_keys}}}}}\n\
         agents: {{writer: {{{section}, {agent_keys}}}}}\n\
         routing: {{fallback: writer}}"
    ))
}

fn capped(fields: Value) -> Value {
    let mut request = ask_with("hello", fields);
    request["max_tokens"] = 100.into();
    request
}

fn error_of(kind: &str, message: &str) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": message}})
}

#[test]
fn a_message_passes_intact_with_the_agents_key_and_the_callers_betas() {
    let agent = Agent::anthropic(few_tokens());
    let usher = gateway(&agent, "", PRICE);
    let request = capped(json!({"model": "small", "top_k": 3, "not_yet_known": [1.50]}));
    usher.messages(&[("anthropic-beta", "some-feature")], &request).ok();

    let sent = agent.last_call();
    assert_eq!((sent.path.as_str(), &sent.body), ("/v1/messages", &request.to_string()));
    assert_eq!(sent.headers["x-api-key"], SECRET);
    assert_eq!(sent.headers["anthropic-version"], "2023-06-01");
    assert_eq!(sent.headers["anthropic-beta"], "some-feature");
}

#[test]
fn each_bucket_of_the_cache_is_charged_at_its_own_price_for_any_caller() {
    let agent = Agent::anthropic(json!({
        "input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 3,
        "output_tokens": 4,
    }));
    let price = "price: {input_per_million: 1, cached_input_per_million: 10, \
                 cache_write_per_million: 100, output_per_million: 1000}";
    let usher = gateway(&agent, "", price);
    for stream in [false, true] {
        let request = capped(json!({"stream": stream}));
        for reply in [usher.messages(&[], &request), usher.chat(&request)] {
            let listed = usher.listed(&reply.ok());
            assert_eq!(listed["cost_usd"], "0.004321", "{listed}");
        }
    }
}

#[test]
fn a_compaction_and_the_cache_of_an_hour_are_charged_too() {
    let agent = Agent::anthropic(json!({
        "input_tokens": 1, "cache_creation_input_tokens": 30, "output_tokens": 4,
        "cache_creation": {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 10},
        "iterations": [
            {"type": "compaction", "input_tokens": 100, "output_tokens": 1000},
            {"type": "message", "input_tokens": 1, "output_tokens": 4},
        ],
    }));
    let usher = gateway(&agent, "budget: {usd: 100, per: day}", PRICE);
    for stream in [false, true] {
        let marker = json!({"type": "ephemeral", "ttl": "1h"});
        let reply =
            usher.messages(&[], &capped(json!({"stream": stream, "cache_control": marker})));
        assert_eq!(usher.listed(&reply.ok())["cost_usd"], "1.155");
    }
}

#[test]
fn a_cap_of_zero_fills_the_cache() {
    let agent = Agent::anthropic(json!({"input_tokens": 10, "output_tokens": 0}));
    let usher = gateway(&agent, "budget: {usd: 100, per: day}", PRICE);
    let reply = usher.messages(&[], &ask_with("hello", json!({"max_tokens": 0}))).ok();
    assert_eq!(agent.last_call().json()["max_tokens"], 0);
    assert_eq!(reply.header("request-id"), reply.header("x-usher-request-id"));
}

#[test]
fn a_stream_that_fails_midway_ends_in_an_error_and_is_charged() {
    let agent = Agent::new(|_, wire| {
        wire.start_message(&few_tokens());
        wire.typed_event(error_of("overloaded_error", "Overloaded"));
        wire.piece("");
    });
    let usher = gateway(&agent, "", PRICE);
    let request = capped(json!({"stream": true}));

    let native = usher.messages(&[], &request).ok();
    let (_, last) = native.text.trim_end().rsplit_once("\n\n").unwrap();
    assert!(last.starts_with("event: error\n") && last.contains("overloaded_error"), "{last}");
    assert!(!native.text.contains("message_stop"));

    let chat = usher.chat(&request).ok();
    assert!(chat.events().last().unwrap().starts_with(r#"{"error":"#), "{}", chat.text);
    for reply in [native, chat] {
        let listed = usher.listed(&reply);
        assert_eq!(listed["attempts"][0]["estimated"], true, "{listed}");
    }
}

#[test]
fn an_agents_refusal_reaches_each_caller_in_its_own_shape_and_without_the_key() {
    let refusal = error_of("invalid_request_error", &format!("{SECRET} may not do that"));
    let agent = Agent::new(move |_, wire| wire.reply(400, "", &refusal));
    let usher = gateway(&agent, "", PRICE);

    let native = usher.messages(&[], &capped(json!({})));
    let chat = usher.say("hello");
    assert_eq!(native.json()["type"], "error");
    for reply in [native, chat] {
        assert_eq!(reply.status, 400);
        assert_eq!(reply.json()["error"]["type"], "invalid_request_error");
        assert!(reply.text.contains("may not do that") && !reply.text.contains(SECRET));
    }
}

#[test]
fn a_budget_refuses_in_anthropics_shape_before_the_agent_is_called() {
    let agent = Agent::anthropic(few_tokens());
    let usher = gateway(&agent, "budget: {usd: 0.05, per: day}", PRICE);
    let reply = usher.messages(&[], &capped(json!({})));
    reply.error(402, "budget_exceeded");
    assert_eq!(reply.json()["type"], "error");
    assert_eq!(reply.json()["error"]["type"], "billing_error");
    assert!(agent.calls().is_empty());
}

#[test]
fn what_would_cost_more_than_is_held_is_refused_by_name() {
    let agent = Agent::anthropic(few_tokens());
    let usher = gateway(&agent, "budget: {usd: 100, per: day}", PRICE);
    let search = json!([{"type": "web_search_20250305", "name": "web_search"}]);
    for (name, fields) in [
        (
            "context_management",
            json!({"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        ),
        ("speed", json!({"speed": "fast"})),
        ("tools", json!({"tools": search})),
    ] {
        let message = usher.messages(&[], &capped(fields)).error(400, "invalid_request");
        assert!(message.contains(name), "{message}");
    }
    assert!(agent.calls().is_empty());
}

#[test]
fn a_request_with_no_cap_gets_the_largest_that_the_model_takes() {
    let agent = Agent::new(|call, wire| match call.json()["max_tokens"].as_u64().unwrap() {
        ..=8192 => wire.answer_message(call, &few_tokens()),
        cap => {
            let message = format!(
                "max_tokens: {cap} > 8192, which is the maximum allowed number of output tokens for small"
            );
            wire.reply(400, "", error_of("invalid_request_error", &message));
        }
    });
    let usher = gateway(&agent, "", PRICE);
    assert_eq!(usher.say("hello").content(), "ok");
    assert_eq!(agent.last_call().json()["max_tokens"], 8192);
}

#[test]
fn a_repeated_key_gets_the_first_message_again() {
    let agent = Agent::anthropic(few_tokens());
    let usher = gateway(&agent, "", PRICE);
    for (key, stream) in [("whole", false), ("streamed", true)] {
        let send =
            || usher.messages(&[("idempotency-key", key)], &capped(json!({"stream": stream})));
        assert_eq!(send().ok().text, send().ok().text);
    }
    assert_eq!(agent.calls().len(), 2);
}

#[test]
fn a_message_runs_in_the_background_and_its_result_is_a_message() {
    for agent_key in ["anthropic", "openai"] {
        let agent =
            if agent_key == "openai" { Agent::ok() } else { Agent::anthropic(few_tokens()) };
        let usher = Usher::start(&simple(&agent, "", PRICE).replace("openai", agent_key));
        let id = usher.messages(&[BACKGROUND], &capped(json!({}))).accepted();
        let task = usher.task_once(&id, "completed");
        assert_eq!(task["result"]["content"], json!([{"type": "text", "text": "ok"}]), "{task}");
    }
}

#[test]
fn a_tools_result_is_not_routed_as_the_users_words() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "fallback: travel"));
    let call = json!({"type": "tool_use", "id": "toolu_1", "name": "find", "input": {}});
    let result =
        json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "Change my seat"});
    let messages = json!([
        {"role": "user", "content": [{"type": "text", "text": "I was charged twice"}]},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]);
    let reply = usher.messages(&[], &capped(json!({"messages": messages}))).ok();
    assert_eq!(reply.header("x-usher-agent"), "billing");
}

#[test]
fn a_chat_agents_tool_call_keeps_its_arguments_or_fails() {
    let agent = Agent::new(|call, wire| {
        let function = json!({"name": "save", "arguments": call.json()["messages"][0]["content"]});
        let calls = json!([{"id": "c1", "type": "function", "function": function}]);
        let choice = json!({"message": {"tool_calls": calls}, "finish_reason": "tool_calls"});
        wire.reply(200, "", json!({"choices": [choice]}));
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    let too_deep = format!(r#"{{"list": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    let calling_with =
        |arguments| usher.messages(&[], &ask_with(arguments, json!({"max_tokens": 100})));
    let half_an_emoji = calling_with(r#"{"text": "cut \ud83d"}"#).ok();
    assert_eq!(half_an_emoji.json()["content"][0]["input"], json!({"text": "cut \u{fffd}"}));
    assert!(calling_with(r#"{"number": 1e+400}"#).ok().text.contains(r#"{"number":1e+400}"#));
    assert_eq!(calling_with(&too_deep).status, 502);
}
