//! What the admin API tells an operator when something is wrong.

use crate::support::*;

#[test]
fn an_outage_counts_every_request_that_failed_and_says_what_is_not_listed() {
    let (_socket, url) = closed_url();
    let usher = Usher::start(&format!(
        "callers: {{app: {{key: {KEY}}}}}\nagents: {{down: {{openai: {{url: '{url}'}}}}}}\nrouting: {{fallback: down}}"
    ));
    // More than twice what is listed in a minute, since one may end meanwhile.
    let sent = 1300;
    assert!((0..sent).all(|_| usher.say("hi").status >= 500));

    let agent = usher.agent("down");
    assert_eq!((&agent["success_rate"], &agent["requests"]["failed"]), (&json!(0.0), &json!(sent)));
    let failures = usher.read("failures?by=agent");
    assert_eq!(
        pick(&failures["rows"][0], ["agent", "failed", "refused"]),
        json!(["down", sent, 0])
    );
    let list = usher.read("requests?agent=down&status=failed&count=true");
    let [listed, unlisted] =
        [&list["count"]["listed"], &list["unlisted"]].map(|n| n.as_i64().unwrap());
    assert!(unlisted > 0 && listed + unlisted == sent, "{listed} and {unlisted}");
    assert!(list["requests"][0]["cause"].as_str().unwrap().contains("`down`"));
}

#[test]
fn a_request_that_a_fallback_took_counts_there_and_is_found_from_both() {
    let agent = Agent::playing(|model, _| if model == "main" { Err(429) } else { Ok("ok".into()) });
    let usher = Usher::start(&cast(&agent, &["main fallback: spare", "spare"], ""));
    let reply = usher.chat(&to("main", "x")).ok();

    for by in ["agent", "model"] {
        let rows = usher.read(&format!("usage?by={by}"))["rows"].clone();
        assert_eq!(pick(&rows[0], [by, "requests", "cost_usd"]), json!(["spare", 1, "1"]));
        assert_eq!(pick(&rows[1], [by, "requests", "errors"]), json!(["main", 0, 1]));
    }
    for name in ["main", "spare"] {
        let found = usher.read(&format!("requests?agent={name}"))["requests"].clone();
        assert_eq!(
            pick(&found[0], ["id", "instead_of"]),
            json!([reply.header("x-usher-request-id"), "main"])
        );
    }
    assert_eq!(usher.agent("main")["requests"]["handed_over"], 1);

    usher.chat(&to("spare", "y")).ok();
    usher.chat(&json!({"model": "spare"})).error(400, "invalid_request");
    let counts = |name: &str| {
        ["admitted", "served", "handed_over"].map(|status| {
            usher.read(&format!("requests?agent={name}&status={status}&count=true"))["count"]["listed"].clone()
        })
    };
    assert_eq!(counts("main"), [0, 0, 1]);
    assert_eq!(counts("spare"), [2, 2, 0]);
}

#[test]
fn a_budget_with_money_left_says_that_it_refuses_until_it_is_raised() {
    let agent = Agent::ok();
    let policy = |limit| {
        let budgets = format!(
            "budget: {{usd: {limit}, per: day}}, per_user: {{budget: {{usd: 9, per: week}}}}"
        );
        simple(&agent, &budgets, "price: {per_call: 3}")
    };
    let usher = Usher::start(&policy(10));
    let as_user = |user| usher.chat(&ask_with("hi", json!({"user": user})));
    ["ann", "bob", "bob"].into_iter().for_each(|user| drop(as_user(user).ok()));
    assert_eq!(usher.read("budgets")["budgets"][0]["refusing"], false);
    as_user("ann").error(402, "budget_exceeded");

    // A request is logged once its answer has been sent.
    eventually(|| usher.read("budgets")["budgets"][0]["refused"] != 0);
    let budgets = usher.read("budgets");
    let fields = ["refusing", "refused", "left", "last_needed", "timezone"];
    assert_eq!(pick(&budgets["budgets"][0], fields), json!([true, 1, "1", "3", "UTC"]));
    let window = budgets["budgets"][0]["starts"].as_str().unwrap();
    assert_eq!(usher.read(&format!("usage?caller=app&from={window}"))["total"]["cost_usd"], "9");
    let top = &budgets["per_user"][0]["top"];
    assert_eq!((each(top, "user"), each(top, "spent")), (json!(["bob", "ann"]), json!(["6", "3"])));

    usher.reload(&policy(100));
    assert_eq!(usher.read("budgets")["budgets"][0]["refusing"], false);
}

