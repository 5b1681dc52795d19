//! Skills as people write them: few, small, overlapping, or in folders.

use crate::support::*;

fn with_skills(agent: &Agent, skills: &str, routing: &str) -> String {
    simple(agent, "", &format!("skills: {{{skills}}}")).replace("fallback: echo", routing)
}

/// The skill chosen for each text, or "-".
fn chosen(skills: &str, routing: &str, texts: &[&str]) -> Vec<String> {
    let input: String = texts.iter().map(|text| format!("{}\n", json!({"text": text}))).collect();
    let printed = Project::new(&with_skills(&Agent::ok(), skills, routing))
        .run_with(&["route", "--jsonl"], &input);
    let skill = |line| {
        serde_json::from_str::<Value>(line).unwrap()["skill"].as_str().unwrap_or("-").to_owned()
    };
    printed.lines().map(skill).collect()
}

#[test]
fn a_single_skill_takes_paraphrases_and_refuses_the_rest() {
    let texts = [
        "Will it rain in Leeds tomorrow?",
        "How cold is it outside?",
        "Who wrote Hamlet?",
        "ok thanks",
        "👍",
        "",
    ];
    for skill in [
        "weather: {triggers: [What is the weather like today?]}",
        "weather: {description: Weather forecasts and temperatures}",
    ] {
        assert_eq!(
            chosen(skill, "", &texts),
            ["weather", "weather", "-", "-", "-", "-"],
            "{skill}"
        );
    }
}

#[test]
fn strictness_turns_the_classifier_off_unless_it_is_asked_for() {
    let (skill, texts) = (
        "refund: {triggers: [I was charged twice]}",
        ["I was charged twice", "You billed my card two times"],
    );
    for (routing, paraphrase) in [
        ("", "refund"),
        ("classifier: false", "-"),
        ("threshold: 1", "-"),
        ("threshold: 0.9, classifier: true", "refund"),
        ("confidence: 1", "-"),
    ] {
        assert_eq!(chosen(skill, routing, &texts), ["refund", paraphrase], "{routing}");
    }
    assert_eq!(chosen(&skill.replace('{', "{threshold: 0.9, "), "", &texts), ["refund", "-"]);
}

#[test]
fn priority_settles_a_tie_and_nothing_else() {
    let skills = "old: {triggers: [I was charged twice]}, new: {triggers: [I was charged twice], priority: 1}, \
                  loud: {triggers: [Book me a flight], priority: 9}";
    assert_eq!(
        chosen(skills, "", &["I was charged twice", "You billed my card two times"]),
        ["new", "new"]
    );
}

#[test]
fn a_counter_example_keeps_its_lookalikes_out() {
    let texts = ["Please cancel my order", "Please cancel my subscription"];
    let skill = "cancel: {triggers: [Cancel my order]}";
    assert_eq!(chosen(skill, "", &texts), ["cancel", "cancel"]);
    assert_eq!(
        chosen(&skill.replace('{', "{counter_examples: [Cancel my subscription], "), "", &texts),
        ["cancel", "-"]
    );
}

#[test]
fn a_skill_file_routes_by_its_front_matter_and_adds_its_body_only_when_chosen() {
    let agent = Agent::ok();
    let project = Project::new(&simple(
        &agent,
        "budget: {tokens: 1000, per: lifetime}",
        "skills_from: skills",
    ));
    let file = |name: &str, description: &str, body: &str| {
        format!("---\nname: {name}\ndescription: {description}\n---\n{body}\n")
    };
    project.write(
        "skills/pdf/SKILL.md",
        file("pdf", "Works with PDF files: merging and splitting", "Use \"qpdf\"."),
    );
    let usher = Usher::serve(project);

    assert_eq!(usher.say("Merge these two PDFs").ok().header("x-usher-skill"), "pdf");
    let expected = json!([{"role": "system", "content": "Use \"qpdf\"."}, {"role": "user", "content": "Merge these two PDFs"}]);
    assert_eq!(agent.last_call().json()["messages"], expected);
    usher.say("Who wrote Hamlet?").ok();
    assert!(!agent.last_call().body.contains("qpdf"));

    usher.write(
        "staged/SKILL.md",
        file("charts", "Draws charts from spreadsheets", &"word ".repeat(2000)),
    );
    usher.after(|| std::fs::rename(usher.path("staged"), usher.path("skills/charts")).unwrap());
    usher.say("Draw a chart from this spreadsheet").error(402, "budget_exceeded");
}

#[test]
fn check_warns_of_overlaps_stray_triggers_and_dead_rules() {
    let skills = "refund: {triggers: [I want my money back, I want a refund]}, \
                  payback: {triggers: [Give me my money back, I would like a refund]}, \
                  travel: {triggers: [Book me a flight, Reset my password, Yes please]}, \
                  login: {triggers: [I need to reset my password]}";
    let rules = "rules: [{name: wide, keywords: [refund], to: echo}, {keywords: [full refund], to: echo}, {regex: \"\\bINV\", to: echo}]";
    let report = Project::new(&with_skills(&Agent::ok(), skills, rules)).run(&["check"]);
    for warning in [
        "payback: this skill overlaps echo/refund",
        "\"Reset my password\" is nearer to \"I need to reset my password\" of echo/login",
        "\"Yes please\" could be said in any conversation",
        "rules.1: this rule can never match: rule `wide` comes first",
        "rules.2: this rule can never match: in double quotes",
    ] {
        assert!(report.contains(warning), "{warning}\n{report}");
    }
}

#[test]
fn a_close_call_is_recorded_without_its_text() {
    let agent = Agent::ok();
    let skills = "a: {triggers: [I was charged twice]}, b: {triggers: [I was charged twice]}, c: {triggers: [Book me a flight]}";
    let usher = Usher::start(&with_skills(&agent, skills, ""));
    usher.say("Book me a flight").ok();
    let reply = usher.say("I was charged twice, Zanzibar");

    let mut recorded = Value::Null;
    eventually(|| {
        recorded = usher.json(&["usage", "close-calls"])["close_calls"].clone();
        recorded != json!([])
    });
    assert_eq!(
        (recorded.as_array().unwrap().len(), &recorded[0]["request_id"]),
        (1, &json!(reply.header("x-usher-request-id")))
    );
    assert!(usher.run(&["usage", "close-calls"]).contains("echo/a  echo/b"));
    assert!(!usher.stores("Zanzibar"));
}
