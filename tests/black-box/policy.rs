//! Policies as people write them, and what they are told when they slip.

use std::fs;
use std::path::Path;

use crate::support::*;

const AGENT: &str = "agents:\n  a:\n    openai: {url: 'http://127.0.0.1:1'}\n";

#[test]
fn a_mistake_is_named_with_its_place_and_its_fix() {
    for (sections, expected) in [
        (
            "callers:\n  web:\n    budgit: {usd: 1}".to_owned(),
            "line 6, column 5: callers.web: unknown key `budgit`; did you mean `budget`?",
        ),
        ("budget: {usd: 1, per: monthly}".into(), "did you mean `month`?"),
        (
            "budget: [{usd: 1, per: day}, {max_usd: 1, per: day}]".into(),
            "line 4, column 31: budget.1: unknown key `max_usd`",
        ),
        ("budget: {per: day}".into(), "needs `tokens`, `usd` or both"),
        ("budget: {usd: -1, per: day}".into(), "cannot be negative"),
        ("rate: {requests: 600}".into(), "such as 600/min"),
        ("rate: {concurrent: 0}".into(), "from 1 to"),
        ("timeouts: {idle: 30}".into(), "with its unit"),
        ("timezone: Tokyo".into(), "such as UTC, Asia/Tokyo"),
        (
            "callers:\n  web:\n    key: ${USHER_TEST_UNSET}".into(),
            "line 6, column 5: callers.web.key: the variable USHER_TEST_UNSET is not set",
        ),
        ("callers: {web: {key: ${X}}}".into(), "put quotes around ${VAR}"),
        ("callers: {a: {key: same}, b: {key: same}}".into(), "caller `a` has the same key"),
        ("callers:\n  a: {}\n  a: {}".into(), "line 6"),
        ("callers: {web: {team: shpo}}\nteams: {shop: {}}".into(), "did you mean `shop`?"),
        (format!("{AGENT}callers: {{web: {{agents: [b]}}}}"), "there is no agent `b`"),
        (AGENT.replace("  a:", "  auto:"), "`auto` cannot be a name"),
        (AGENT.replace("{url", "{forward_headers: [Cookie], url"), "never goes to an agent"),
        (format!("{AGENT}    skills: {{s: {{}}}}"), "a description, triggers or both"),
        (
            format!("{AGENT}    skills: {{s: {{triggers: [Error: no disk]}}}}"),
            "put quotes around text",
        ),
        (format!("{AGENT}    cheaper: a"), "leads back"),
        (format!("{AGENT}    price: {{input_per_token: 3}}"), "did you mean `input_per_million`?"),
        (format!("{AGENT}    price: {{input_per_million: 3000000}}"), "implausible"),
        (format!("{AGENT}    price: {{input_per_million: 0.000003}}"), "implausible"),
        (
            format!("{AGENT}callers: {{web: {{budget: {{usd: 5, per: day}}}}}}"),
            "agent `a` has no price",
        ),
        (
            format!(
                "{AGENT}callers: {{web: {{team: t}}}}\nteams: {{t: {{budget: {{usd: 5, per: day}}}}}}"
            ),
            "budget of team `t`",
        ),
        (format!("{AGENT}routing: {{rules: [{{regex: '(', to: a}}]}}"), "unclosed group"),
        (format!("{AGENT}routing: {{rules: [{{to: a}}]}}"), "a rule needs"),
        (format!("{AGENT}routing: {{threshold: 75}}"), "from 0 to 1"),
        (format!("{AGENT}routing: {{judge: {{agent: b}}}}"), "there is no agent `b`"),
        (
            format!(
                "{AGENT}routing: {{judge: {{agent: a}}}}\ncallers: {{w: {{agents: [], budget: {{usd: 1, per: day}}}}}}"
            ),
            "has no price",
        ),
        (format!("{AGENT}routing: {{engine: remote}}"), "go together"),
        (format!("{AGENT}    skills_from: missing"), "missing: No such file"),
        (
            "callers: {a: {}}\njwt: {issuer: i, audience: x, secret: short, caller: a}".into(),
            "at least 32 bytes",
        ),
    ] {
        let message = Project::new(&sections).fail(&["check"]);
        assert!(message.contains(expected), "{sections}\n{message}");
    }
}

