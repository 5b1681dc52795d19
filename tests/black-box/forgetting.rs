//! `usher forget`.

use rustix::process::Signal;

use crate::support::*;

const ISSUER: &str = "https://a.test";

/// A gateway that has stored the word "secret-NAME" in every way, for ann and for bob.
fn with_traces() -> (Agent, Usher) {
    let agent = Agent::playing(|_, text| Ok(format!("You said {text:.40}")));
    let keys = "price: {per_call: 1}, cache: {ttl: 1h}, context: {max_tokens: 300, summarise_with: travel}";
    let policy = shop(&agent, "fallback: billing").replace(
        "  billing:\n",
        &format!("  echo: {{openai: {{url: '{}'}}, {keys}}}\n  billing:\n", agent.url()),
    );
    let usher = Usher::start(&format!("{policy}\n{}{RECORDING}", issuers(&[ISSUER])));

    for name in ["ann", "bob"] {
        let (text, token) = (format!("secret-{name}"), token_of(ISSUER, json!({"sub": name})));
        let post = |path: &str| usher.post(path).bearer_auth(&token);
        let routed = usher
            .chat(&ask_with(&format!("I want my money back, {text}"), json!({"user": name})))
            .ok();
        let verdict = json!({"request_id": routed.header("x-usher-request-id"), "agent": "travel"});
        assert_eq!(usher.send("/v1/feedback", &verdict).json()["stored"], true);

        let mut long = talk(&[&text.repeat(100), &text.repeat(100), "and now?"]);
        long["model"] = "echo".into();
        assert_eq!(usher.chat_as(&token, &long).ok().header("x-usher-context"), "summarised");
        Reply::from(
            post("/v1/chat/completions").header("idempotency-key", name).json(&to("echo", &text)),
        )
        .ok();
        let first =
            usher.send("/v1/responses", &json!({"model": "echo", "input": text, "user": name}));
        let next = json!({"model": "echo", "input": "Go on", "previous_response_id": first.ok().json()["id"]});
        usher.send("/v1/responses", &next).ok();
        usher.rpc_as(&token, "/a2a/echo", "SendMessage", message(&text, json!({}))).result();
        let arguments = json!({"message": text, "agent": "echo", "conversation_id": "c"});
        usher
            .rpc_as(&token, "/mcp", "tools/call", json!({"name": "ask", "arguments": arguments}))
            .result();
        usher.task_once(
            &usher.submit(&ask_with(&text, json!({"model": "echo", "user": name}))),
            "completed",
        );
    }
    (agent, usher)
}

#[test]
fn one_users_text_and_verdicts_go_and_the_sums_stay() {
    let (agent, usher) = with_traces();
    let total = usher.total();
    assert_eq!(usher.json(&["forget", "--user", "ann", "--caller", "batch"])["recordings"], 0);
    assert!(usher.fail(&["forget", "--user", "ann", "--caller", "bacth"]).contains("no caller"));
    assert!(usher.stores("secret-ann"));

    let erased = usher.json(&["forget", "--user", "ann"]);
    assert_eq!(pick(&erased, ["tasks", "verdicts"]), json!([1, 1]));
    assert!(!usher.stores("secret-ann") && usher.stores("secret-bob"));
    assert_eq!(usher.total(), total);
    assert_eq!(usher.read("verdicts")["total"], 1);
    assert!(usher.read("audit").to_string().contains("user.forget"));

    let calls = agent.calls().len();
    usher.chat_as(&token_of(ISSUER, json!({"sub": "ann"})), &to("echo", "secret-ann")).ok();
    assert_eq!(agent.calls().len(), calls + 1);

    usher.api_as(VIEWER_KEY, "POST forget", json!({"user": "bob"})).error(403, "forbidden");
    usher.api("POST forget", json!({"user": "bob"})).ok();
    assert!(!usher.stores("secret-bob"));
    let journal = std::fs::read_dir(usher.path("usher.db.state/journal")).unwrap();
    let mut segments =
        journal.filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok());
    assert!(segments.all(|segment| !segment.contains("secret-bob")));
}

#[test]
fn a_restore_does_not_bring_a_forgotten_user_back() {
    let (_agent, usher) = with_traces();
    usher.run(&["backup", "backup.db"]);
    usher.run(&["forget", "--user", "ann"]);
    let project = usher.stop(Signal::TERM);
    project.run(&["restore", "backup.db"]);
    assert!(!project.stores("secret-ann") && project.stores("secret-bob"));
}

#[test]
fn text_that_a_reader_holds_is_reported_and_goes_at_the_next_try() {
    let (_agent, usher) = with_traces();
    let project = usher.stop(Signal::TERM);
    let warning = || String::from_utf8(project.output(&["forget", "--user", "ann"], "").stderr);
    let reader = project.database();
    reader.execute_batch("BEGIN; SELECT count(*) FROM tasks").unwrap();
    assert!(warning().unwrap().contains("run this again"));
    assert!(project.stores("secret-ann"));
    reader.execute_batch("COMMIT").unwrap();
    assert!(!warning().unwrap().contains("run this again"));
    assert!(!project.stores("secret-ann"));
}