#[test]
fn a_failure_has_its_cause_and_a_dead_key_its_name() {
    let agent =
        Agent::new(|_, wire| wire.reply(500, "", json!({"error": {"message": "disk on fire"}})));
    let usher = Usher::start(&(simple(&agent, "", "") + RECORDING));
    let failed = usher.listed(&usher.say("hi"));
    assert_eq!(failed["cause"], "agent `echo` answered with status 500");
    assert!(failed["recording"]["reply"].as_str().unwrap().ends_with("disk on fire"));
    let invalid =
        usher.listed(&usher.chat(&ask_with("hi", json!({"max_tokens": "Private words"}))));
    assert_eq!(invalid["cause"], "`max_tokens` must be a whole number of at least 1");

    let minute_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(61);
    assert_eq!(
        usher.read(&format!("requests?from={minute_ago}&to=9999-12-31&count=true"))["count"]["listed"],
        2
    );

    let key = usher.json(&["keys", "create", "app", "--name", "laptop"]);
    usher.run(&["keys", "revoke", key["id"].as_str().unwrap()]);
    usher.chat_as(key["key"].as_str().unwrap(), &ask("hi")).error(401, "unauthenticated");
    let detail = usher.read("audit")["entries"][0]["detail"].clone();
    assert_eq!(pick(&detail, ["key", "key_name"]), json!([key["id"], "laptop"]));
}

#[test]
fn a_rise_in_unrouted_requests_is_noticed() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "rules: []"));
    usher.say("I was charged twice").ok();
    assert_eq!(usher.read("overview")["unrouted"]["is_rising"], false);
    for number in 0..10 {
        usher
            .say(&format!("Prove that the square root of {number} is irrational"))
            .error(422, "no_route");
    }
    eventually(|| usher.read("overview")["unrouted"]["is_rising"] == true);
}

#[test]
fn a_task_that_runs_out_of_time_in_a_queue_counts_as_a_failure() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", "price: free, rate: {requests: 1/min}"));
    usher.chat(&ask("hi")).ok();
    let task = usher.chat_with(&[BACKGROUND, ("x-usher-timeout-ms", "300")], &ask("hi"));
    assert_eq!(task.status, 202);

    let failures = || usher.read("failures?agent=echo")["total"]["codes"].clone();
    eventually(|| failures() != json!({}));
    assert_eq!(failures(), json!({"agent_timeout": 1}));
    let listed = &usher.read("requests?status=agent_timeout")["requests"][0];
    assert!(listed["cause"].as_str().unwrap().contains("deadline"), "{listed}");
}

#[test]
fn a_refused_request_is_found_by_its_key_and_tags() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "rate: {requests: 1/min}", "price: free"));
    let send = || usher.chat_with(&[("x-usher-tags", "project=atlas")], &ask("hi"));
    send().ok();
    let refusal = send();
    refusal.error(429, "rate_limited");
    let refused = usher.listed(&refusal)["id"].clone();

    let key = usher.read("usage?by=key")["rows"][0]["key"].as_str().unwrap().to_owned();
    let found = |filter: &str| {
        each(&usher.read(&format!("requests?status=refused&{filter}"))["requests"], "id")
    };
    assert_eq!(found(&format!("key={key}&tag:project=atlas")), json!([refused]));
    assert_eq!(found("tag:project=zeus"), json!([]));
    usher.admin_get("/api/usage?tag:a=1&tag:a=2", ADMIN_KEY).error(400, "invalid_request");
}
