//! Agents that are registered at run time.

use rustix::process::Signal;

use crate::support::*;

fn no_agents(caller_keys: &str) -> String {
    format!("callers: {{app: {{key: {KEY}, {caller_keys}}}}}\n")
}

#[test]
fn a_url_is_enough_and_the_agent_outlasts_reloads_and_restarts_until_it_is_removed() {
    let agent = Agent::a2a_ok();
    let usher = Usher::start(&no_agents(""));
    let section = json!({"a2a": {"url": agent.url(), "key": "agent-secret"}});
    assert_eq!(usher.api_as(VIEWER_KEY, "PUT agents/travel", section.clone()).status, 403);
    assert_eq!([0, 1].map(|_| usher.api("PUT agents/travel", section.clone()).status), [201, 204]);
    let flight = "Book me a flight to Paris";
    assert_eq!(usher.say(flight).ok().route(), "travel/flights by similarity");

    usher.reload(&no_agents("team: shop"));
    let usher = Usher::serve(usher.stop(Signal::KILL));
    usher.say(flight).ok();
    assert_eq!(agent.last_call().headers["authorization"], "Bearer agent-secret");
    assert!(!usher.stores("agent-secret") && usher.agent("travel")["registered"] == true);

    assert_eq!([0, 1].map(|_| usher.api("DELETE agents/travel", json!({})).status), [204, 404]);
    usher.say(flight).error(422, "no_route");
    let audit = usher.read("audit").to_string();
    assert!(audit.contains("agent.register") && audit.contains("agent.remove"));
}

#[test]
fn a_lease_runs_out_without_heartbeats() {
    let agent = Agent::ok();
    let usher = Usher::start(&no_agents(""));
    let section = json!({"openai": {"url": agent.url()}});
    usher.api("PUT agents/lasting?lease=1h", section.clone());
    usher.api("PUT agents/brief?lease=1s", section);
    eventually(|| usher.agent("brief").is_null());
    assert_eq!(usher.api("POST agents/brief/heartbeat", json!({})).status, 404);
    let left = || usher.agent("lasting")["lease_seconds"].as_f64().unwrap();
    let before = left();
    assert_eq!(usher.api("POST agents/lasting/heartbeat", json!({})).status, 204);
    assert!(left() > before);
}

#[test]
fn a_registration_is_checked_like_the_policy_and_reaches_nothing_on_the_machine() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "budget: {usd: 1, per: day}", "price: free"));
    let url = agent.url();
    for (name, section, cause) in [
        ("new", json!({"mcp": {"command": ["true"]}}), "only the policy"),
        ("new", json!({"openai": {"url": url, "key": "${HOME}"}}), "only the policy"),
        ("new", json!({"openai": {"url": url}, "skills_from": "."}), "only the policy"),
        ("new", json!({"openai": {"url": url}, "prise": "free"}), "did you mean `price`"),
        ("new", json!({"openai": {"url": url}}), "has no price"),
        ("new", json!({"price": "free"}), "exactly one of"),
        ("auto", json!({"openai": {"url": url}, "price": "free"}), "cannot be a name"),
        ("echo", json!({"openai": {"url": url}, "price": "free"}), "has an agent of this name"),
    ] {
        let reply = usher.api(&format!("PUT agents/{name}"), section);
        assert!(reply.status == 422 && reply.text.contains(cause), "{}", reply.text);
    }
    assert_eq!(usher.api("DELETE agents/echo", json!({})).status, 404);
}

#[test]
fn a_registration_that_a_new_policy_rules_out_is_left_out_of_it() {
    let agent = Agent::ok();
    let usher = Usher::start(&no_agents(""));
    usher.api("PUT agents/unpriced", json!({"openai": {"url": agent.url()}}));
    usher.reload(&no_agents("budget: {usd: 1, per: day}"));
    assert!(usher.agent("unpriced").is_null());
    assert_eq!(usher.logged("a registered agent does not fit", 1)[0]["agent"], "unpriced");
}
