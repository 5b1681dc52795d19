//! Budgets are never overspent, and never refuse what fits.

use std::thread;

use rustix::process::Signal;

use crate::support::*;

/// Sends `count` requests at once. The agent answers none until `room` of them have reached it.
fn all_at_once(
    usher: &Usher,
    (agent, gate): &(Agent, Gate),
    count: usize,
    room: usize,
    request: &Value,
) -> Vec<Reply> {
    thread::scope(|scope| {
        let calls: Vec<_> = (0..count).map(|_| scope.spawn(|| usher.chat(request))).collect();
        agent.wait_for_calls(room);
        gate.open();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    })
}

/// Answers a request that says "slow" once the gate is open, and any other at once.
fn slow_on_request() -> (Agent, Gate) {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::new(move |call, wire| {
        if call.body.contains("slow") {
            waiting.wait();
        }
        wire.answer(call, usage(9, 1));
    });
    (agent, gate)
}

fn output_price(per_million: u32) -> String {
    format!("price: {{input_per_million: 1, output_per_million: {per_million}}}")
}

/// The callers `app` and `mate`, who share $40.
fn team(agent: &Agent, agent_keys: &str) -> String {
    let callers = "teams: {shop: {budget: {usd: 40, per: lifetime}}}
callers:\n  mate: {key: mate-key, team: shop}\n";
    simple(agent, "team: shop", agent_keys).replace("callers:\n", callers)
}

fn served(replies: &[Reply]) -> usize {
    replies.iter().filter(|reply| reply.status == 200).count()
}

#[test]
fn a_hundred_at_once_with_room_for_ten_serve_ten_and_it_stays_spent() {
    let gated = Agent::gated(9, 91);
    let usher = Usher::start(&simple(&gated.0, "budget: {usd: 1, per: lifetime}", PRICE));
    let request = ask_with("hi", json!({"max_tokens": 91}));
    let replies = all_at_once(&usher, &gated, 100, 10, &request);
    assert_eq!((served(&replies), gated.0.calls().len()), (10, 10));
    assert_eq!(replies.iter().filter(|reply| reply.status == 402).count(), 90);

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
        let gated = Agent::gated(1, 1);
        let usher = Usher::start(&(simple(&gated.0, &caller, &agent_keys) + &more));
        let request = ask_with("hi", json!({"user": "new"}));
        assert_eq!(served(&all_at_once(&usher, &gated, 20, 2, &request)), 2, "{scope}");
        assert!(usher.chat(&request).error(402, "budget_exceeded").contains(scope));
    }
}

#[test]
fn fifty_uncapped_calls_at_once_on_an_unspent_budget_are_all_served() {
    let gated = Agent::gated(9, 20);
    let usher = Usher::start(&simple(&gated.0, "budget: {usd: 5, per: day}", &output_price(75)));
    let replies = all_at_once(&usher, &gated, 50, 2, &ask("hi"));
    assert_eq!(served(&replies), 50);
    assert!(gated.0.calls().iter().all(|call| call.json()["max_tokens"].as_u64() >= Some(16_384)));
}

#[test]
fn a_wait_for_holds_is_bounded_and_ends_in_a_refusal_that_can_be_retried() {
    let (agent, gate) = slow_on_request();
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 15000, per: lifetime}", ""));
    let mut slow = usher.begin(&ask_with("slow", json!({"max_tokens": 10_000})));
    agent.wait_for_calls(1);
    let request = ask_with("hi", json!({"max_tokens": 10_000}));
    let reply = usher.chat_with(&[("x-usher-timeout-ms", "8000")], &request);
    assert!(reply.error(429, "rate_limited").contains("0 tokens spent, 100"));
    assert_eq!(reply.header("retry-after"), "1");

    gate.open();
    read_until(&mut slow, "200 OK");
    usher.chat(&request).ok();
}

#[test]
fn a_caller_that_leaves_while_it_waits_is_neither_sent_nor_charged() {
    let (agent, gate) = slow_on_request();
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 1000, per: lifetime}", ""));
    let _slow = usher.begin(&ask("slow"));
    agent.wait_for_calls(1);
    drop(usher.begin(&ask("leaver")));
    usher.logged("request", 1);

    gate.open();
    usher.say("hi").ok();
    assert_eq!(agent.calls().len(), 2);
    eventually(|| usher.calls().len() == 2);
}

#[test]
fn teammates_are_served_while_one_callers_huge_call_runs() {
    for (per_million, dollars) in [(1, 30), (10, 20), (75, 20), (75, 30), (1000, 20), (1000, 30)] {
        let (agent, gate) = slow_on_request();
        let usher = Usher::start(&team(&agent, &output_price(per_million)));
        let cap = dollars * 1_000_000 / per_million / 128;
        let huge = ask_with("slow", json!({"n": 128, "max_tokens": cap}));
        let mut first = usher.begin(&huge);
        agent.wait_for_calls(1);
        let mut second = usher.begin(&huge);

        for request in [ask("hi"), ask_with("hi", json!({"max_tokens": 500})), ask("hi")] {
            usher.chat_as("mate-key", &request).ok();
        }
        assert_eq!(agent.calls().len(), 4, "${dollars} at ${per_million}");
        gate.open();
        read_until(&mut first, "200 OK");
        read_until(&mut second, "200 OK");
    }
}

