//! Budgets are never overspent, and never refuse what fits.

use std::sync::mpsc;
use std::thread;

use rustix::process::Signal;

use crate::support::*;

/// Sends `count` requests at once. The agent answers none until all have been admitted or refused.
fn all_at_once(
    usher: &Usher,
    agent: &Agent,
    gate: &Gate,
    count: usize,
    request: &Value,
) -> Vec<Reply> {
    let (sender, replies) = mpsc::channel();
    let mut refused = Vec::new();
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| sender.send(usher.chat(request)).unwrap());
        }
        eventually(|| {
            refused.extend(replies.try_iter());
            refused.len() + agent.calls().len() == count
        });
        gate.open();
    });
    refused.into_iter().chain(replies.try_iter()).collect()
}

fn served(replies: &[Reply]) -> usize {
    replies.iter().filter(|reply| reply.status == 200).count()
}

#[test]
fn a_hundred_at_once_with_room_for_ten_serve_ten_and_it_stays_spent() {
    let (agent, gate) = Agent::gated(9, 91);
    let usher = Usher::start(&simple(&agent, "budget: {usd: 1, per: lifetime}", PRICE));
    let request = ask_with("hi", json!({"max_tokens": 91}));
    let replies = all_at_once(&usher, &agent, &gate, 100, &request);
    assert_eq!((served(&replies), agent.calls().len()), (10, 10));

    let usher = Usher::serve(usher.stop(Signal::KILL));
    let reply = usher.chat(&request);
    assert!(reply.error(402, "budget_exceeded").contains("$1 spent"));
    assert_eq!(reply.header("x-should-retry"), "false");
    assert_eq!((&usher.total()["requests"], &usher.total()["cost_usd"]), (&json!(10), &json!("1")));
}

#[test]
fn every_scope_has_a_budget_that_holds() {
    let budget = "budget: {usd: 0.02, per: lifetime}";
    let price = "price: {per_call: 0.01}";
    for (scope, caller, agent_keys, more) in [
        ("caller `app`", budget.to_owned(), price.to_owned(), String::new()),
        (
            "team `shop`",
            "team: shop".to_owned(),
            price.to_owned(),
            format!("teams: {{shop: {{{budget}}}}}"),
        ),
        ("agent `echo`", String::new(), format!("{price}, {budget}"), String::new()),
        ("the gateway", String::new(), price.to_owned(), budget.to_owned()),
        ("user `app/new`", format!("per_user: {{{budget}}}"), price.to_owned(), String::new()),
    ] {
        let (agent, gate) = Agent::gated(1, 1);
        let usher = Usher::start(&(simple(&agent, &caller, &agent_keys) + &more));
        let request = ask_with("hi", json!({"user": "new"}));
        assert_eq!(served(&all_at_once(&usher, &agent, &gate, 20, &request)), 2, "{scope}");
        assert!(usher.chat(&request).error(402, "budget_exceeded").contains(scope));
    }
}

#[test]
fn a_refusal_by_holds_alone_can_be_retried() {
    let (agent, gate) = Agent::gated(9, 1);
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 25000, per: lifetime}", ""));
    let request = ask_with("hi", json!({"max_tokens": 10_000}));
    let replies = all_at_once(&usher, &agent, &gate, 10, &request);

    assert_eq!(served(&replies), 2);
    assert!(replies[0].error(429, "rate_limited").contains("0 tokens spent, 200"));
    assert_eq!(replies[0].header("retry-after"), "1");
    usher.chat(&request).ok();
}

#[test]
fn a_request_with_no_cap_is_given_one_and_a_callers_own_is_kept() {
    let agent = Agent::using(9, 4991);
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 6000, per: lifetime}", ""));
    assert_eq!(usher.say("hi").ok().header("x-usher-max-tokens"), "4096");
    assert_eq!(agent.last_call().json()["max_tokens"], 4096);

    // 1000 are left, although that call passed its hold: true usage is what counts.
    usher
        .chat(&ask_with("hi", json!({"max_completion_tokens": 992})))
        .error(402, "budget_exceeded");
    usher.chat(&ask_with("hi", json!({"max_tokens": 500, "n": 2}))).error(402, "budget_exceeded");
    assert_eq!(
        usher.chat(&ask_with("hi", json!({"n": 2}))).ok().header("x-usher-max-tokens"),
        "495"
    );
}

