//! `price_catalogue`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;

use crate::support::*;

/// A dollar for a thousand tokens of input, and twice that in a call of over a thousand.
fn prices(max_output: u64) -> Value {
    json!({
        "sample_spec": {"input_cost_per_token": "the cost"},
        "broken": {"input_cost_per_token": "free"},
        "big": {
            "input_cost_per_token": 1e-3,
            "input_cost_per_token_above_1k_tokens": 2e-3,
            "output_cost_per_token": 1e-3,
            "max_output_tokens": max_output,
        },
    })
}

/// Reports as many tokens of input as its message says.
fn counting() -> Agent {
    Agent::new(|call, wire| {
        let input = call.json()["messages"][0]["content"].as_str().unwrap().parse().unwrap();
        wire.answer(call, usage(input, 0));
    })
}

fn policy(agent: &Agent, budget: u32, catalogue: &str) -> String {
    let models =
        "models: {big: {}, alias: {priced_as: big}, own: {priced_as: big, price: {per_call: 7}}}";
    let caller = format!("budget: {{usd: {budget}, per: day}}");
    simple(agent, &caller, models) + &format!("price_catalogue: '{catalogue}'")
}

fn cost(usher: &Usher, model: &str, input: &str) -> String {
    usher.chat(&to(model, input)).ok().header("x-usher-cost-usd").to_owned()
}

#[test]
fn a_catalogue_gives_prices_and_tiers_and_the_ledger_keeps_the_one_that_was_used() {
    let agent = counting();
    let project = Project::new(&policy(&agent, 1000, "prices.json"));
    project.write("prices.json", format!("\u{feff}{:#}", prices(500)).replace('\n', "\r\n"));
    let usher = Usher::serve(project);
    assert_eq!(cost(&usher, "big", "1000"), "1");
    assert_eq!(cost(&usher, "alias", "2000"), "4");
    assert_eq!(cost(&usher, "own", "2000"), "7");
    let calls = usher.calls();
    assert!(calls[0]["price"].as_str().unwrap().starts_with("input=1000 "), "{calls:?}");
    assert!(calls[1]["price"].as_str().unwrap().starts_with("input=2000 "), "{calls:?}");

    usher.after(|| usher.write("prices.json", prices(500).to_string().replace("0.001", "0.003")));
    assert_eq!(cost(&usher, "big", "1000"), "3");
    assert_eq!(usher.total()["cost_usd"], "15");
}

#[test]
fn a_models_output_limit_is_all_that_is_held_so_a_small_budget_adds_no_cap() {
    for (limit, cap_is_added) in [(500, false), (100_000, true)] {
        let agent = counting();
        let project = Project::new(&policy(&agent, 5, "prices.json"));
        project.write("prices.json", prices(limit).to_string());
        Usher::serve(project).chat(&to("big", "1")).ok();
        assert_eq!(agent.last_call().json()["max_tokens"].is_number(), cap_is_added);
    }
}

#[test]
fn a_model_that_a_file_lacks_is_a_mistake_under_a_dollar_budget() {
    let project = Project::new(&policy(&counting(), 5, "prices.json").replace("{big:", "{bigg:"));
    project.write("prices.json", prices(500).to_string());
    assert!(project.fail(&["check"]).contains("no `bigg`"));
    project.write("prices.json", "<html>");
    assert!(project.fail(&["check"]).contains("prices.json: this is not a JSON object"));
}

#[test]
fn a_url_that_fails_leaves_the_last_good_list_and_without_one_nothing_runs_unpriced() {
    let is_up = Arc::new(AtomicBool::new(false));
    let serving = Arc::clone(&is_up);
    let host = Agent::new(move |_, wire| match serving.load(Relaxed) {
        true => wire.reply(200, "", prices(500)),
        false => wire.reply(200, "", "<html>Blocked</html>"),
    });
    let agent = counting();
    let usher = Usher::start(&policy(&agent, 1000, &host.url()));
    assert!(usher.chat(&to("big", "1000")).error(503, "unavailable").contains("no price"));
    assert!(agent.calls().is_empty());

    is_up.store(true, Relaxed);
    let usher = Usher::serve(usher.stop(Signal::TERM));
    assert_eq!(cost(&usher, "big", "1000"), "1");

    is_up.store(false, Relaxed);
    let usher = Usher::serve(usher.stop(Signal::TERM));
    usher.logged("cannot fetch the price catalogue", 1);
    assert_eq!(cost(&usher, "big", "1000"), "1");
}

#[test]
fn dearer_reasoning_and_a_search_models_search_are_charged() {
    let agent = Agent::new(|call, wire| {
        let mut used = usage(0, 1000);
        used["completion_tokens_details"] = json!({"reasoning_tokens": 500});
        wire.answer(call, used);
    });
    let mut list = prices(5000);
    list["big"]["output_cost_per_reasoning_token"] = 3e-3.into();
    list["big-search-preview"] =
        json!({"input_cost_per_token": 0, "search_context_cost_per_query": {"low": 0.25}});
    let project = Project::new(
        &policy(&agent, 1000, "prices.json")
            .replace("alias: {priced_as: big", "alias: {priced_as: big-search-preview"),
    );
    project.write("prices.json", list.to_string());
    let usher = Usher::serve(project);
    assert_eq!(["big", "alias", "own"].map(|model| cost(&usher, model, "1")), ["2", "0.25", "7"]);
}
