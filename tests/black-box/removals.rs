//! A change of policy removes a caller or a limit.

use rustix::process::Signal;

use crate::support::*;

fn with_callers(agent: &Agent, callers: &str) -> String {
    simple(agent, "", "").replace("callers:\n", &format!("callers:\n{callers}"))
}

fn latest(usher: &Usher, action: &str) -> Value {
    usher.read("policy/versions");
    let entries = usher.read("audit")["entries"].as_array().unwrap().clone();
    entries.into_iter().find(|entry| entry["action"] == action).unwrap_or_default()
}

fn roll_back(usher: &Usher, number: u32) {
    let base = json!({"base": usher.read("policy")["version"]});
    usher.api(&format!("POST policy/versions/{number}/rollback"), base).ok();
}

#[test]
fn a_removed_callers_keys_end_for_good_however_it_is_removed() {
    let agent = Agent::ok();
    let [without, with] = ["", "  temp: {}\n"].map(|callers| with_callers(&agent, callers));
    let mut usher = Usher::start(&without);
    let kept = usher.run(&["keys", "create", "app"]);
    usher.reload(&with);
    for (way, actor) in
        [("disk", "file"), ("api", "admin"), ("rollback", "admin"), ("start", "file")]
    {
        let made = usher.json(&["keys", "create", "temp", "--name", way]);
        let key = made["key"].as_str().unwrap();
        usher.chat_as(key, &ask("hi")).ok();
        match way {
            "disk" => usher.reload(&without),
            "api" => {
                let edit = usher.edited("  temp: {}\n", "");
                let checked = usher.api("POST policy/check", json!({"text": edit["text"]})).json();
                assert_eq!(checked["removes"]["keys"], json!(["the key `api` of caller `temp`"]));
                usher.after(|| drop(usher.api("PUT policy", edit).ok()));
            }
            "rollback" => drop(usher.after(|| roll_back(&usher, 1))),
            _ => {
                let project = usher.stop(Signal::TERM);
                project.write_policy(&without);
                usher = Usher::serve(project);
            }
        }
        for listing in [usher.read("keys"), usher.json(&["keys", "list"])] {
            assert_eq!(listing["keys"].as_array().unwrap().last().unwrap()["state"], "ended");
        }
        let entry = latest(&usher, "key.end");
        assert_eq!([&entry["actor"], &entry["detail"]["id"]], [&json!(actor), &made["id"]]);

        usher.reload(&with);
        let refusal = usher.chat_as(key, &ask("hi")).error(401, "unauthenticated");
        assert!(refusal.contains("ended"), "{way}: {refusal}");
    }
    usher.chat_as(kept.trim(), &ask("hi")).ok();
}

#[test]
fn the_next_holder_of_a_name_gets_no_task_or_reply_of_the_last() {
    let agent = Agent::ok();
    let policy = simple(&agent, "", "");
    let usher = Usher::start(&policy);
    let task = usher.submit(&ask("private"));
    usher.task_once(&task, "completed");
    usher.chat_with(&[("idempotency-key", "one")], &ask("hi")).ok();

    let new_key = "next-key-0123456789";
    usher.reload(&policy.replace("app:", "other:").replace(KEY, "other-key-0123456789"));
    usher.reload(&policy.replace(KEY, new_key));
    let get = |path: &str| {
        Reply::from(
            Usher::client().get(format!("http://{}{path}", usher.address)).bearer_auth(new_key),
        )
    };
    get(&format!("/v1/tasks/{task}")).error(404, "not_found");
    assert_eq!(get("/v1/tasks").ok().json()["tasks"], json!([]));
    let again = usher.post("/v1/chat/completions").header("idempotency-key", "one");
    Reply::from(again.bearer_auth(new_key).json(&ask("hi"))).ok();
    assert_eq!(agent.calls().len(), 3);
}

#[test]
fn a_removed_callers_run_does_not_go_on_as_the_next_holder_of_its_name() {
    let (agent, gate) = Agent::gated(1, 1);
    let policy = cast(
        &agent,
        &["echo"],
        &flow(&["one: {agent: echo, input: a}", "two: {agent: echo, input: b, needs: [one]}"]),
    );
    let usher = Usher::start(&policy);
    let run = usher.submit(&to("flow", "hi"));
    agent.wait_for_calls(1);
    usher.reload(&policy.replace(&format!("  app: {{key: {KEY}}}\n"), ""));
    usher.reload(&policy.replace(KEY, "next-key-0123456789"));
    gate.open();
    let state = || usher.read(&format!("tasks/{run}"))["state"].as_str().unwrap().to_owned();
    eventually(|| !["queued", "working"].contains(&state().as_str()));
    assert_ne!(state(), "completed");
    assert_eq!(agent.calls().len(), 1);
}

