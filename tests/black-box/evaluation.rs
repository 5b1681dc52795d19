//! `usher eval`, on the shop example. Its cases are model-labelled.

use crate::support::*;

const CASES: &str = include_str!("../../examples/shop-cases.csv");

fn example() -> Project {
    let names = ["USHER_ADMIN_KEY", "WEB_APP_KEY", "NIGHTLY_KEY", "BILLING_KEY", "OPENAI_API_KEY"];
    let project =
        names.iter().fold(Project::empty(), |project, name| project.with_variable(name, name));
    project.write("usher.yaml", include_str!("../../examples/shop.yaml"));
    project.write("cases.csv", CASES);
    project
}

#[test]
fn the_defaults_route_the_example_and_refuse_most_of_what_is_off_topic() {
    let project = example();
    let report = project.json(&["eval", "cases.csv", "--min-right", "80%"]);
    assert_eq!([&report["in_scope"], &report["out_of_scope"]], [17, 10]);
    assert!(
        report["wrong"].as_f64() <= Some(6.0) && report["refused"].as_f64() >= Some(80.0),
        "{report}"
    );
    let printed = project.run(&["eval", "cases.csv"]);
    assert!(
        ["Top-1", "classifier", "the policy's"].iter().all(|part| printed.contains(part)),
        "{printed}"
    );
}

#[test]
fn cases_read_the_same_however_they_were_saved() {
    let project = example();
    let expected = project.json(&["eval", "cases.csv"]);
    let rows: Vec<(&str, &str)> = CASES
        .lines()
        .skip(1)
        .filter_map(|line| line.rsplit_once(','))
        .map(|(text, label)| (text.trim_matches('"'), label))
        .collect();
    let spreadsheet: String = rows
        .iter()
        .map(|(text, label)| {
            format!("{} ;{text}\r\n;\r\n", label.rsplit('/').next().unwrap().to_uppercase())
        })
        .collect();
    let json_lines = rows.iter().map(|(text, label)| {
        format!(
            "{}\n",
            json!({"text": text, "skill": Some(label).filter(|label| !label.is_empty())})
        )
    });
    for saved in [
        format!("\u{feff}Routing cases;\r\n\r\nSkill;Text\r\n{spreadsheet}"),
        json_lines.collect(),
        format!("```csv\n{CASES}```\n"),
    ] {
        project.write("saved", saved);
        assert_eq!(project.json(&["eval", "saved"]), expected);
    }
    for (saved, cause) in [
        (
            "text,skill\nhi,refnud",
            "line 2: the policy has no skill or agent `refnud`; did you mean `refund`?",
        ),
        ("text,skill\nwell, hi,refund", "line 2 has more cells"),
        ("question,answer\nhi,refund", "a header that has `text`"),
        ("{\"text\": \"hi\"}", "line 1: a case needs `skill` or `agent`"),
        ("text,skill\n", "no cases"),
    ] {
        project.write("saved", saved);
        assert!(project.fail(&["eval", "saved"]).contains(cause), "{saved}");
    }
}

#[test]
fn mistakes_are_paired_and_fail_a_minimum() {
    let project = example();
    let turns = json!({"turns": [{"user": "Where is my order?", "agent": "Shipping "}, {"user": "yes please", "agent": "shipping"}]});
    project.write(
        "cases",
        format!("{turns}\n{}", json!({"text": "I was charged twice", "skill": "track"})),
    );
    let report = project.json(&["eval", "cases"]);
    assert_eq!(
        report["stages"],
        json!([{"stage": "similarity", "cases": 2, "correct": 1}, {"stage": "conversation", "cases": 1, "correct": 1}])
    );
    assert_eq!(
        [&report["confusions"][0]["expected"], &report["confusions"][0]["chosen"]],
        ["shipping/track", "billing/refund"]
    );
    assert!(
        project
            .fail(&["eval", "cases", "--min-right", "90%"])
            .contains("66.7% were routed rightly")
    );
    assert!(project.fail(&["eval", "cases", "--min-right", "0.9"]).contains("90.0% or 0.9%"));
}

#[test]
fn a_recommendation_is_checked_on_other_cases_and_does_what_it_says() {
    let project = example();
    let advice =
        project.json(&["eval", "cases.csv", "--max-wrong", "40%"])["recommendation"].clone();
    let in_scope = |half: &str| advice[half]["in_scope"].as_f64().unwrap();
    assert_eq!(
        (in_scope("tuned_on") + in_scope("held_out"), &advice["holds"]),
        (17.0, &json!(true))
    );

    let settings = format!(
        "  threshold: {}\n  classifier: true\n  confidence: {}\n",
        advice["threshold"], advice["confidence"]
    );
    project.write("usher.yaml", format!("{}{settings}", include_str!("../../examples/shop.yaml")));
    let promised: f64 = ["tuned_on", "held_out"]
        .iter()
        .map(|half| advice[half]["right"].as_f64().unwrap() * in_scope(half) / 17.0)
        .sum();
    assert!(
        (project.json(&["eval", "cases.csv"])["right"].as_f64().unwrap() - promised).abs() < 0.1
    );
    assert!(
        project
            .run(&["eval", "cases.csv", "--max-wrong", "1%"])
            .contains("No settings can be shown")
    );
}
