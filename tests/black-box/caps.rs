//! Output caps: under which name they are sent, what may lift them, and agents that refuse them.

use crate::support::*;

const AMPLE: &str = "budget: {usd: 100000, per: lifetime}";
const LOW: &str = "budget: {tokens: 20000, per: lifetime}";

fn sent_caps(agent: &Agent) -> Vec<Value> {
    let caps = |body: Value| pick(&body, ["max_tokens", "max_completion_tokens"]);
    agent.calls().iter().map(|call| caps(call.json())).collect()
}

fn refusal(message: impl ToString) -> Value {
    json!({"error": {"message": message.to_string(), "type": "invalid_request_error"}})
}

#[test]
fn a_cap_is_sent_once_under_the_agents_own_name() {
    for (setting, sent) in
        [("", json!([7, null])), ("max_tokens_field: max_completion_tokens, ", json!([null, 7]))]
    {
        let agent = Agent::ok();
        let policy = simple(&agent, AMPLE, PRICE).replace("{url", &format!("{{{setting}url"));
        let usher = Usher::start(&policy);
        for caps in [
            json!({"max_tokens": 7}),
            json!({"max_completion_tokens": 7}),
            json!({"max_tokens": 3, "max_completion_tokens": 7}),
        ] {
            usher.chat(&ask_with("hi", caps)).ok();
        }
        assert_eq!(sent_caps(&agent), vec![sent; 3]);
    }
}

#[test]
fn a_reasoning_model_that_refuses_the_old_name_gets_the_new_one() {
    let agent = Agent::new(|call, wire| match call.json().get("max_tokens") {
        Some(_) => wire.reply(400, "", refusal("Unsupported parameter: 'max_tokens'")),
        None => wire.answer(call, usage(9, 5)),
    });
    let usher = Usher::start(&simple(&agent, AMPLE, PRICE));
    usher.chat(&ask_with("hi", json!({"max_completion_tokens": 7}))).ok();
    assert_eq!(sent_caps(&agent), [json!([7, null]), json!([null, 7])]);
    assert_eq!(usher.only_call()["outcome"], "ok");
}

#[test]
fn a_cap_that_usher_added_is_refitted_to_a_small_context_but_a_callers_is_not() {
    let agent = Agent::new(|call, wire| match call.json()["max_tokens"].as_u64() {
        Some(cap) if cap + 5000 > 8192 => {
            let message = format!(
                "This model's maximum context length is 8192 tokens. However, you requested {} \
                 tokens (5000 in the messages, {cap} in the completion).",
                cap + 5000
            );
            wire.reply(400, "", json!({"object": "error", "message": message, "code": 400}));
        }
        _ => wire.answer(call, usage(5000, 20)),
    });
    let usher = Usher::start(&simple(&agent, LOW, ""));
    let prompt = " word".repeat(4990);
    assert_eq!(usher.say(&prompt).ok().header("x-usher-max-tokens"), "3192");
    assert_eq!(agent.calls().len(), 2);

    assert_eq!(usher.chat(&ask_with(&prompt, json!({"max_tokens": 4000}))).status, 400);
    assert_eq!(agent.calls().len(), 3);
}

#[test]
fn an_answer_that_ushers_cap_cut_is_marked_in_the_ledger() {
    let agent = Agent::new(|call, wire| {
        let mut cut = completion("Half", usage(9, call.json()["max_tokens"].as_u64().unwrap()));
        cut["choices"][0]["finish_reason"] = json!("length");
        wire.reply(200, "", cut);
    });
    let usher = Usher::start(&simple(&agent, LOW, ""));
    usher.chat(&ask_with("hi", json!({"max_tokens": 10}))).ok();
    usher.say("hi").ok();
    assert_eq!(each(&json!(usher.calls()), "outcome"), json!(["ok", "capped"]));
}

#[test]
fn a_field_that_lifts_the_cap_or_the_price_is_refused_by_name_under_a_budget() {
    let audio = json!({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}});
    let lifts = [
        ("n_predict", json!({"max_tokens": 5, "n_predict": 100_000})),
        ("best_of", json!({"best_of": 20})),
        ("models", json!({"models": ["dear"]})),
        ("service_tier", json!({"service_tier": "priority"})),
        ("modalities", json!({"modalities": ["text", "audio"]})),
        ("input_audio", json!({"messages": [{"role": "user", "content": [audio]}]})),
    ];
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, AMPLE, PRICE));
    for (field, fields) in lifts.clone() {
        let message = usher.chat(&ask_with("hi", fields)).error(400, "invalid_request");
        assert!(message.contains(&format!("`{field}`")), "{message}");
    }
    assert!(agent.calls().is_empty());
    usher.chat(&ask_with("hi", json!({"n_predict": 50, "service_tier": "flex"}))).ok();

    usher.reload(&simple(&agent, AMPLE, &format!("{PRICE}, price_includes: [service_tier]")));
    usher.chat(&ask_with("hi", json!({"service_tier": "priority"}))).ok();
    usher.reload(&simple(&agent, "", PRICE));
    for (_, fields) in lifts {
        usher.chat(&ask_with("hi", fields)).ok();
    }
}

#[test]
fn another_cap_may_not_pass_the_one_that_usher_adds() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, LOW, ""));
    let reply = usher.chat(&ask_with("hi", json!({"max_new_tokens": 100_000})));
    assert!(reply.error(400, "invalid_request").contains("`max_new_tokens`"));
}
