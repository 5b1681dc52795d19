//! A trigger may have been a user's message, so only admins and the local commands read one.

use crate::support::*;

const MESSAGE: &str = "I am Wilhelmina, and the voucher that you promised never came";
const NAME: &str = "Wilhelmina";
const NEARLY: &str = "the voucher that you promised never came";

/// A gateway in which a user's message has become a trigger of an agent's skill and of a tool.
fn with_the_message_as_a_trigger(agent: &Agent, server: &Agent) -> Usher {
    let tool = format!(
        "agents:\n  docs: {{mcp: {{url: '{}'}}, skills: {{search: {{text_argument: text, triggers: [Find a page]}}}}}}\n",
        server.url()
    );
    let policy = shop(agent, "threshold: 0.75").replace("agents:\n", &tool);
    let usher = Usher::start(&(policy + RECORDING));
    for (agent, skill) in [("billing", "refund"), ("docs", "search")] {
        let trigger = json!({"agent": agent, "skill": skill, "text": MESSAGE});
        usher.api("POST policy/triggers", trigger).ok();
    }
    usher
}

#[test]
fn no_caller_is_shown_a_trigger() {
    let usher = with_the_message_as_a_trigger(&Agent::ok(), &Agent::mcp(&["search"]));
    let routed = Reply::from(usher.post("/v1/route").bearer_auth(KEY).json(&ask(NEARLY))).ok();
    assert!(routed.json()["candidates"][0]["similarity"].as_f64().unwrap() > 0.5);

    let off_topic = "Wilhelm Tell shot an apple";
    let card = usher.a2a("GetExtendedAgentCard", json!({}));
    let replies = [
        (routed, "refund"),
        (usher.say(off_topic), "candidates"),
        (usher.a2a("SendMessage", message(off_topic, json!({}))), "no agent fits"),
        (usher.call_tool("ask", json!({"message": off_topic})), "no agent fits"),
        (usher.call_tool("find_tools", json!({"query": NEARLY})), "docs__search"),
        (usher.rpc_as(KEY, "/mcp", "tools/list", json!({})), "billing/refund"),
        (usher.get("/v1/models"), "billing/refund"),
        (card, "billing/refund"),
        (usher.a2a("agent/getAuthenticatedExtendedCard", json!({})), "billing/refund"),
    ];
    for (reply, expected) in replies {
        assert!(reply.text.contains(expected), "no {expected} in {}", reply.text);
        for trigger in [NAME, "money back", "charged twice", "to Paris", "my seat", "Find a page"] {
            assert!(!reply.text.contains(trigger), "{}", reply.text);
        }
    }
    assert!(usher.run(&["route", NEARLY]).contains(MESSAGE));
    assert_eq!(usher.json(&["route", NEARLY])["candidates"][0]["nearest_trigger"], MESSAGE);
}

#[test]
fn the_read_only_role_is_shown_no_trigger_in_a_decision() {
    let usher = with_the_message_as_a_trigger(&Agent::ok(), &Agent::mcp(&["search"]));
    let id = usher.listed(&usher.say(NEARLY))["id"].as_str().unwrap().to_owned();
    for call in ["POST route", "GET requests", &format!("GET requests/{id}")] {
        let seen_by = |key| usher.api_as(key, call, json!({"text": NEARLY})).ok().text;
        assert!(seen_by(ADMIN_KEY).contains(MESSAGE), "{call}");
        let seen = seen_by(VIEWER_KEY);
        assert!(seen.contains("similarity") && !seen.contains(NAME), "{call}: {seen}");
    }
}

#[test]
fn the_read_only_role_is_shown_no_trigger_in_the_policy_its_history_or_the_agents() {
    let usher = with_the_message_as_a_trigger(&Agent::ok(), &Agent::mcp(&["search"]));
    let styles = "      seats:
        counter_examples: &mine ['Wilhelmina''s \"seat\"']
        triggers:
          - >
            Wilhelmina wants
            a seat, says Wilhelmina
          - Move Wilhelmina
            and Wilhelmina's bags
      bags: {triggers: *mine}
      flights:";
    usher.api("PUT policy", usher.edited("      flights:", styles)).ok();
    for path in ["agents", "policy", "policy/versions/1", "policy/versions/2", "policy/versions/4"]
    {
        assert!(usher.read(path).to_string().contains(NAME), "{path}");
        let seen = usher.admin_get(&format!("/api/{path}"), VIEWER_KEY).ok().text;
        assert!(seen.contains("disputed charges") && !seen.contains(NAME), "{path}: {seen}");
    }
    let lines = |key| {
        let policy = usher.admin_get("/api/policy", key).json();
        policy["text"].as_str().unwrap().lines().count()
    };
    assert_eq!(lines(VIEWER_KEY), lines(ADMIN_KEY));
    assert!(!usher.read("audit").to_string().contains(NAME) && !usher.log_text().contains(NAME));
}
