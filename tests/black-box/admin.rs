//! The admin listener: who may do what, and what it says of agents, budgets and keys.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::*;

/// Every operation that the API describes, with its path's variables filled in.
fn operations(usher: &Usher) -> Vec<(String, String)> {
    let mut operations = Vec::new();
    for (path, item) in usher.read("openapi.json")["paths"].as_object().unwrap() {
        let path = path.replace("{id}", "x").replace("{number}", "1");
        operations.extend(
            item.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())),
        );
    }
    operations
}

#[test]
fn every_operation_needs_an_operator_and_every_change_needs_an_admin() {
    let usher = Usher::start(&simple(&Agent::ok(), "", ""));
    let operations = operations(&usher);
    assert!(operations.len() >= 26, "{operations:?}");
    // Those who sign in have no credential yet.
    for (method, path) in
        operations.into_iter().filter(|(_, path)| !path.starts_with("/api/sign-in"))
    {
        let call = |key: &str| {
            let request = Usher::client()
                .request(method.parse().unwrap(), format!("http://{}{path}", usher.admin));
            Reply::from(request.bearer_auth(key).body("{}"))
        };
        call("wrong").error(401, "unauthenticated");
        call(KEY).error(401, "unauthenticated");
        let is_change = method != "GET" && !["/api/route", "/api/sign-out"].contains(&&*path);
        let is_callers_text = path.ends_with("/transcript");
        assert_eq!(call(VIEWER_KEY).status == 403, is_change || is_callers_text, "{method} {path}");
        assert!([200, 204, 400, 404, 422].contains(&call(ADMIN_KEY).status), "{method} {path}");
    }
    usher.chat_as(ADMIN_KEY, &ask("hi")).error(401, "unauthenticated");
    assert_eq!(usher.get("/api/usage").status, 404);
}

#[test]
fn the_description_is_whole_and_its_operations_have_distinct_ids() {
    let api = Usher::start(&simple(&Agent::ok(), "", "")).read("openapi.json");
    let text = api.to_string();
    let after = |prefix: &'static str| {
        text.split(prefix).skip(1).map(|rest| rest.split('"').next().unwrap())
    };
    for reference in after("\"$ref\":\"#") {
        assert!(api.pointer(reference).is_some(), "{reference}");
    }
    let ids: std::collections::HashSet<_> = after("\"operationId\":\"").collect();
    assert_eq!(ids.len(), after("\"operationId\":\"").count());
}

#[test]
fn wrong_requests_get_their_cause() {
    let usher = Usher::start(&simple(&Agent::ok(), "", ""));
    for (call, body, cause) in [
        ("GET usage?agnet=echo", json!({}), "`agnet` is not a parameter"),
        ("GET usage?timezone=Mars/Olympus", json!({}), "timezone"),
        ("GET series?step=quarter&split=day", json!({}), "step=day"),
        ("GET requests?limit=0", json!({}), "from 1 to 500"),
        ("GET policy/versions/first", json!({}), "first"),
        ("PUT policy", json!({"text": ""}), "missing field `base`"),
        ("POST keys", json!({"caller": "ap"}), "did you mean `app`"),
        ("POST keys", json!({"caller": "app", "expires": "2001-01-01"}), "in the past"),
    ] {
        let message = usher.api(call, body).error(400, "invalid_request");
        assert!(message.contains(cause), "{call}: {message}");
    }
    usher.api("GET nothing", json!({})).error(404, "not_found");
    usher.api("DELETE usage", json!({})).error(405, "method_not_allowed");
    usher.api("POST route", json!({"text": "x".repeat(16 << 20)})).error(413, "too_large");
}

#[test]
fn the_dashboard_needs_no_key_loads_nothing_from_outside_and_serves_only_its_own_files() {
    let usher = Usher::start(&simple(&Agent::ok(), "", ""));
    let page = usher.admin_get("/", "").ok();
    assert!(
        page.header("content-security-policy")
            .starts_with("default-src 'none'; script-src 'self';")
    );
    assert!(
        usher.admin_get("/main.js", "").ok().header("content-type").starts_with("text/javascript")
    );
    let mut socket = TcpStream::connect(&usher.admin).unwrap();
    socket.write_all(b"GET /../Cargo.toml HTTP/1.1\r\nhost: usher\r\n\r\n").unwrap();
    assert_eq!(read_until(&mut socket, "\r\n"), "HTTP/1.1 404 Not Found\r\n");
}

#[test]
fn an_idle_operator_does_not_hold_up_a_stop() {
    let usher = Usher::start(&format!("timeouts: {{drain: 1h}}\n{}", simple(&Agent::ok(), "", "")));
    let _silent = TcpStream::connect(&usher.admin).unwrap();
    usher.read("session");
    usher.signal(Signal::TERM);
    assert!(usher.wait().0.success());
}

