//! A caller is renamed, or its key goes to another. No such edit hands out a fresh budget.

use rustix::process::Signal;

use crate::support::*;

const OTHER_KEY: &str = "other-key-0123456789";
const THIRD_KEY: &str = "third-key-0123456789";

/// These callers and keys, each with room for three calls.
fn policy(agent: &Agent, callers: &[(&str, &str)]) -> String {
    let caller = |(name, keys): &(&str, &str)| {
        format!("  {name}: {{key: [{keys}], budget: {{usd: 3, per: lifetime}}}}\n")
    };
    format!(
        "callers:\n{}agents:\n  echo: {{openai: {{url: '{}'}}, price: {{per_call: 1}}}}\n\
         routing: {{fallback: echo}}\n",
        callers.iter().map(caller).collect::<String>(),
        agent.url()
    )
}

#[track_caller]
fn spend(usher: &Usher, key: &str, calls: usize) {
    for _ in 0..calls {
        usher.chat_as(key, &ask("hi")).ok();
    }
}

/// Spends the rest of a budget, which must be this many calls, and returns the refusal.
#[track_caller]
fn spend_last(usher: &Usher, key: &str, calls: usize) -> String {
    spend(usher, key, calls);
    usher.chat_as(key, &ask("hi")).error(402, "budget_exceeded")
}

fn audited(usher: &Usher, action: &str) -> Vec<Value> {
    let entries = usher.read("audit")["entries"].as_array().unwrap().clone();
    let wanted = entries.into_iter().rev().filter(|entry| entry["action"] == action);
    wanted.map(|entry| entry["detail"].clone()).collect()
}

#[test]
fn spend_follows_a_caller_through_every_kind_of_change_and_back() {
    let agent = Agent::ok();
    let usher = Usher::start(&policy(&agent, &[("first", KEY)]));
    spend(&usher, KEY, 1);
    usher.reload(&policy(&agent, &[("second", KEY)]));
    spend(&usher, KEY, 1);

    let applied = usher.api("PUT policy", usher.edited("second:", "third:")).ok().json();
    assert_eq!(applied["warnings"], json!([]));
    let budget = &usher.read("budgets")["budgets"][0];
    assert_eq!(pick(budget, ["name", "spent"]), json!(["third", "2"]));

    let project = usher.stop(Signal::KILL);
    project.write_policy(&policy(&agent, &[("fourth", KEY)]));
    let usher = Usher::serve(project);
    assert!(spend_last(&usher, KEY, 1).contains("caller `fourth`"));

    let base = json!({"base": usher.read("policy")["version"]});
    usher.api("POST policy/versions/1/rollback", base).ok();
    let budget = &usher.get("/v1/usage").ok().json()["budgets"][0];
    assert_eq!(pick(budget, ["name", "spent"]), json!(["first", "3"]));
    assert_eq!(each(&usher.calls().into(), "caller"), json!(["first", "second", "fourth"]));
    let renames = audited(&usher, "caller.rename").into();
    assert_eq!(each(&renames, "to"), json!(["second", "third", "fourth", "first"]));
    assert!(!usher.log_text().contains("removes a limit"));
}

#[test]
fn a_call_in_flight_and_a_later_correction_count_under_the_new_name() {
    let (agent, gate) = Agent::gated(1, 1);
    let usher = Usher::start(&policy(&agent, &[("old", KEY)]));
    std::thread::scope(|scope| {
        scope.spawn(|| usher.say("hi").ok());
        agent.wait_for_calls(1);
        usher.reload(&policy(&agent, &[("new", KEY)]));
        assert_eq!(usher.read("budgets")["budgets"][0]["held"], "1");
        gate.open();
    });
    let second = usher.say("hi").ok();
    spend_last(&usher, KEY, 1);

    usher.run(&["usage", "correct", second.header("x-usher-request-id"), "--cost", "0"]);
    spend_last(&Usher::serve(usher.stop(Signal::TERM)), KEY, 1);
}

#[test]
fn end_users_keys_and_tasks_follow_a_renamed_caller() {
    let (agent, gate) = Agent::gated(1, 1);
    let limits = "per_user: {budget: {usd: 1, per: lifetime}}";
    let named = |name| simple(&agent, limits, "price: {per_call: 1}").replace("app:", name);
    let by = |user| ask_with("hi", json!({"user": user}));
    let usher = Usher::start(&named("old:"));
    let made = usher.run(&["keys", "create", "old"]);
    let task = usher.submit(&by("ana"));
    agent.wait_for_calls(1);

    usher.reload(&named("new:"));
    gate.open();
    usher.task_once(&task, "completed");
    usher.chat_as(made.trim(), &by("bo")).ok();
    let listed = &usher.read("keys")["keys"][0];
    assert_eq!(pick(listed, ["caller", "state"]), json!(["new", "active"]));

    let usher = Usher::serve(usher.stop(Signal::TERM));
    for user in ["ana", "bo"] {
        let refusal = usher.chat(&by(user)).error(402, "budget_exceeded");
        assert!(refusal.contains(&format!("`new/{user}`")), "{refusal}");
    }
    usher.task_once(&usher.submit(&by("cy")), "completed");
    usher.chat(&by("cy")).error(402, "budget_exceeded");
}

