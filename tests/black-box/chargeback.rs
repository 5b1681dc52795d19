//! Cost by end user, model, key, month and tag, and the export of calls.

use std::collections::BTreeMap;

use crate::support::*;

const TAGS: &str = "x-usher-tags";

/// Each row's cost, by its names joined with spaces.
fn costs(usher: &Usher, by: &str) -> BTreeMap<String, String> {
    let report = usher.read(&format!("usage?by={by}"));
    assert_eq!(usher.json(&["usage", "--by", by]), report);
    let row = |row: &Value| {
        let names = by.split(',').map(|name| row[name].as_str().unwrap_or("-"));
        (Vec::from_iter(names).join(" "), row["cost_usd"].as_str().unwrap().to_owned())
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

fn table<const N: usize>(rows: [(&str, &str); N]) -> BTreeMap<String, String> {
    rows.into_iter().map(|(names, cost)| (names.to_owned(), cost.to_owned())).collect()
}

#[test]
fn cost_is_reported_by_user_model_key_month_and_tag() {
    let agent = Agent::wrapping();
    let policy = cast(&agent, &["small", "large"], "").replacen("}", ", tags: {centre: c7}}", 1);
    let usher = Usher::start(&policy);
    let made = usher.json(&["keys", "create", "app"]);
    let as_user = |model, user| ask_with("x", json!({"model": model, "user": user}));
    usher.chat_with(&[(TAGS, "project=atlas, centre=forged")], &as_user("small", "ann")).ok();
    let mut described = as_user("large", "ann");
    described["metadata"] = json!({"project": "weaker", "run": 7, "nested": {"no": "tag"}});
    usher.chat_with(&[(TAGS, "project=Zo%C3%AB")], &described).ok();
    described["user"] = "bob".into();
    let bobs = usher.chat_as(made["key"].as_str().unwrap(), &described).ok();
    usher.chat_as("other-key", &to("small", "x")).ok();

    assert_eq!(costs(&usher, "user"), table([("-", "1"), ("ann", "2"), ("bob", "1")]));
    assert_eq!(costs(&usher, "tag:centre"), table([("-", "1"), ("c7", "3")]));
    assert_eq!(
        costs(&usher, "tag:project,model,tag:run"),
        table([
            ("- small -", "1"),
            ("atlas small -", "1"),
            ("Zoë large 7", "1"),
            ("weaker large 7", "1")
        ])
    );
    let month = jiff::Timestamp::now().strftime("%Y-%m").to_string();
    assert_eq!(costs(&usher, "month"), table([(&month, "4")]));
    let by_key = costs(&usher, "key");
    assert_eq!((by_key.len(), &*by_key[made["id"].as_str().unwrap()]), (3, "1"));
    assert!(by_key.iter().any(|(key, cost)| key.starts_with("app:") && cost == "2"), "{by_key:?}");

    // Each figure leads to its requests.
    assert_eq!(usher.read("usage?tag:project=weaker&model=large")["total"]["requests"], 1);
    let found = usher.read("requests?tag:project=weaker&model=large&count=true");
    assert_eq!(each(&found["requests"], "id"), json!([bobs.header("x-usher-request-id")]));
    assert_eq!(found["count"]["listed"], 1);
    assert_eq!(
        usher.json(&["usage", "--where", "user=ann", "--where", "tag:run="])["total"]["requests"],
        1
    );
    assert_eq!(usher.read("series?split=user")["groups"][0]["user"], "ann");
    assert_eq!(usher.read("names")["tags"], json!(["centre", "project", "run"]));
    assert_eq!(
        each(&usher.get("/v1/usage?by=user").ok().json()["rows"], "user"),
        json!(["ann", "bob"])
    );

    let refusal =
        usher.chat_with(&[(TAGS, "atlas")], &to("small", "x")).error(400, "invalid_request");
    assert!(refusal.contains("name=value"), "{refusal}");
}

#[test]
fn tags_follow_a_workflow_and_its_corrections() {
    let agent = Agent::wrapping();
    let steps = flow(&["one: {agent: a, input: x}", "two: {needs: one, agent: a, input: y}"]);
    let usher = Usher::start(&cast(&agent, &["a"], &steps));
    let request =
        ask_with("x", json!({"model": "flow", "user": "ann", "metadata": {"env": "prod"}}));
    let id = usher.chat_with(&[BACKGROUND, (TAGS, "project=atlas")], &request).accepted();
    let step = usher.task_once(&id, "completed")["steps"][0]["calls"][0]["request_ids"][0].clone();
    usher.run(&["usage", "correct", step.as_str().unwrap(), "--cost", "5"]);

    assert_eq!(costs(&usher, "user,tag:project,tag:env"), table([("ann atlas prod", "6")]));
    assert_eq!(costs(&usher, "key").len(), 1);
    assert_eq!(pick(&usher.task(&id), ["cost_usd", "corrected"]), json!(["6", true]));
    assert_eq!(usher.read("tasks")["tasks"][0]["cost_usd"], "6");
}

#[test]
fn metadata_leaves_no_secret_and_nothing_guarded_in_the_ledger() {
    let agent = Agent::ok();
    let usher =
        Usher::start(&(simple(&agent, "", PRICE) + "guards: [{name: pii, detect: [email]}]"));
    let secret = "sk-proj-4eC39HqLyjWDarjtT1zdp7dcAbCdEf012345";
    let metadata = json!({"upstream": secret, "owner": "ann@example.com", "team": "blue"});
    usher.chat(&ask_with("hi", json!({"metadata": metadata}))).ok();
    assert_eq!(
        usher.only_call()["tags"],
        json!({"owner": "[EMAIL]", "team": "blue", "upstream": "[SECRET]"})
    );
    assert!(!usher.stores(secret) && !usher.stores("ann@example.com"));
}

#[test]
fn every_call_is_exported_and_tags_past_the_limit_count_as_other() {
    let project = Project::new("");
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let line = |number: usize| {
        let root = format!("{:08x}-{:04x}-7000-8000-{number:012x}", now_ms >> 16, now_ms & 0xffff);
        let usage = json!({"fresh_input": 1, "cached_input": 0, "cache_write": 0, "output": 1});
        let record = json!({
            "id": format!("{root}.1"), "kind": "call", "root": root, "attempt": 1, "at_ms": now_ms,
            "caller": "app", "user": "=1+1", "tags": {"job": number.to_string()}, "agent": "echo",
            "stage": "rule", "score": 1, "outcome": "ok", "usage": usage, "estimated": false,
            "cost_nanos": 1_000_000_000, "policy_version": "v", "latency_us": 1,
        });
        format!("{}\n", json!({"attempt": record}))
    };
    project.seed(&(0..2500).map(line).collect::<String>());
    let usher = Usher::serve(project);
    let by_job = costs(&usher, "tag:job");
    assert_eq!((by_job.len(), &*by_job["(other)"], &*by_job["999"]), (1001, "1500", "1"));

    let exported = usher.run(&["usage", "calls", "--csv"]);
    assert_eq!(exported.lines().count(), 2501);
    assert!(
        exported.lines().last().unwrap().contains(",app,,'=1+1,,job=0,echo,"),
        "{exported:.900}"
    );
    let download = usher.admin_get("/api/calls?format=csv&from=2020-01-01", ADMIN_KEY).ok();
    assert_eq!(download.text, exported);
    assert!(download.header("content-disposition").contains("usher-calls-from-2020-01-01-to-"));
    assert!(usher.run(&["usage", "--csv", "--bom"]).starts_with("\u{feff}agent,"));

    let first = usher.json(&["usage", "calls", "--limit", "1499", "--where", "tag:job=(other)"]);
    let rest =
        usher.read(&format!("calls?tag:job=(other)&before={}", first["next"].as_str().unwrap()));
    assert_eq!((rest["calls"].as_array().unwrap().len(), &rest["next"]), (1, &Value::Null));
}

#[test]
fn stray_metadata_leaves_room_for_deliberate_tags() {
    let usher = Usher::start(&cast(&Agent::wrapping(), &["small"], ""));
    for request in 0..14 {
        let keys = (0..10).map(|key| (format!("stray{request}-{key}"), json!("x")));
        let metadata = Value::Object(keys.collect());
        usher.chat(&ask_with("x", json!({"model": "small", "metadata": metadata}))).ok();
    }
    usher.chat_with(&[(TAGS, "project=atlas")], &to("small", "x")).ok();
    assert_eq!(costs(&usher, "tag:project"), table([("-", "14"), ("atlas", "1")]));
    assert_eq!(costs(&usher, "tag:(other)"), table([("-", "7"), ("(other)", "8")]));
}
