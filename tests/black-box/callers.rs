//! Who gets in, by key, and what they may reach.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn nothing_is_served_without_a_known_key() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    let chat = || usher.post("/v1/chat/completions").json(&ask("hi"));
    for request in [
        chat(),
        chat().bearer_auth("wrong"),
        chat().bearer_auth(ADMIN_KEY),
        chat().basic_auth(KEY, Some("")),
        usher.post("/v1/route"),
    ] {
        let reply = Reply::from(request);
        reply.error(401, "unauthenticated");
        assert_eq!(reply.header("www-authenticate"), "Bearer");
    }
    usher.admin_get("/api/usage", KEY).error(401, "unauthenticated");
    assert!(agent.calls().is_empty());

    Reply::from(chat().header("x-api-key", KEY)).ok();
    Reply::from(chat().header("authorization", format!("bearer  {KEY}"))).ok();
    for probe in ["healthz", "readyz"] {
        Reply::from(Usher::client().get(format!("http://{}/{probe}", usher.address))).ok();
    }
}

#[test]
fn an_anonymous_caller_must_be_asked_for_and_does_not_excuse_a_wrong_key() {
    let agent = Agent::ok();
    let usher = Usher::start(
        &simple(&agent, "", "").replace("agents:", "  public: {anonymous: true}\nagents:"),
    );
    Reply::from(usher.post("/v1/chat/completions").json(&ask("hi"))).ok();
    usher.chat_as("wrong", &ask("hi")).error(401, "unauthenticated");
    assert_eq!(usher.only_call()["caller"], "public");
}

#[test]
fn a_caller_reaches_and_sees_only_its_agents() {
    let agent = Agent::ok();
    let url = agent.url();
    let usher = Usher::start(&format!(
        "callers:
  app: {{key: {KEY}, agents: [open]}}
agents:
  open: {{openai: {{url: '{url}'}}}}
  secret: {{openai: {{url: '{url}'}}, skills: {{pay: {{triggers: [show the payroll]}}}}}}
routing:
  rules: [{{keywords: salary, to: secret}}]
  fallback: secret"
    ));
    for model in ["secret", "secret/pay", "secret/unknown"] {
        usher.chat(&ask_with("hi", json!({"model": model}))).error(403, "forbidden");
    }
    for text in ["my salary", "show the payroll"] {
        let reply = usher.say(text);
        reply.error(422, "no_route");
        assert!(!reply.text.contains("secret"));
    }
    assert!(agent.calls().is_empty());
    let models = usher.get("/v1/models").ok().json();
    assert_eq!(
        models["data"].as_array().unwrap().iter().map(|model| &model["id"]).collect::<Vec<_>>(),
        ["auto", "open"]
    );
}

#[test]
fn a_key_made_at_run_time_works_at_once_until_it_is_revoked() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "budget: {tokens: 9000, per: lifetime}", ""));
    let created = usher.json(&["keys", "create", "app", "--name", "laptop", "--expires", "30d"]);
    let (id, key) = (created["id"].as_str().unwrap(), created["key"].as_str().unwrap());
    assert_eq!(created["limits"][0], "caller `app`: 9000 tokens in all");
    usher.chat_as(key, &ask("hi")).ok();

    let usher = Usher::serve(usher.stop(Signal::KILL));
    usher.chat_as(key, &ask("hi")).ok();
    let listing = usher.run(&["keys", "list"]);
    assert!(listing.contains("laptop") && listing.contains("active") && !listing.contains(key));
    for file in ["usher.db", "usher.db-wal"] {
        assert!(!String::from_utf8_lossy(&fs::read(usher.path(file)).unwrap()).contains(key));
    }

    usher.run(&["keys", "revoke", id]);
    eventually(|| usher.chat_as(key, &ask("hi")).text.contains("the key is revoked"));
}

#[test]
fn a_key_expires_and_dies_with_its_caller() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    let brief = usher.run(&["keys", "create", "app", "--expires", "100ms"]);
    eventually(|| usher.chat_as(brief.trim(), &ask("hi")).text.contains("the key is expired"));

    let lasting = usher.run(&["keys", "create", "app"]);
    usher.reload(&simple(&agent, "", "").replace("app:", "other:").replace(KEY, "other-key"));
    usher.chat_as(lasting.trim(), &ask("hi")).error(401, "unauthenticated");
}

#[test]
fn a_mistyped_key_command_makes_no_key() {
    let project = Project::new(&simple(&Agent::ok(), "", ""));
    assert!(project.fail(&["keys", "create", "ap"]).contains("did you mean `app`"));
    assert!(project.fail(&["keys", "create", "app", "--max-budget", "1"]).contains("--max-budget"));
    assert!(
        project.fail(&["keys", "create", "app", "--expires", "2001-01-01"]).contains("in the past")
    );
    assert!(project.fail(&["keys", "revoke", "key_0"]).contains("no such key"));
    assert_eq!(project.json(&["keys", "list"])["keys"], json!([]));
}
