//! Rate limits refuse what is over them, and nothing else.

use crate::support::*;

#[test]
fn a_request_rate_allows_its_burst_and_counts_every_request() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "rate: {requests: 3/hour}", ""));
    let first = usher.say("hi").ok();
    let headers = ["limit", "remaining", "reset"]
        .map(|name| first.header(&format!("x-ratelimit-{name}-requests")));
    assert_eq!(headers, ["3", "2", "20m0s"]);
    Reply::from(usher.post("/v1/route").bearer_auth(KEY).json(&ask("hi"))).ok();
    usher.chat(&json!({})).error(400, "invalid_request");

    let refused = usher.say("hi");
    assert!(refused.error(429, "rate_limited").contains("3/hour"));
    assert!((1000..=1200).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    assert_eq!(refused.header("x-ratelimit-remaining-requests"), "0");
}

#[test]
fn teams_and_agents_share_their_rates_between_callers() {
    let agent = Agent::ok();
    for (scope, team, agent_keys) in
        [("team", "rate: {requests: 2/hour}", ""), ("agent", "", "rate: {requests: 2/hour}")]
    {
        let policy = simple(&agent, "team: shop", agent_keys)
            .replace("agents:", "  other: {key: other-key, team: shop}\nagents:");
        let usher = Usher::start(&format!("{policy}teams: {{shop: {{{team}}}}}"));
        usher.say("hi").ok();
        usher.chat_as("other-key", &ask("hi")).ok();
        assert!(usher.say("hi").error(429, "rate_limited").starts_with(scope));
    }
}

#[test]
fn a_slot_lasts_as_long_as_the_call() {
    let limit = "rate: {concurrent: 1}";
    for (caller, agent_keys, team) in [(limit, "", ""), ("", limit, ""), ("", "", limit)] {
        let (agent, gate) = Agent::gated(1, 1);
        let policy = simple(&agent, &format!("team: shop, {caller}"), agent_keys);
        let usher = Usher::start(&format!("{policy}teams: {{shop: {{{team}}}}}"));
        let mut first = usher.begin(&ask_for_stream());
        agent.wait_for_calls(1);
        assert!(usher.say("hi").error(429, "rate_limited").contains("1 calls at once"));

        gate.open();
        read_until(&mut first, "[DONE]");
        for _ in 0..20 {
            usher.say("hi").ok();
        }
    }
}

#[test]
fn slots_and_holds_come_back_after_timeouts_and_aborts() {
    let agent = Agent::new(|call, wire| match call.body.contains("hang") {
        true => wire.wait_for_hangup(),
        false => wire.answer(call, usage(1, 1)),
    });
    let caller = "rate: {concurrent: 2}, budget: {tokens: 2500, per: lifetime}";
    let usher =
        Usher::start(&simple(&agent, caller, "rate: {concurrent: 2}, timeouts: {first_byte: 2s}"));
    let hanging = ask_with("hang", json!({"max_tokens": 1000}));

    let stream = ask_with("hang", json!({"max_tokens": 1000, "stream": true}));
    let leavers = [usher.begin(&stream), usher.begin(&stream)];
    agent.wait_for_calls(2);
    drop(leavers);
    usher.logged("request", 2);
    for mut waiter in [usher.begin(&hanging), usher.begin(&hanging)] {
        assert!(read_until(&mut waiter, "\r\n").contains("504"));
    }
    usher.chat(&ask_with("hi", json!({"max_tokens": 2400}))).ok();
}

#[test]
fn a_token_rate_follows_true_usage() {
    let agent = Agent::using(10, 590);
    let usher = Usher::start(&simple(&agent, "rate: {tokens: 1000/day}", ""));
    assert_eq!(usher.say("hi").ok().header("x-ratelimit-limit-tokens"), "1000");
    usher.say("hi").ok();
    assert!(usher.say("hi").error(429, "rate_limited").contains("token rate"));

    let hopeless = usher.say(&"word ".repeat(2000));
    assert!(hopeless.error(429, "rate_limited").contains("can never fit"));
    assert_eq!(hopeless.header("x-should-retry"), "false");
}

#[test]
fn a_picture_is_not_counted_as_text() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "rate: {tokens: 50000/min}", ""));
    let picture = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", "QUJD".repeat(500_000))}});
    let content = json!([{"type": "text", "text": "What is this?"}, picture]);
    usher.chat(&json!({"messages": [{"role": "user", "content": content}]})).ok();
}

#[test]
fn connections_beyond_the_cap_get_503() {
    let (agent, gate) = Agent::gated(1, 1);
    let usher = Usher::start(&(simple(&agent, "", "") + "limits: {max_connections: 2}"));
    let mut open = [usher.begin(&ask("hi")), usher.begin(&ask("hi"))];
    agent.wait_for_calls(2);
    assert!(usher.say("hi").error(503, "unavailable").contains("connections"));
    usher.get("/healthz").ok();
    gate.open();
    open.iter_mut().for_each(|socket| drop(read_until(socket, "200 OK")));
}
