//! A price belongs to a model.

use crate::support::*;

const MODELS: &str = "models: {small: {price: {per_call: 1}}, large: {price: {per_call: 20}}}";

/// The model that the agent was sent for `asked`, and what that cost.
fn served(usher: &Usher, agent: &Agent, asked: &str) -> Value {
    let reply = usher.chat(&to(asked, "hi")).ok();
    json!([agent.last_call().json()["model"], reply.header("x-usher-cost-usd")])
}

#[test]
fn each_model_is_held_charged_and_recorded_at_its_own_price() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "budget: {usd: 30, per: lifetime}", MODELS));
    assert_eq!(served(&usher, &agent, "large"), json!(["large", "20"]));
    usher.chat(&to("large", "hi")).error(402, "budget_exceeded");
    for asked in ["small", "auto", "echo"] {
        assert_eq!(served(&usher, &agent, asked), json!(["small", "1"]));
    }
    assert!(usher.chat(&to("huge", "hi")).error(404, "not_found").contains("small, large"));

    assert_eq!(each(&json!(usher.calls()), "model"), json!(["large", "small", "small", "small"]));
    let by_model = || usher.json(&["usage", "--by", "model"])["rows"].clone();
    assert_eq!(each(&by_model(), "model"), json!(["large", "small"]));
    assert_eq!(each(&by_model(), "cost_usd"), json!(["20", "3"]));

    usher.reload(&simple(&agent, "", &MODELS.replace("20", "7")));
    usher.run(&["usage", "reprice", "echo"]);
    assert_eq!(each(&by_model(), "cost_usd"), json!(["7", "3"]));
}

#[test]
fn the_agents_own_model_and_price_stand_for_what_is_not_listed() {
    let agent = Agent::ok();
    let keys = "price: {per_call: 2}, models: {large: {price: {per_call: 20}}, plain: {}}";
    let usher = Usher::start(&simple(&agent, "", keys).replace("{url", "{model: usual, url"));
    assert_eq!(served(&usher, &agent, "huge"), json!(["usual", "2"]));
    assert_eq!(served(&usher, &agent, "plain"), json!(["plain", "2"]));
    assert_eq!(served(&usher, &agent, "large"), json!(["large", "20"]));
}

#[test]
fn a_callers_model_reaches_only_an_agent_that_charges_nothing_for_it() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", "price: {per_call: 1}"));
    assert_eq!(served(&usher, &agent, "dear"), json!(["auto", "1"]));
    usher.reload(&simple(&agent, "", "price: free"));
    assert_eq!(served(&usher, &agent, "dear"), json!(["dear", "0"]));
    assert_eq!(each(&json!(usher.calls()), "model"), json!([null, "dear"]));
}

#[test]
fn a_provider_that_needs_the_withheld_model_is_explained() {
    let error = json!({"error": {"message": "The model `auto` does not exist"}});
    let agent = Agent::new(move |_, wire| wire.reply(404, "", &error));
    let usher = Usher::start(&simple(&agent, "", PRICE));
    assert!(usher.chat(&to("dear", "hi")).error(404, "model_not_found").contains("`models`"));
}

#[test]
fn a_dollar_budget_may_not_reach_a_model_with_no_price() {
    let models = MODELS.replace("{price: {per_call: 20}}", "{}");
    let project = Project::new(&simple(&Agent::ok(), "budget: {usd: 5, per: day}", &models));
    assert!(project.fail(&["check"]).contains("has no price"));
}
