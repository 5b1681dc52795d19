//! Each attempt is recorded once, and stays recorded.

use std::time::Duration;
use std::{fs, thread};

use jiff::{Timestamp, ToSpan};
use rusqlite::Connection;
use rustix::process::Signal;

use crate::support::*;

/// A line of the journal, for a call of `app` to `echo` that cost a dollar.
fn journal_line(id: usize, at: Timestamp) -> String {
    let record = json!({
        "id": format!("seed-{id}.1"), "kind": "call", "root": format!("seed-{id}"), "attempt": 1,
        "at_ms": at.as_millisecond(), "caller": "app", "agent": "echo", "stage": "rule", "score": 1.0,
        "outcome": "ok", "estimated": false, "cost_nanos": 1_000_000_000, "policy_version": "seed", "latency_us": 1000,
        "usage": {"fresh_input": 7, "cached_input": 0, "cache_write": 0, "output": 3},
    });
    format!("{}\n", json!({"attempt": record}))
}

#[test]
fn delivered_calls_survive_a_stop_and_a_kill() {
    for signal in [Signal::TERM, Signal::KILL] {
        let agent = Agent::using(10, 10);
        let usher = Usher::start(&simple(&agent, "budget: {usd: 1, per: lifetime}", PRICE));
        for call in 0..50 {
            usher.chat(&ask_with("hi", json!({"max_tokens": 10, "stream": call % 2 == 0}))).ok();
        }
        let project = usher.stop(signal);
        assert_eq!(
            (&project.total()["requests"], &project.total()["cost_usd"]),
            (&json!(50), &json!("1"))
        );
        Usher::serve(project).say("hi").error(402, "budget_exceeded");
    }
}

#[test]
fn a_call_in_flight_at_a_kill_reappears_as_interrupted() {
    let agent = Agent::new(|_, wire| wire.wait_for_hangup());
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 150, per: lifetime}", PRICE));
    let request = ask_with("hello", json!({"max_tokens": 100}));
    let _waiting = usher.begin(&request);
    agent.wait_for_calls(1);

    let usher = Usher::serve(usher.stop(Signal::KILL));
    let call = usher.only_call();
    assert_eq!(
        (&call["outcome"], &call["estimated"], &call["cost_usd"]),
        (&json!("interrupted"), &json!(true), &json!("0.109"))
    );
    assert!(
        usher
            .chat(&request)
            .error(402, "budget_exceeded")
            .contains("109 tokens spent, 0 tokens held")
    );
}

#[test]
fn a_long_call_is_recorded_once_with_all_that_is_known_of_it() {
    let (agent, gate) = Agent::gated(3, 4);
    let usher = Usher::start(&simple(&agent, "team: shop", PRICE));
    let mut socket = usher.begin(&ask_with("hi", json!({"user": "u'; DROP TABLE ledger; --"})));
    let database = Connection::open(usher.path("usher.db")).unwrap();
    eventually(|| {
        database.query_row("SELECT count(*) FROM open_attempts", [], |row| row.get(0)) == Ok(1)
    });
    gate.open();
    let head = read_until(&mut socket, "\r\n\r\n");

    let call = Usher::serve(usher.stop(Signal::KILL)).only_call();
    assert!(head.contains(call["root"].as_str().unwrap()));
    let names =
        ["outcome", "caller", "team", "user", "agent", "stage", "cost_usd"].map(|key| &call[key]);
    assert_eq!(
        names,
        ["ok", "app", "shop", "u'; DROP TABLE ledger; --", "echo", "fallback", "0.007"]
    );
    assert_eq!(call["price"], "input=1000 cached=1000 write=1000 output=1000 call=0");
}

#[test]
fn a_replayed_or_torn_journal_adds_each_call_once() {
    let project = Project::new("");
    let lines: String = (0..3).map(|id| journal_line(id, Timestamp::now())).collect();
    for _ in 0..2 {
        project.seed(&format!("{lines}{}", &lines[..50]));
        assert_eq!(project.total()["cost_usd"], "3");
    }
}

#[test]
fn calls_are_served_and_kept_while_the_store_is_locked() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 1000000, per: lifetime}", ""));
    let database = Connection::open(usher.path("usher.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    usher.say("hi").ok();
    usher.logged("the store is failing", 1);
    usher.get("/readyz").error(503, "unavailable");
    usher.say("hi").ok();

    database.execute_batch("ROLLBACK").unwrap();
    usher.logged("the store has caught up", 1);
    usher.get("/readyz").ok();
    assert_eq!(usher.total()["requests"], 2);
}

#[test]
fn a_call_whose_time_runs_out_before_it_is_sent_is_free() {
    let agent = Agent::ok();
    let limits = "per_user: {budget: {usd: 10, per: lifetime}}";
    let usher = Usher::start(&simple(&agent, limits, "price: {per_call: 1}"));
    let database = usher.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    // This leaves a connection at hand, and a record that a new user's admission must wait for.
    usher.say("hi").ok();
    let request = ask_with("hi", json!({"user": "new"}));
    thread::scope(|scope| {
        let late = scope.spawn(|| usher.chat_with(&[("x-usher-timeout-ms", "100")], &request));
        thread::sleep(Duration::from_secs(1));
        database.execute_batch("ROLLBACK").unwrap();
        late.join().unwrap().error(504, "agent_timeout");
    });
    let project = usher.stop(Signal::TERM);
    assert_eq!(agent.calls().len(), 1);
    assert_eq!(project.total()["cost_usd"], "1");
}

#[test]
fn calls_get_503_while_the_journal_cannot_be_written() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", "price: {per_call: 1}"));
    fs::remove_dir(usher.path("usher.db.state/journal")).unwrap();
    usher.say("hi").error(503, "unavailable");
    usher.get("/readyz").error(503, "unavailable");
    assert!(agent.calls().is_empty());

    fs::create_dir(usher.path("usher.db.state/journal")).unwrap();
    usher.get("/readyz").ok();
    usher.say("hi").ok();
    assert_eq!(usher.total()["cost_usd"], "1");
}