#[test]
fn the_cap_goes_in_the_field_that_the_agent_knows_and_only_under_a_budget() {
    let agent = Agent::ok();
    let policy = |caller| {
        simple(&agent, caller, "max_output_tokens: 77")
            .replace("{url", "{max_tokens_field: max_completion_tokens, url")
    };
    let usher = Usher::start(&policy(""));
    assert_eq!(usher.say("hi").ok().header("x-usher-max-tokens"), "");
    assert_eq!(agent.last_call().json(), ask("hi"));

    usher.reload(&policy("budget: {tokens: 1000000, per: lifetime}"));
    usher.say("hi").ok();
    assert_eq!(agent.last_call().json(), ask_with("hi", json!({"max_completion_tokens": 77})));
}

#[test]
fn a_cheaper_agent_takes_over_for_callers_that_may_use_it() {
    let agent = Agent::ok();
    let url = agent.url();
    let usher = Usher::start(&format!(
        "callers:
  app: {{key: {KEY}}}
  strict: {{key: strict-key, agents: [large]}}
agents:
  large: {{openai: {{url: '{url}', model: large}}, price: {{per_call: 1}}, budget: {{usd: 1, per: lifetime}}, cheaper: small}}
  small: {{openai: {{url: '{url}', model: small}}, price: {{per_call: 0.1}}}}
routing: {{fallback: large}}"
    ));
    assert_eq!(usher.say("hi").ok().header("x-usher-agent"), "large");

    let reply = usher.say("hi").ok();
    let headers =
        ["x-usher-agent", "x-usher-instead-of", "x-usher-cost-usd"].map(|name| reply.header(name));
    assert_eq!(headers, ["small", "large", "0.1"]);
    assert_eq!(agent.last_call().json()["model"], "small");
    usher.chat_as("strict-key", &ask("hi")).error(402, "budget_exceeded");
}

#[test]
fn cached_input_is_charged_once_at_its_own_price() {
    let details = json!({"cached_tokens": 9000, "cache_write_tokens": 400});
    let usage = json!({"prompt_tokens": 10_000, "completion_tokens": 100, "prompt_tokens_details": details});
    let agent = Agent::new(move |call, wire| wire.answer(call, usage.clone()));
    let price = "price: {input_per_million: 2, cached_input_per_million: 0.2, cache_write_per_million: 2.5, \
                 output_per_million: 10, per_call: 0.01}";
    let usher = Usher::start(&simple(&agent, "", price));
    assert_eq!(usher.say("hi").ok().header("x-usher-cost-usd"), "0.015");
    let total = usher.total();
    assert_eq!(
        [&total["input_tokens"], &total["cached_input_tokens"], &total["cache_write_tokens"]],
        [10_000, 9000, 400]
    );
}

#[test]
fn an_unpriced_agent_has_no_cost_and_still_meets_token_budgets() {
    let agent = Agent::using(50, 50);
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 100, per: lifetime}", ""));
    assert_eq!(usher.say("hi").ok().header("x-usher-cost-usd"), "");
    usher.say("hi").error(402, "budget_exceeded");
    assert_eq!((&usher.total()["cost_usd"], &usher.total()["unpriced"]), (&Value::Null, &json!(1)));
}

#[test]
fn a_cap_is_repeated_for_an_agent_that_reads_only_the_older_name() {
    let agent = Agent::ok();
    let policy = simple(&agent, "budget: {tokens: 1000, per: lifetime}", "");
    let usher = Usher::start(&policy);
    let request = ask_with("hi", json!({"max_completion_tokens": 7}));
    usher.chat(&request).ok();
    assert_eq!(agent.last_call().json(), request);

    usher.reload(&policy.replace("{url", "{max_tokens_field: max_tokens, url"));
    assert_eq!(usher.chat(&request).ok().header("x-usher-max-tokens"), "");
    assert_eq!(agent.last_call().json()["max_tokens"], 7);
}

#[test]
fn a_cheaper_agent_is_preferred_to_an_answer_cut_short() {
    let agent = Agent::ok();
    let small = format!("  small: {{openai: {{url: '{}'}}}}\nrouting:", agent.url());
    let policy = simple(&agent, "", "budget: {tokens: 20, per: lifetime}, cheaper: small");
    let usher = Usher::start(&policy.replace("routing:", &small));
    assert_eq!(usher.say("hi").ok().header("x-usher-agent"), "small");
    assert_eq!(
        usher.chat(&ask_with("hi", json!({"max_tokens": 5}))).ok().header("x-usher-agent"),
        "echo"
    );
}