#[test]
fn a_key_works_once_it_is_made_and_stops_once_it_is_revoked() {
    let usher = Usher::start(&simple(&Agent::ok(), "", ""));
    let made = usher
        .api("POST keys", json!({"caller": "app", "name": "<b>ci</b>", "expires": "90d"}))
        .json();
    let (key, id) = (made["key"].as_str().unwrap(), made["id"].as_str().unwrap());
    usher.chat_as(key, &ask("hi")).ok();
    assert_eq!(usher.api(&format!("DELETE keys/{id}"), json!({})).status, 204);
    assert!(usher.chat_as(key, &ask("hi")).error(401, "unauthenticated").contains("revoked"));

    let listed = usher.read("keys");
    assert_eq!(
        pick(&listed["keys"][0], ["id", "name", "state"]),
        json!([id, "<b>ci</b>", "revoked"])
    );
    assert!(
        !listed.to_string().contains(key) && !usher.stores(key) && !usher.log_text().contains(key)
    );
}

#[test]
fn budgets_and_agents_show_what_is_in_flight_and_then_what_it_came_to() {
    let (agent, gate) = Agent::gated(100, 150);
    let usher = Usher::start(&simple(&agent, "budget: {usd: 1, per: lifetime}", PRICE));
    let mut socket = usher.begin(&ask_with("hi", json!({"max_tokens": 200})));
    agent.wait_for_calls(1);
    let budget = || usher.read("budgets")["budgets"][0].clone();
    let held: f64 = budget()["held"].as_str().unwrap().parse().unwrap();
    assert!((0.2..0.4).contains(&held), "{held}");
    assert_eq!(
        pick(&usher.read("agents")["agents"][0], ["in_flight", "success_rate"]),
        json!([1, null])
    );

    gate.open();
    read_until(&mut socket, "total_tokens");
    assert_eq!(
        pick(&budget(), ["name", "spent", "held", "left", "share"]),
        json!(["app", "0.25", "0", "0.75", 0.25])
    );
    // A quarter went in the first quarter of an hour, so the rest goes in three times that.
    let runs_out: jiff::Timestamp = budget()["runs_out"].as_str().unwrap().parse().unwrap();
    assert!(
        (44..=55).contains(&runs_out.duration_since(jiff::Timestamp::now()).as_mins()),
        "{runs_out}"
    );
    assert_eq!(
        pick(&usher.read("agents")["agents"][0], ["in_flight", "success_rate"]),
        json!([0, 1.0])
    );
}

#[test]
fn an_agents_last_error_leads_to_its_request() {
    let agent = Agent::new(|call, wire| match call.body.contains("fail") {
        true => wire.reply(500, "", json!({"error": {"message": "you said fail"}})),
        false => wire.answer(call, usage(1, 1)),
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    let failed = usher.say("fail");
    usher.say("work").ok();
    let shown = usher.read("agents")["agents"][0].clone();
    assert_eq!(shown["success_rate"], 0.5);
    assert_eq!(
        pick(&shown["last_error"], ["code", "request_id"]),
        json!(["agent_error", failed.header("x-usher-request-id")])
    );
    assert!(!shown.to_string().contains("you said"));
    assert_eq!(each(&usher.listed(&failed)["attempts"], "outcome"), json!(["server_error"]));
}

#[test]
fn a_caller_reads_its_own_usage_and_budgets_even_at_its_limit() {
    let agent = Agent::using(10, 5);
    let policy = simple(
        &agent,
        "team: shop, rate: {requests: 1/h}, budget: {tokens: 10000, per: day}",
        PRICE,
    );
    let policy = policy.replace(
        "callers:\n",
        "teams: {shop: {budget: {usd: 50, per: month}}}\ncallers:\n  other: {key: other-key}\n",
    );
    let usher = Usher::start(&policy);
    usher.say("hi").ok();
    usher.chat_as("other-key", &ask("hi")).ok();
    usher.say("hi").error(429, "rate_limited");

    let own = usher.get("/v1/usage").ok().json();
    assert_eq!(pick(&own["total"], ["requests", "cost_usd"]), json!([1, "0.015"]));
    assert_eq!(each(&own["budgets"], "left"), json!(["9985", "49.985"]));
    assert_eq!(usher.get("/v1/usage?caller=other&by=caller").ok().json()["rows"], json!([]));
    Reply::from(Usher::client().get(format!("http://{}/v1/usage", usher.address)))
        .error(401, "unauthenticated");
}