#[test]
fn neither_half_a_save_nor_a_command_with_another_policy_ends_a_key() {
    let agent = Agent::ok();
    let half = format!(
        "agents:\n  echo: {{openai: {{url: '{}'}}}}\nrouting: {{fallback: echo}}\n",
        agent.url()
    );
    let whole = format!("{half}callers:\n  app: {{}}\n");
    let usher = Usher::start(&whole);
    let key = usher.run(&["keys", "create", "app"]);

    usher.write("other.yaml", Project::policy_text(&format!("{half}callers:\n  other: {{}}\n")));
    usher.run(&["keys", "create", "other", "--config", "other.yaml"]);
    usher.run(&["keys", "list", "--config", "other.yaml"]);

    usher.write_policy(&half);
    usher.logged("the policy file may be half saved", 1);
    usher.reload(&format!("{whole}# Saved.\n"));
    usher.chat_as(key.trim(), &ask("hi")).ok();

    usher.reload(&half);
    assert_eq!(usher.read("keys")["keys"][0]["state"], "ended");
}

const LIMITED: &str = "
rate: {concurrent: 90}
budget: {usd: 900, per: month}
teams:
  shop: {budget: {usd: 500, per: month}}
  free: {}
callers:
  app:
    team: shop
    rate: {requests: 60/min, tokens: 9000/min}
    budget: [{usd: 5, tokens: 7000, per: day}, {usd: 50, per: month}]
    per_user: {budget: {usd: 1, per: day}, rate: {concurrent: 2}}
agents:
  echo:
    openai: {url: 'http://127.0.0.1:1/v1'}
    price: {per_call: 1}
    budget: {usd: 70, per: week}
  tools:
    mcp: {url: 'http://127.0.0.1:1/mcp'}
    price: {per_call: 1}
    skills: {add: {rate: {requests: 3/min}}}
";

#[test]
fn the_editor_names_each_limit_that_a_draft_removes() {
    let usher = Usher::start(LIMITED);
    for (old, new, removed) in [
        ("rate: {concurrent: 90}", "", "the gateway loses its limit of 90 concurrent calls"),
        ("budget: {usd: 900, per: month}", "", "the gateway loses its budget of $900 per month"),
        ("budget: {usd: 500, per: month}", "", "team `shop` loses its budget of $500 per month"),
        ("team: shop", "", "caller `app` leaves team `shop`, and its budget of $500 per month"),
        (
            "team: shop",
            "team: free",
            "caller `app` leaves team `shop`, and its budget of $500 per month",
        ),
        ("requests: 60/min, ", "", "caller `app` loses its rate of 60/min for requests"),
        (", tokens: 9000/min", "", "caller `app` loses its rate of 9000/min for tokens"),
        ("tokens: 7000, ", "", "caller `app` loses its budget of 7000 tokens per day"),
        ("usd: 5, ", "", "caller `app` loses its budget of $5 per day"),
        (", {usd: 50, per: month}", "", "caller `app` loses its budget of $50 per month"),
        (
            "budget: {usd: 1, per: day}, ",
            "",
            "each end user of caller `app` loses its budget of $1 per day",
        ),
        (
            ", rate: {concurrent: 2}",
            "",
            "each end user of caller `app` loses its limit of 2 concurrent calls",
        ),
        ("budget: {usd: 70, per: week}", "", "agent `echo` loses its budget of $70 per week"),
        ("per: week", "per: hour", "agent `echo` loses its budget of $70 per week"),
        ("rate: {requests: 3/min}", "", "skill `tools/add` loses its rate of 3/min for requests"),
        ("usd: 70", "usd: 80", ""),
        ("60/min", "2/s", ""),
    ] {
        let draft = json!({"text": usher.edited(old, new)["text"]});
        let checked = usher.api("POST policy/check", draft).ok().json();
        let expected = json!(Vec::from_iter((!removed.is_empty()).then_some(removed)));
        assert_eq!(checked["removes"]["limits"], expected, "{checked}");
        assert!(each(&checked["warnings"], "message").to_string().contains(removed));
    }
}

#[test]
fn the_log_and_the_audit_entry_name_a_removed_limit_however_it_goes() {
    const BUDGET: &str = "budget: {usd: 5, per: day}";
    const REMOVED: &str = "caller `app` loses its budget of $5 per day";
    let agent = Agent::ok();
    let [without, with] = ["", BUDGET].map(|limits| simple(&agent, limits, "price: {per_call: 1}"));
    let assert_named = |usher: &Usher, action, count| {
        let lines = usher.logged("this version of the policy removes a limit", count);
        assert_eq!((lines.len(), &lines[count - 1]["limit"]), (count, &json!(REMOVED)));
        assert_eq!(latest(usher, action)["detail"]["removed_limits"], json!([REMOVED]));
    };
    let usher = Usher::start(&without);
    usher.reload(&with);
    usher.reload(&without);
    assert_named(&usher, "policy.load", 1);

    usher.reload(&with);
    usher.after(|| drop(usher.api("PUT policy", usher.edited(BUDGET, "")).ok()));
    assert_named(&usher, "policy.apply", 2);

    usher.reload(&with);
    assert_eq!(usher.read("policy/versions/1")["rollback_removes"]["limits"], json!([REMOVED]));
    usher.after(|| roll_back(&usher, 1));
    assert_named(&usher, "policy.roll_back", 3);

    usher.reload(&with);
    let project = usher.stop(Signal::TERM);
    project.write_policy(&without);
    assert_named(&Usher::serve(project), "policy.load", 1);
}
