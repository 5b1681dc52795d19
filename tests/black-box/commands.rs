//! A newcomer's first commands, and usage reports.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn the_demo_shows_each_stage_and_prints_a_request_that_works() {
    let project = Project::empty();
    let mut demo = Process(
        project.command(&["demo", "--port", "0"]).env("TMPDIR", project.path("")).spawn().unwrap(),
    );
    let printed = read_until(demo.0.stdout.as_mut().unwrap(), "until Ctrl-C.");
    for part in [
        "rule:",
        "similarity:",
        "classifier:",
        "fallback:",
        "= 210",
        "42.1648128 kilometres",
        "(JST) in Tokyo",
        "SIGTERM",
        "total",
        "cards=redact",
        "Approve this expense?",
        "at first manual",
        "now      clock",
    ] {
        assert!(printed.contains(part), "no {part} in {printed}");
    }

    let curl: Vec<&str> =
        printed.lines().find(|line| line.starts_with("curl")).unwrap().split('\'').collect();
    let (url, key) = (curl[0].split(' ').nth(2).unwrap(), curl[1].rsplit(' ').next().unwrap());
    let reply =
        Reply::from(Usher::client().post(url).bearer_auth(key).body(curl[5].to_owned())).ok();
    assert!(reply.header("x-usher-agent") == "clock" && reply.text.contains("in Paris"));
    let streamed = ask_with("What is 6 * 7?", json!({"stream": true}));
    assert!(
        Reply::from(Usher::client().post(url).bearer_auth(key).json(&streamed))
            .ok()
            .text
            .contains("\"42\"")
    );

    let (dashboard, admin_key) = printed.lines().find_map(|line| line.split_once("#key=")).unwrap();
    let open = |path| {
        Reply::from(Usher::client().get(format!("{dashboard}{path}")).bearer_auth(admin_key)).ok()
    };
    assert!(open("").text.contains("<title>Usher"));
    assert_eq!(open("api/usage").json()["total"]["requests"], 20);
    assert_eq!(open("api/tasks").json()["counts"], json!({"input_required": 1}));
}

#[test]
fn init_writes_a_policy_that_works_with_private_keys_and_overwrites_nothing() {
    let project = Project::empty();
    assert!(project.fail(&["check"]).contains("usher init"));
    project.run(&["init"]);
    let keys = fs::read_to_string(project.path("usher.env")).unwrap();
    assert_eq!(
        fs::metadata(project.path("usher.env")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(
        keys.contains("usk_")
            && !fs::read_to_string(project.path("usher.yaml")).unwrap().contains("usk_")
    );

    assert!(project.run(&["check"]).starts_with("usher.yaml is valid"));
    assert_eq!(project.json(&["route", "I was charged twice"])["skill"], "refund");
    assert!(project.fail(&["init"]).contains("exists already"));
    assert_eq!(fs::read_to_string(project.path("usher.env")).unwrap(), keys);

    project.run(&["init", "-c", "deep/my policy.yml"]);
    project.run(&["-c", "deep/my policy.yml", "check"]);
    assert_ne!(fs::read_to_string(project.path("deep/my policy.env")).unwrap(), keys);
}

#[test]
fn init_finds_out_what_each_agent_speaks_and_writes_a_policy_that_serves_them() {
    let model = Agent::new(|call, wire| match (&*call.method, &*call.path) {
        ("GET", "/v1/models") => {
            wire.reply(200, "", json!({"object": "list", "data": [{"id": "m: ${HOME}"}]}))
        }
        ("POST", "/v1/chat/completions") if call.body == "{}" => wire.reply(400, "", "{}"),
        ("POST", "/v1/chat/completions") => wire.answer(call, usage(1, 1)),
        _ => wire.reply(404, "", "{}"),
    });
    let locked = Agent::new(|call, wire| {
        let status = if call.path.starts_with("/v1/") { 401 } else { 404 };
        wire.reply(status, "", json!({"type": "error", "error": {"type": "authentication_error"}}));
    });
    let (travel, docs) = (Agent::a2a_ok(), Agent::mcp(&["search"]));
    let (_socket, closed) = closed_url();
    let project = Project::empty();
    assert!(project.fail(&["init", &closed]).contains("cannot be reached"));
    assert!(!project.path("usher.yaml").exists());

    let named = [("travel", &travel), ("docs", &docs), ("writer", &locked)];
    let [travel, docs, writer] =
        named.map(|(name, agent)| format!("{name}=http://{}", agent.address));
    let printed = project.run(&["init", &travel, &model.address.to_string(), &docs, &writer]);
    for part in [
        "`travel`, which speaks a2a",
        "`general`, which speaks openai",
        "`docs`, which speaks mcp",
        "`writer`, which speaks anthropic",
        "AGENT_WRITER_KEY",
    ] {
        assert!(printed.contains(part), "no {part} in {printed}");
    }
    project.write(
        "usher.yaml",
        project.policy_on_disk().replace(":8080", ":0").replace(":8081", ":0"),
    );
    let usher = Usher::serve(project);

    assert!(usher.fail(&["keys", "create", "second"]).contains("--add-caller"));
    let key = usher.run(&["keys", "create", "second", "--add-caller"]);
    eventually(|| usher.chat_as(key.trim(), &ask("Prove Fermat's last theorem")).status == 200);
    assert_eq!(model.last_call().json()["model"], "m: ${HOME}");
    assert!(
        usher.tool_names(key.trim(), "/mcp").as_array().unwrap().contains(&json!("docs__search"))
    );
    assert_ne!(usher.run(&["keys", "generate"]), usher.run(&["keys", "generate"]));
    assert!(usher.run(&["completions", "bash"]).contains("--add-caller"));
}

#[test]
fn usage_is_the_same_as_a_table_json_csv_and_over_the_admin_api() {
    let agent = Agent::ok();
    let policy = simple(&agent, "team: shop", PRICE)
        .replace("echo", "'=SUM(1,2)'")
        .replace(KEY, "'${APP_KEY}'");
    let usher = Usher::serve(Project::new(&policy).with_variable("APP_KEY", KEY));
    usher.say("hi").ok();
    usher.say("hi").ok();

    let over_http = usher.admin_get("/api/usage?by=agent", ADMIN_KEY).ok().json();
    let row = &over_http["rows"][0];
    assert_eq!([&row["agent"], &row["cost_usd"]], ["=SUM(1,2)", "0.03"]);
    assert_eq!([&row["requests"], &row["input_tokens"], &row["output_tokens"]], [2, 20, 10]);
    assert_eq!(usher.json(&["usage", "--by", "agent"]), over_http);
    assert_eq!(usher.json(&["usage", "--by", "caller,team"])["rows"][0]["team"], "shop");
    assert_eq!(usher.json(&["usage", "--by", "skill"])["rows"][0]["skill"], Value::Null);
    assert!(
        usher
            .run(&["usage"])
            .lines()
            .any(|line| line.starts_with("total") && line.ends_with("$0.03"))
    );
    assert!(
        usher
            .run(&["usage", "--csv"])
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("\"'=SUM(1,2)\",2,20,10,0.03,")
    );
    usher.admin_get("/api/usage?by=colour", ADMIN_KEY).error(400, "invalid_request");
    usher.admin_get("/api/usage?form=2026-01-01", ADMIN_KEY).error(400, "invalid_request");

    let without_secrets = usher.command(&["usage"]).env_remove("APP_KEY").output().unwrap();
    assert!(without_secrets.status.success());
}