#[test]
fn no_error_shows_a_secret_wherever_it_was_put() {
    for sections in [
        "callers: {web: {key:sk-hunter2-hunter2}}",
        "callers: {web: {key: sk-hunter2-hunter2}",
        "callers: {web: sk-hunter2-hunter2}",
        "callers: {web: {key: sk-hunter2-hunter2, bad: 1}}",
        "callers: {web: {agents: ['${SECRET}']}}",
        "rate: {requests: '${SECRET}'}",
        "budget: {usd: 1, per: '${SECRET}'}",
        "routing: {fallback: '${SECRET}'}",
        "agents: {a: {openai: {url: 'http://u:hunter2@host'}}}",
        "agents: {a: {openai: {url: 'http://host', key: \"a\\nhunter2\"}}}",
        "env_file: broken.env",
    ] {
        let project = Project::new(sections).with_variable("SECRET", "sk-hunter2/hunter2");
        project.write("broken.env", "A=1\nB hunter2\n");
        let message = project.fail(&["check"]);
        assert!(!message.contains("hunter2"), "{sections}\n{message}");
    }
}

#[test]
fn a_policy_reads_the_same_however_it_was_saved() {
    let yaml = "version: 1\ncallers:\n  007:\n    key: 0123456789012345678\n    budget: {tokens: 2000000, usd: 0.1, per: month}\n";
    let check = |text: &str| {
        let project = Project::empty().with_variable("TOKENS", "2e6");
        project.write("usher.yaml", text);
        project
            .run(&["check"])
            .lines()
            .filter(|line| !line.starts_with("warning"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let expected = check(yaml);
    assert!(expected.contains("caller `007`: $0.1 and 2000000 tokens a month (UTC)"), "{expected}");

    let budget = json!([{"tokens": 2e6, "usd": "0.10", "per": "month"}]);
    let as_json = format!(
        "{:#}",
        json!({"version": 1, "callers": {"007": {"team": null, "budget": budget}}})
    );
    for variant in [
        format!("\u{feff}---\n\n{}", yaml.replace('\n', "\r\n")),
        yaml.replace("2000000", "2_000_000").replace("month", "Month").replace("0.1", "$0.10"),
        yaml.replace("2000000", "'${TOKENS}'") + "routing:\nteams:\n",
        yaml.replace("{tokens: 2000000,", "{<<: {tokens: &many 2000000},"),
        as_json.replace("  ", "\t"),
        as_json,
    ] {
        assert_eq!(check(&variant), expected, "{variant}");
    }
}

#[test]
fn a_variable_is_a_value_and_never_more_yaml() {
    let agent = Agent::ok();
    let policy = simple(&agent, "", "").replace(KEY, "'${APP_KEY}'");
    let usher = Usher::serve(
        Project::new(&policy).with_variable("APP_KEY", "a', anonymous: true, team: 'b"),
    );
    usher.chat_as("a', anonymous: true, team: 'b", &ask("hi")).ok();
    Reply::from(usher.post("/v1/chat/completions").json(&ask("hi"))).error(401, "unauthenticated");
}

#[test]
fn every_example_is_valid_and_the_published_schema_is_current() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let examples =
        fs::read_dir(repository.join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let policies: Vec<_> =
        examples.filter(|path| path.extension().is_some_and(|end| end == "yaml")).collect();
    assert!(!policies.is_empty());
    for path in policies {
        let text = fs::read_to_string(&path).unwrap();
        let variables = text.split("${").skip(1).map(|rest| rest.split('}').next().unwrap());
        let project = variables
            .fold(Project::empty(), |project, name| project.with_variable(name, &name.repeat(4)));
        project.write("usher.yaml", &text);
        let report = project.run(&["check"]);
        assert!(!report.contains("warning"), "{}: {report}", path.display());
    }
    let published = fs::read_to_string(repository.join("docs/policy.schema.json")).unwrap();
    assert!(
        published == Project::empty().run(&["schema"]),
        "run `usher schema > docs/policy.schema.json`"
    );
}
