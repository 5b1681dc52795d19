//! The log of requests, their recorded text, and sending one again.

use rustix::process::Signal;

use crate::support::*;

fn resend(usher: &Usher, request: &Value, confirm: bool) -> Reply {
    usher.api(
        &format!("POST requests/{}/resend", request["id"].as_str().unwrap()),
        json!({"confirm": confirm}),
    )
}

#[test]
fn by_default_a_request_is_listed_with_its_reasons_and_cost_but_no_text() {
    let agent = Agent::using(10, 5);
    let policy = simple(&agent, "team: shop", PRICE)
        .replace("fallback: echo", "rules: [{name: greetings, keywords: hello, to: echo}]");
    let usher = Usher::start(&policy);
    let listed =
        usher.listed(&usher.chat(&ask_with("hello, private words", json!({"user": "u1"}))));
    assert_eq!(
        pick(&listed, ["team", "user", "agent", "why", "status", "cost_usd", "text", "recording"]),
        json!(["shop", "u1", "echo", "rule `greetings` matched", 200, "0.015", null, null])
    );
    assert_eq!(each(&listed["attempts"], "output_tokens"), json!([5]));
    assert!(
        resend(&usher, &listed, true)
            .error(409, "not_recording")
            .contains("recording: {enabled: true}")
    );
    assert!(!usher.stop(Signal::TERM).stores("private words"));
}

#[test]
fn requests_are_searched_filtered_and_paged_and_text_is_for_admins_alone() {
    let agent = Agent::ok();
    let usher = Usher::start(&(simple(&agent, "rate: {requests: 3/h}", "") + RECORDING));
    let replies = [
        ask("100% <b>Ünïcode</b>"),
        ask_with("streamed", json!({"stream": true})),
        ask("third"),
        ask("refused"),
    ]
    .map(|request| usher.chat(&request));
    let listed = replies.each_ref().map(|reply| usher.listed(reply));
    assert_eq!([&listed[0]["recording"]["reply"], &listed[1]["recording"]["reply"]], ["ok", "ok"]);

    let found = |query: &str| each(&usher.read(&format!("requests?{query}"))["requests"], "id");
    assert_eq!(found("q=%25+%3CB%3E%C3%BCn"), json!([listed[0]["id"]]));
    assert_eq!(found("status=rate_limited"), json!([listed[3]["id"]]));
    usher.admin_get("/api/requests?status=429", ADMIN_KEY).error(400, "invalid_request");
    assert_eq!(
        [found("agent=nobody"), found("to=2020-01-01"), found("q='+OR+1=1--")],
        [json!([]), json!([]), json!([])]
    );
    let next = usher.read("requests?status=ok&limit=2")["next"].as_str().unwrap().to_owned();
    assert_eq!(found(&format!("status=ok&before={next}")), json!([listed[0]["id"]]));

    let as_viewer = |path: &str| usher.admin_get(&format!("/api/requests{path}"), VIEWER_KEY).ok();
    assert_eq!(as_viewer("?q=third").json()["requests"], json!([]));
    assert!(
        !as_viewer("").text.contains("third")
            && !as_viewer(&format!("/{}", listed[2]["id"].as_str().unwrap()))
                .text
                .contains("third")
    );
    assert!(!usher.stores(KEY) && !usher.log_text().contains("third"));
}

#[test]
fn recorded_text_leaves_the_disk_after_its_retention_time() {
    let policy = simple(&Agent::ok(), "", "");
    let usher = Usher::start(&format!("{policy}{RECORDING}"));
    // Enough that SQLite splits pages, and moves text between them.
    (0..150).for_each(|length| drop(usher.say(&"private words".repeat(length % 40))));
    let reply = usher.say("private words");
    assert_eq!(usher.listed(&reply)["text"], "private words");
    assert!(usher.stores("private words"));
    usher.reload(&format!("{policy}recording: {{enabled: false, retention: 1s}}"));
    eventually(|| !usher.stores("private words"));
    assert_eq!(pick(&usher.listed(&reply), ["status", "text"]), json!([200, null]));
}

#[test]
fn a_request_is_sent_again_only_when_confirmed_and_within_its_callers_limits() {
    let agent = Agent::ok();
    let policy = simple(&agent, "rate: {requests: 2/h}", PRICE)
        .replace("fallback: echo", "rules: [{name: tier, header: {x-tier: gold}, to: echo}]");
    let usher =
        Usher::start(&(policy.replace("/v1'", "/v1', forward_headers: [x-tier]") + RECORDING));
    let request = usher.post("/v1/chat/completions").bearer_auth(KEY).header("x-tier", "gold");
    let listed =
        usher.listed(&request.json(&ask_with("again", json!({"stream": true, "seed": 7}))).into());
    resend(&usher, &listed, false).error(400, "invalid_request");
    assert_eq!(agent.calls().len(), 1);

    let resent = resend(&usher, &listed, true).ok().json();
    assert_eq!(
        (&resent["status"], agent.last_call().body),
        (&json!(200), agent.calls().remove(0).body)
    );
    assert_eq!(
        agent.calls().iter().map(|call| call.headers.contains_key("x-tier")).collect::<Vec<_>>(),
        [true, false]
    );
    let again = usher.read(&format!("requests/{}", resent["request_id"].as_str().unwrap()));
    assert_eq!(
        pick(&again, ["endpoint", "caller", "rule", "cost_usd"]),
        json!(["resend", "app", "tier", "0.015"])
    );
    assert_eq!(resend(&usher, &listed, true).ok().json()["status"], 429);
    assert_eq!(agent.calls().len(), 2);
}

#[test]
fn a_delivered_call_is_still_listed_after_a_kill() {
    let usher = Usher::start(&simple(&Agent::ok(), "", PRICE));
    let lock = usher.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let reply = usher.say("hi").ok();
    let project = usher.stop(Signal::KILL);
    drop(lock);
    assert_eq!(
        pick(&Usher::serve(project).listed(&reply), ["agent", "cost_usd"]),
        json!(["echo", "0.015"])
    );
}