#[test]
fn one_long_call_does_not_delay_its_callers_next_on_a_shared_budget() {
    for tokens in [60_000, 100_000, 200_000, 1_000_000] {
        let (agent, gate) = slow_on_request();
        let usher =
            Usher::start(&team(&agent, "").replace("usd: 40", &format!("tokens: {tokens}")));
        let _slow = usher.begin(&ask("slow"));
        agent.wait_for_calls(1);
        for key in [KEY, "mate-key"] {
            usher.chat_as(key, &ask("hi")).ok();
            let cap = agent.last_call().json()["max_tokens"].as_u64();
            assert!(cap.is_none_or(|cap| cap >= 16_384), "{cap:?} of {tokens}");
        }
        gate.open();
    }
}

#[test]
fn a_call_of_many_answers_may_take_all_of_a_budget_only_if_nobody_shares_it() {
    let agent = Agent::ok();
    let policy = team(&agent, &output_price(1000));
    let usher = Usher::start(&policy);
    let huge = ask_with("hi", json!({"n": 128, "max_tokens": 310}));
    assert!(
        usher.chat(&huge).error(402, "budget_exceeded").contains("lower `n` or the output cap")
    );
    usher.chat(&ask_with("hi", json!({"max_tokens": 39_900}))).ok();

    usher.reload(&policy.replace("mate-key, team: shop", "mate-key"));
    usher.chat(&huge).ok();
}

#[test]
fn a_budget_with_ample_room_leaves_the_request_as_it_came() {
    let agent = Agent::using(9, 12_000);
    for budget in ["usd: 100000", "usd: 20", "tokens: 200000"] {
        let caller = format!("budget: {{{budget}, per: day}}, rate: {{tokens: 20000/min}}");
        let usher = Usher::start(&simple(&agent, &caller, &output_price(75)));
        assert_eq!(usher.say("hi").ok().header("x-usher-max-tokens"), "");
        assert_eq!(agent.last_call().json(), ask("hi"));
    }
}

#[test]
fn a_budget_that_could_buy_only_a_stub_refuses_a_call_with_no_cap() {
    let agent = Agent::using(9, 1);
    let policy = simple(&agent, "budget: {tokens: 264, per: lifetime}", "");
    let usher = Usher::start(&policy.replace("264", "12"));
    usher.say("hi").error(402, "budget_exceeded");
    usher.reload(&policy);
    usher.say("hi").error(402, "budget_exceeded");
    assert!(agent.calls().is_empty());
    usher.chat(&ask_with("hi", json!({"max_tokens": 3}))).ok();
}

#[test]
fn a_request_with_no_cap_is_given_one_and_a_callers_own_is_kept() {
    let agent = Agent::using(9, 4991);
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 6000, per: lifetime}", ""));
    assert_eq!(usher.say("hi").ok().header("x-usher-max-tokens"), "5991");
    assert_eq!(agent.last_call().json()["max_tokens"], 5991);

    // 1000 are left: true usage is what counts.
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
fn the_cap_goes_in_the_field_that_the_agent_knows_and_only_without_ample_room() {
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
    assert_eq!(agent.last_call().json(), ask("hi"));

    usher.reload(&policy("budget: {tokens: 200, per: lifetime}"));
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
    let agent = Agent::using(500, 500);
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 1000, per: lifetime}", ""));
    assert_eq!(usher.say("hi").ok().header("x-usher-cost-usd"), "");
    usher.say("hi").error(402, "budget_exceeded");
    assert_eq!((&usher.total()["cost_usd"], &usher.total()["unpriced"]), (&Value::Null, &json!(1)));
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

/// `echo` with these keys, and the cheaper agent `small`.
fn with_cheaper(agent: &Agent, caller_keys: &str, agent_keys: &str) -> String {
    let small =
        format!("  small: {{openai: {{url: '{}'}}, {}}}\nrouting:", agent.url(), output_price(1));
    simple(agent, caller_keys, &format!("{agent_keys}, cheaper: small")).replace("routing:", &small)
}

#[test]
fn a_cheaper_agent_takes_a_call_that_the_callers_dollars_cannot_pay_for() {
    let agent = Agent::ok();
    let policy = with_cheaper(&agent, "budget: {usd: 0.1, per: day}", PRICE);
    let usher = Usher::start(&policy);
    assert_eq!(usher.say("hi").ok().header("x-usher-instead-of"), "echo");

    usher.reload(&policy.replace("usd: 0.1", "tokens: 100"));
    let reply = usher.say("hi");
    reply.error(402, "budget_exceeded");
    assert_eq!(reply.header("x-usher-instead-of"), "");
}

#[test]
fn a_cheaper_agent_takes_a_call_that_holds_block_only_after_it_has_waited() {
    let (agent, gate) = slow_on_request();
    let usher = Usher::start(&with_cheaper(&agent, "", "budget: {tokens: 1000, per: day}"));
    let _slow = usher.begin(&ask("slow"));
    agent.wait_for_calls(1);
    let mut patient = usher.begin(&ask("hi"));
    let hasty = usher.chat_with(&[("x-usher-timeout-ms", "8000")], &ask("hi"));
    assert_eq!(hasty.ok().header("x-usher-agent"), "small");
    gate.open();
    assert!(read_until(&mut patient, "\r\n\r\n").contains("x-usher-agent: echo"));
}