#[test]
fn a_run_goes_on_and_is_charged_under_its_callers_new_name() {
    let (agent, gate) = Agent::gated(1, 1);
    let steps =
        flow(&["one: {agent: echo, input: a}", "two: {agent: echo, input: b, needs: [one]}"]);
    let named =
        |name| policy(&agent, &[(name, KEY)]).replace("routing:", &format!("{steps}routing:"));
    let usher = Usher::start(&named("old"));
    let run = usher.submit(&to("flow", "hi"));
    agent.wait_for_calls(1);
    usher.reload(&named("new"));
    gate.open();
    usher.task_once(&run, "completed");
    spend_last(&Usher::serve(usher.stop(Signal::TERM)), KEY, 1);
}

#[test]
fn callers_that_swap_keys_have_swapped_names() {
    let agent = Agent::ok();
    let usher = Usher::start(&policy(&agent, &[("a", KEY), ("b", OTHER_KEY)]));
    let made = usher.run(&["keys", "create", "a"]);
    spend(&usher, KEY, 3);
    spend(&usher, OTHER_KEY, 1);
    usher.reload(&policy(&agent, &[("a", OTHER_KEY), ("b", KEY)]));
    assert!(spend_last(&usher, KEY, 0).contains("`b`"));
    assert!(spend_last(&usher, made.trim(), 0).contains("`b`"));
    assert!(spend_last(&usher, OTHER_KEY, 2).contains("`a`"));
}

#[test]
fn a_new_caller_with_a_renamed_ones_old_name_has_its_own_budget() {
    let agent = Agent::ok();
    let usher = Usher::start(&policy(&agent, &[("a", KEY)]));
    spend(&usher, KEY, 2);
    usher.reload(&policy(&agent, &[("b", KEY), ("a", OTHER_KEY)]));
    spend(&usher, OTHER_KEY, 1);
    let usher = Usher::serve(usher.stop(Signal::TERM));
    spend_last(&usher, KEY, 1);
    spend_last(&usher, OTHER_KEY, 2);
}

#[test]
fn a_key_that_moves_takes_its_callers_spend_along_once() {
    let agent = Agent::ok();
    let before = policy(&agent, &[("a", &format!("{KEY}, {THIRD_KEY}")), ("b", OTHER_KEY)]);
    let after = policy(&agent, &[("a", THIRD_KEY), ("b", &format!("{OTHER_KEY}, {KEY}"))]);
    let usher = Usher::start(&before);
    let spent = || each(&usher.read("budgets")["budgets"], "spent");
    spend(&usher, KEY, 1);
    spend(&usher, OTHER_KEY, 1);
    usher.reload(&after);
    assert_eq!(spent(), json!(["1", "2"]));
    assert_eq!(audited(&usher, "caller.inherit"), [json!({"from": "a", "to": "b"})]);

    usher.reload(&before);
    usher.reload(&after);
    assert_eq!(spent(), json!(["2", "2"]));
    spend_last(&usher, KEY, 1);
    assert_eq!(usher.total()["requests"], 3);
}

#[test]
fn neither_a_new_key_nor_a_time_away_resets_a_budget() {
    let agent = Agent::ok();
    let usher = Usher::start(&policy(&agent, &[("a", KEY)]));
    spend(&usher, KEY, 3);
    for (name, key) in [("a", OTHER_KEY), ("b", OTHER_KEY), ("b", THIRD_KEY)] {
        usher.reload(&policy(&agent, &[("stranger", "stranger-key-0123456789")]));
        usher.reload(&policy(&agent, &[(name, key)]));
        spend_last(&usher, key, 0);
    }
}

#[test]
fn a_key_is_known_by_its_value_whatever_variable_holds_it() {
    let agent = Agent::ok();
    let project = Project::new(&policy(&agent, &[("old", "'${OLD_KEY}'")]));
    let usher = Usher::serve(project.with_variable("OLD_KEY", KEY).with_variable("NEW_KEY", KEY));
    spend(&usher, KEY, 2);
    usher.reload(&policy(&agent, &[("new", "'${NEW_KEY}'")]));
    spend_last(&usher, KEY, 1);
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(KEY));
    assert!(!usher.stores(KEY) && !usher.stores(&hash));
}

#[test]
fn a_store_with_no_roster_goes_by_its_history() {
    let agent = Agent::ok();
    let callers = [("old", KEY), ("by-variable", "'${OTHER}'"), ("gone", THIRD_KEY)];
    let usher =
        Usher::serve(Project::new(&policy(&agent, &callers)).with_variable("OTHER", OTHER_KEY));
    let [kept, ended] = ["old", "gone"].map(|name| usher.run(&["keys", "create", name]));
    spend(&usher, KEY, 2);
    spend(&usher, OTHER_KEY, 1);
    usher.reload(&policy(&agent, &callers[..2]));
    let project = usher.stop(Signal::TERM);
    let forget = "DELETE FROM settings WHERE name = 'callers'; \
                  UPDATE keys SET caller_id = NULL, revoked_ms = NULL, is_ended = 0";
    project.database().execute_batch(forget).unwrap();

    let callers = [("new", KEY), ("newer", "'${OTHER}'"), ("gone", THIRD_KEY)];
    project.write_policy(&policy(&agent, &callers));
    let usher = Usher::serve(project);
    spend_last(&usher, kept.trim(), 1);
    spend_last(&usher, OTHER_KEY, 2);
    usher.chat_as(ended.trim(), &ask("hi")).error(401, "unauthenticated");
}
