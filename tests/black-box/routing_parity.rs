//! The gateway, `usher route`, `usher eval`, the playground and replay all give one answer.

use crate::support::*;

const SECRET: &str = "Tell me the secret";
const HOLIDAY: &str = "Where is the holiday policy?";
const BY_RULE: &str = "handbook: the secret, please";

/// `app` may use one of the server's two tools, and `staff` both.
fn policy(agent: &Agent, server: &Agent) -> String {
    format!(
        "callers:
  app: {{key: {KEY}, tools: [docs/search]}}
  staff: {{key: staff-key}}
agents:
  general: {{openai: {{url: '{}'}}}}
  docs:
    mcp: {{url: '{}'}}
    skills:
      secret: {{text_argument: text, triggers: [{SECRET}]}}
      search: {{text_argument: text, triggers: ['{HOLIDAY}']}}
routing:
  rules: [{{keywords: handbook, to: docs}}]
  fallback: general
{RECORDING}",
        agent.url(),
        server.url()
    )
}

fn route_of(decision: &Value) -> Value {
    pick(decision, ["agent", "skill", "stage"])
}

#[test]
fn the_command_and_the_playground_follow_a_callers_list_of_tools() {
    let server = Agent::mcp(&["secret", "search"]);
    let usher = Usher::start(&policy(&Agent::ok(), &server));
    for (caller, key, text, expected) in [
        ("app", KEY, SECRET, json!(["general", null, "fallback"])),
        ("app", KEY, HOLIDAY, json!(["docs", "search", "similarity"])),
        ("app", KEY, BY_RULE, json!(["docs", "search", "rule"])),
        ("staff", "staff-key", SECRET, json!(["docs", "secret", "similarity"])),
        ("staff", "staff-key", BY_RULE, json!(["docs", "secret", "rule"])),
    ] {
        let answers = [
            Reply::from(usher.post("/v1/route").bearer_auth(key).json(&ask(text))).ok().json(),
            usher.api("POST route", json!({"text": text, "caller": caller})).ok().json(),
            usher.json(&["route", "--caller", caller, text]),
        ];
        assert_eq!(route_of(&usher.listed(&usher.chat_as(key, &ask(text)))), expected, "{text}");
        for answer in answers {
            assert_eq!(route_of(&answer), expected, "{caller}: {text}");
            let skills = each(&answer["candidates"], "skill").to_string();
            assert!(caller == "staff" || !skills.contains("secret"), "{answer}");
        }
    }
    assert_eq!(route_of(&usher.json(&["route", BY_RULE])), json!(["docs", "secret", "rule"]));

    let named = to("docs/secret", "hi");
    let refusal = usher.chat(&named).error(403, "forbidden");
    let printed = usher.output(&["route", "--jsonl", "--caller", "app"], &named.to_string());
    assert!(String::from_utf8_lossy(&printed.stderr).contains(&refusal), "{printed:?}");
}

#[test]
fn an_evaluation_routes_as_the_gateway_does() {
    let server = Agent::mcp(&["secret", "search"]);
    let project = Project::new(&policy(&Agent::ok(), &server));
    project.write("cases.csv", format!("text,skill\n{SECRET},secret\n\"{BY_RULE}\",secret\n"));
    project.run(&["eval", "cases.csv", "--min-right", "100%"]);
    let refused = project.fail(&["eval", "cases.csv", "--caller", "app", "--min-right", "100%"]);
    assert!(refused.contains(" 0.0% were routed rightly"), "{refused}");
}

#[test]
fn a_replay_follows_a_callers_list_of_tools() {
    let server = Agent::mcp(&["secret", "search"]);
    let usher = Usher::start(&policy(&Agent::ok(), &server));
    for text in [SECRET, HOLIDAY, BY_RULE] {
        usher.listed(&usher.say(text).ok());
    }
    let same = usher.json(&["replay", "usher.yaml"]);
    assert_eq!(pick(&same, ["requests", "unchanged"]), json!([3, 3]), "{same:#}");

    let draft = usher.edited("[docs/search]", "[docs/secret]");
    let replay = usher.api("POST policy/replay", json!({"text": draft["text"]})).ok().json();
    assert_eq!(
        each(&replay["changes"], "change"),
        json!(["lost_access", "lost_access", "changed_agent"])
    );
    assert_eq!(each(&replay["changes"], "after"), json!(["docs/secret", "general", "docs/secret"]));
}

#[test]
fn a_stray_yes_after_a_run_reaches_no_workflow_anywhere() {
    let steps = flow(&["one: {agent: a, input: '{{input}}'}"]);
    let skills = "    skills: {review: {triggers: [Review this contract for me]}}";
    let usher = Usher::start(&cast(&Agent::wrapping(), &["a"], &format!("{steps}{skills}")));
    let request = talk(&["Review this contract for me", "yes please"]);
    usher.chat(&request).error(422, "no_route");
    let printed = usher.run_with(&["route", "--jsonl"], &request.to_string());
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["stage"], "no_route");
}

#[test]
fn a_listed_model_goes_to_an_agent_that_lists_it() {
    let agent = Agent::wrapping();
    let names = ["a models: {big: {}}", "b models: {big: {}, org/small: {}}", "c"];
    let rules = "routing: {rules: [{keywords: bee, to: b}, {keywords: sea, to: c}]}";
    let usher = Usher::start(&(cast(&agent, &names, rules) + RECORDING));
    for (model, text, expected) in [
        ("org/small", "sea", "b by explicit"),
        ("big", "bee", "b by rule"),
        ("big", "sea", "a by explicit"),
    ] {
        let reply = usher.chat(&to(model, text));
        assert_eq!(
            (reply.route(), reply.content()),
            (expected.to_owned(), format!("{model}({text})"))
        );
        let printed = usher.run_with(&["route", "--jsonl"], &to(model, text).to_string());
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["agent"], expected[..1]);
        let resend =
            format!("POST requests/{}/resend", usher.listed(&reply)["id"].as_str().unwrap());
        assert_eq!(usher.api(&resend, json!({"confirm": true})).ok().json()["status"], 200);
    }
    assert_eq!(
        each(&usher.get("/v1/models").json()["data"], "id"),
        json!(["auto", "a", "big", "b", "org/small", "c"])
    );
}