#[test]
fn a_store_that_is_not_ours_is_refused_untouched() {
    for (setup, cause) in [
        ("CREATE TABLE other (x)", "another program's"),
        ("PRAGMA application_id = 1433626738; PRAGMA user_version = 999", "a newer Usher"),
    ] {
        let project = Project::new("");
        Connection::open(project.path("usher.db")).unwrap().execute_batch(setup).unwrap();
        let before = fs::read(project.path("usher.db")).unwrap();
        assert!(project.fail(&["serve"]).contains(cause));
        assert_eq!(fs::read(project.path("usher.db")).unwrap(), before);
    }
}

#[test]
fn a_wrong_price_can_be_corrected_and_the_budget_comes_back() {
    let agent = Agent::ok();
    let policy = |price| {
        simple(&agent, "budget: {usd: 6, per: lifetime}", &format!("price: {{per_call: {price}}}"))
    };
    let usher = Usher::start(&policy("3"));
    let first = usher.say("hi").ok();
    usher.say("hi").ok();
    usher.reload(&policy("0.03"));
    usher.say("hi").error(402, "budget_exceeded");

    assert_eq!(
        usher.run(&["usage", "reprice", "echo", "--dry-run"]),
        "Would correct 2 calls from $6 to $0.06.\n"
    );
    assert_eq!(usher.run(&["usage", "reprice", "echo"]), "Corrected 2 calls from $6 to $0.06.\n");
    assert_eq!(usher.run(&["usage", "reprice", "echo"]), "There is nothing to correct.\n");
    eventually(|| usher.say("hi").status == 200);

    usher.run(&[
        "usage",
        "correct",
        first.header("x-usher-request-id"),
        "--cost",
        "0",
        "--reason",
        "refunded",
    ]);
    assert_eq!(
        (&usher.total()["requests"], &usher.total()["cost_usd"]),
        (&json!(3), &json!("0.06"))
    );
    assert_eq!(usher.calls()[0]["corrections"], 2);
    assert!(
        usher
            .fail(&["usage", "correct", &first.header("x-usher-request-id")[..8], "--cost", "1"])
            .contains("no call")
    );
}

#[test]
fn unpriced_calls_can_be_priced_later() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    usher.say("hi").ok();
    usher.reload(&simple(&agent, "", PRICE));
    usher.run(&["usage", "reprice", "echo"]);
    assert_eq!(
        (&usher.total()["cost_usd"], &usher.total()["unpriced"]),
        (&json!("0.015"), &json!(0))
    );
}

#[test]
fn days_in_any_zone_add_up_to_the_range_and_the_ledger() {
    let project = Project::new("timezone: Asia/Kolkata");
    let midnight: Timestamp = "2026-03-01T00:00:00+05:30".parse().unwrap();
    project.seed(
        &(0..720)
            .map(|id| journal_line(id, midnight + (id as i64 * 10).minutes()))
            .collect::<String>(),
    );

    let range =
        project.json(&["usage", "--by", "day", "--from", "2026-03-01", "--to", "2026-03-05"]);
    assert_eq!((range["rows"].as_array().unwrap().len(), &range["total"]), (5, &project.total()));
    for row in range["rows"].as_array().unwrap() {
        let day = row["day"].as_str().unwrap();
        assert_eq!(row["cost_usd"], "144", "{day}");
        assert_eq!(
            project.json(&["usage", "--from", day, "--to", day])["total"]["cost_usd"],
            "144"
        );
    }
    let in_utc = project.json(&["usage", "--by", "day", "--timezone", "UTC"]);
    assert_eq!(
        (&in_utc["rows"][0]["day"], &in_utc["rows"][0]["requests"]),
        (&json!("2026-02-28"), &json!(33))
    );
}

#[test]
fn a_budget_counts_from_its_own_zones_midnight() {
    // A zone in which it is now around noon, so that no midnight can pass during the test.
    let hours = 12 - Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).hour();
    let midnight = Timestamp::now()
        .to_zoned_datetime(jiff::tz::offset(hours).to_time_zone())
        .start_of_day()
        .unwrap()
        .timestamp();
    let agent = Agent::ok();
    let budget = format!("budget: {{usd: 2, per: day, timezone: '{hours:+03}:00'}}");
    let project = Project::new(&simple(&agent, &budget, "price: {per_call: 1}"));
    project
        .seed(&[journal_line(1, midnight), journal_line(2, midnight - 1.millisecond())].concat());

    let usher = Usher::serve(project);
    usher.say("hi").ok();
    assert!(
        usher
            .say("hi")
            .error(402, "budget_exceeded")
            .contains(&format!("resets at {}", midnight + 24.hours()))
    );
}
