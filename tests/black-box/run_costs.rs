//! The cost of a run or a task that made a call with no price.

use crate::support::*;

/// The agent `free` has no price.
fn policy(agent: &Agent, steps: &[&str]) -> String {
    let free = format!("  free: {{openai: {{url: '{}', model: free}}}}", agent.url());
    cast(agent, &["a"], &(flow(steps) + &free))
}

#[test]
fn one_unpriced_call_makes_the_cost_of_a_run_unknown() {
    let steps = ["one: {agent: a, input: x}", "two: {agent: [a, free], merge: all, input: x}"];
    let usher = Usher::start(&policy(&Agent::wrapping(), &steps));
    let reply = usher.chat(&to("flow", "x")).ok();
    assert_eq!(reply.header("x-usher-cost-usd"), "");

    let unknown = json!([null, true]);
    let run = usher.task(reply.header("x-usher-task-id"));
    let cost = |holder: &Value| pick(holder, ["cost_usd", "unpriced"]);
    assert_eq!(cost(&run), unknown);
    assert_eq!(cost(&usher.read("tasks")["tasks"][0]), unknown);
    assert_eq!([cost(&run["steps"][0]), cost(&run["steps"][1])], [json!(["1", false]), unknown]);
    assert_eq!(each(&run["steps"][1]["calls"], "cost_usd"), json!(["1", null]));
    assert_eq!(usher.agent("flow")["workflow"]["last_day_cost_usd"], Value::Null);
    eventually(|| usher.listed(&reply)["tree"]["requests"].as_array().map(Vec::len) == Some(5));
    assert_eq!(usher.listed(&reply)["tree"]["cost_usd"], Value::Null);

    let start = message("x", json!({"metadata": {"usher.target": "flow"}}));
    let metadata = usher.a2a("SendMessage", start).result()["task"]["metadata"].clone();
    assert!(metadata["usage"].is_object() && metadata["usher.cost_usd"].is_null(), "{metadata}");
}

#[test]
fn a_run_of_unpriced_calls_is_not_reported_as_free() {
    let usher = Usher::start(&policy(&Agent::wrapping(), &["one: {agent: free, input: x}"]));
    usher.chat(&to("flow", "x")).ok();
    assert_eq!(pick(&usher.total(), ["cost_usd", "unpriced"]), json!([null, 1]));
    assert!(!usher.run(&["usage", "--by", "caller"]).contains("$0"));
}

#[test]
fn a_call_that_an_unpriced_agent_refused_leaves_the_cost_known() {
    let agent = Agent::playing(|model, _| if model == "free" { Err(400) } else { Ok("ok".into()) });
    let usher = Usher::start(&policy(&agent, &["one: {agent: free, fallback: a, input: x}"]));
    assert_eq!(usher.chat(&to("flow", "x")).ok().header("x-usher-cost-usd"), "1");
}
