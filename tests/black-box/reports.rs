//! The dashboard's figures, beside sums of the ledger's own rows.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use usher_policies::Usd;

use crate::support::*;

const ZONES: [&str; 5] =
    ["UTC", "Asia/Kolkata", "Asia/Kathmandu", "America/New_York", "Australia/Lord_Howe"];

struct Row {
    at: Timestamp,
    agent: String,
    team: &'static str,
    cost: Usd,
}

/// Calls at random times of the past year, so that some cross every change of the clocks.
fn seeded(sections: &str) -> (Usher, Vec<Row>) {
    let (mut random, mut journal) = (fastrand::Rng::with_seed(1), String::new());
    let mut row = |number: usize| {
        let at = Timestamp::now() - SignedDuration::from_secs(random.i64(3600..365 * 86_400));
        let (agent, team) = (format!("=agent{}", random.u8(..9)), ["shop", "lab"][number % 2]);
        let (cost, ms) = (
            Usd::from_nanos(random.i64(..i64::MAX).rem_euclid(3_000_000_007)),
            at.as_millisecond(),
        );
        let root = format!("{:08x}-{:04x}-7000-8000-{number:012x}", ms >> 16, ms & 0xffff);
        let record = json!({
            "id": format!("{root}.1"), "kind": "call", "root": root, "attempt": 1, "at_ms": ms, "caller": "app", "team": team,
            "agent": agent, "stage": "rule", "score": 1.0, "outcome": "ok", "estimated": false, "cost_nanos": cost.nanos(),
            "policy_version": "seed", "latency_us": 1000, "usage": {"fresh_input": 7, "cached_input": 0, "cache_write": 0, "output": 3},
        });
        journal += &format!("{}\n", json!({"attempt": record}));
        Row { at, agent, team, cost }
    };
    let rows = (0..1500).map(&mut row).collect();
    let project = Project::new(
        &(simple(&Agent::ok(), "budget: {usd: 9000, per: lifetime}", PRICE) + sections),
    );
    project.seed(&journal);
    (Usher::serve(project), rows)
}

fn sums<'a>(
    rows: impl Iterator<Item = &'a Row>,
    key: impl Fn(&Row) -> String,
) -> BTreeMap<String, String> {
    let mut sums = BTreeMap::<_, Vec<Usd>>::new();
    rows.for_each(|row| sums.entry(key(row)).or_default().push(row.cost));
    sums.into_iter().map(|(key, costs)| (key, costs.into_iter().sum::<Usd>().to_string())).collect()
}

fn reported(usage: &Value, key: &str) -> BTreeMap<String, String> {
    let cell = |row: &Value, name| row[name].as_str().unwrap().to_owned();
    usage["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (cell(row, key), cell(row, "cost_usd")))
        .collect()
}

fn check_every_zone(usher: &Usher, rows: &[Row]) {
    for zone in ZONES {
        let day = |row: &Row| row.at.in_tz(zone).unwrap().date().to_string();
        let by_day = sums(rows.iter(), day);
        assert_eq!(
            reported(&usher.read(&format!("usage?by=day&timezone={zone}")), "day"),
            by_day,
            "{zone}"
        );

        let (from, to) = (by_day.keys().nth(40).unwrap(), by_day.keys().nth(250).unwrap());
        let chosen =
            || rows.iter().filter(|row| row.team == "shop" && (from..=to).contains(&&day(row)));
        let range = format!("from={from}&to={to}&timezone={zone}&team=shop");
        assert_eq!(
            reported(&usher.read(&format!("usage?{range}")), "agent"),
            sums(chosen(), |row| row.agent.clone()),
            "{zone}"
        );

        let series = usher.read(&format!("series?{range}&step=day&split=agent"));
        let points =
            series["times"].as_array().unwrap().iter().zip(series["total"].as_array().unwrap());
        let point = |(time, point): (&Value, &Value)| {
            (
                time.as_str().unwrap()[..10].to_owned(),
                point["cost_usd"].as_str().unwrap().to_owned(),
            )
        };
        let charted: BTreeMap<_, _> =
            points.filter(|(_, point)| point["requests"] != 0).map(point).collect();
        assert_eq!(
            (charted, series["groups"].as_array().unwrap().len()),
            (sums(chosen(), day), 7),
            "{zone}"
        );
    }
}

#[test]
fn every_view_equals_the_ledger_in_any_zone_before_and_after_old_rows_are_pruned() {
    let (usher, rows) = seeded("ledger: {retention: 400d}\n");
    let kept = || {
        usher
            .database()
            .query_row("SELECT count(*) FROM ledger", [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    assert_eq!(kept(), 1500);
    check_every_zone(&usher, &rows);

    usher.api("PUT policy", usher.edited("400d", "30min")).ok();
    eventually(|| kept() == 0);
    let usher = Usher::serve(usher.stop(rustix::process::Signal::TERM));
    check_every_zone(&usher, &rows);
    assert_eq!(
        usher.read("budgets")["budgets"][0]["spent"],
        rows.iter().map(|row| row.cost).sum::<Usd>().to_string()
    );
    assert_eq!(usher.read("names")["teams"], json!(["lab", "shop"]));
    assert_eq!(usher.read("requests")["requests"], json!([]));
}

#[test]
fn an_export_keeps_formulas_as_text_and_matches_the_commands() {
    let (usher, _) = seeded("");
    let csv = usher.admin_get("/api/usage?by=agent,team&format=csv", ADMIN_KEY).ok();
    assert!(csv.header("content-type").starts_with("text/csv"));
    assert_eq!(csv.text.lines().filter(|line| line.starts_with("'=agent")).count(), 18);
    assert_eq!(csv.text, usher.run(&["usage", "--by", "agent,team", "--csv"]));
    assert!(
        usher
            .api("GET series?step=quarter", json!({}))
            .error(400, "invalid_request")
            .contains("1000 points")
    );
}
