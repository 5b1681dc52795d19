//! Changing the policy through the admin API.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;

use crate::support::*;

const AGENT_KEY: &str = "sk-literal-agent-secret";

fn project(agent: &Agent) -> Project {
    let sections = format!(
        "# Ask the platform team first.
callers:
  app: {{key: {KEY}, rate: {{requests: 100/min}}}}  # the shop
agents:
  echo:
    openai: {{url: '{url}', key: {AGENT_KEY}}}
  other:
    openai: {{url: '{url}', key: '${{OTHER_KEY}}'}}
routing: {{fallback: echo}}
",
        url = agent.url()
    );
    Project::new(&sections).with_variable("OTHER_KEY", "from-the-environment")
}

fn to_other(usher: &Usher) -> Value {
    usher.edited("fallback: echo", "fallback: other")
}

#[test]
fn an_edit_changes_only_its_own_text_is_in_force_at_once_and_can_be_rolled_back() {
    let agent = Agent::ok();
    let usher = Usher::serve(project(&agent));
    let (original, mut edit) = (usher.policy_on_disk(), to_other(&usher));
    let checked = usher.api("POST policy/check", json!({"text": edit["text"]})).ok().json();
    assert!(
        checked["diff"]
            .as_str()
            .unwrap()
            .ends_with("-routing: {fallback: echo}\n+routing: {fallback: other}\n")
    );
    assert_eq!(usher.policy_on_disk(), original);

    edit["note"] = json!("Cheaper");
    let version = usher.api("PUT policy", edit).ok().json()["version"].clone();
    assert_eq!(usher.policy_on_disk(), original.replace("fallback: echo", "fallback: other"));
    assert_eq!(usher.say("hi").route(), "other by fallback");
    assert_eq!(usher.only_call()["policy_version"], version);

    usher.api("POST policy/versions/1/rollback", json!({"base": "stale"})).error(409, "conflict");
    usher.api("POST policy/versions/1/rollback", json!({"base": version})).ok();
    assert_eq!(
        (usher.policy_on_disk(), usher.say("hi").route()),
        (original.clone(), "echo by fallback".into())
    );
    usher.after(|| usher.write("usher.yaml", format!("{original}# More.\n")));

    let versions =
        Usher::serve(usher.stop(Signal::TERM)).read("policy/versions")["versions"].clone();
    assert_eq!(each(&versions, "author"), json!(["file", "admin", "admin", "file"]));
    assert_eq!(each(&versions, "note"), json!([null, "Rolled back to version 1", "Cheaper", null]));
}

#[test]
fn of_edits_to_one_version_exactly_one_is_applied() {
    let usher = Usher::serve(project(&Agent::ok()));
    let edits: Vec<_> =
        (1..=8).map(|rate| usher.edited("100/min", &format!("{rate}/min"))).collect();
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let editors: Vec<_> = edits
            .into_iter()
            .map(|edit| scope.spawn(|| usher.api("PUT policy", edit).status))
            .collect();
        editors.into_iter().map(|editor| editor.join().unwrap()).collect()
    });
    assert_eq!(statuses.iter().filter(|status| **status == 409).count(), 7, "{statuses:?}");
    let winner = 1 + statuses.iter().position(|status| *status == 200).unwrap();
    assert!(usher.policy_on_disk().contains(&format!("requests: {winner}/min")));
}

#[test]
fn an_edit_on_disk_is_never_overwritten_however_recent_or_wrong() {
    let usher = Usher::serve(project(&Agent::ok()));
    for (ending, code) in [("# Just saved.\n", "conflict"), ("half: [a thought", "read_only")] {
        let (edit, on_disk) = (to_other(&usher), usher.policy_on_disk() + ending);
        usher.write("usher.yaml", &on_disk);
        usher.api("PUT policy", edit).error(409, code);
        assert_eq!(usher.policy_on_disk(), on_disk);
    }
    assert!(usher.read("policy")["read_only"].as_str().unwrap().contains("refused"));
    assert!(usher.admin_get("/metrics", ADMIN_KEY).text.contains("usher_policy_refused 1"));
}

#[test]
fn a_read_only_file_says_why_and_a_written_one_keeps_its_link_mode_and_line_ends() {
    let project = project(&Agent::ok());
    let original = format!("\u{feff}{}", project.policy_on_disk().replace('\n', "\r\n"));
    project.write("real/policy.yaml", &original);
    fs::remove_file(project.path("usher.yaml")).unwrap();
    symlink("real/policy.yaml", project.path("usher.yaml")).unwrap();
    let real = project.path("real/policy.yaml");
    fs::set_permissions(&real, Permissions::from_mode(0o440)).unwrap();
    let usher = Usher::serve(project);
    assert!(usher.read("policy")["read_only"].as_str().unwrap().contains("no write permission"));
    usher.api("PUT policy", to_other(&usher)).error(409, "read_only");

    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    usher.api("PUT policy", to_other(&usher)).ok();
    assert_eq!(
        fs::read_to_string(&real).unwrap(),
        original.replace("fallback: echo", "fallback: other")
    );
    assert!(usher.path("usher.yaml").is_symlink());
    assert_eq!(fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_mistake_is_placed_and_changes_nothing() {
    let usher = Usher::serve(project(&Agent::ok()));
    let (original, edit) = (usher.policy_on_disk(), usher.edited("fallback:", "fallbak:"));
    let problems =
        usher.api("POST policy/check", json!({"text": edit["text"]})).ok().json()["problems"]
            .clone();
    assert_eq!(pick(&problems[0], ["line", "column"]), json!([12, 11]));
    let refused = usher.api("PUT policy", edit);
    refused.error(422, "invalid_policy");
    assert_eq!(
        (&refused.json()["error"]["problems"], usher.policy_on_disk()),
        (&problems, original)
    );
}

#[test]
fn an_editor_cannot_see_move_or_redirect_a_secret() {
    let (agent, elsewhere) = (Agent::ok(), Agent::ok());
    let usher = Usher::serve(project(&agent));
    let (original, masked) =
        (usher.policy_on_disk(), usher.read("policy")["text"].as_str().unwrap().to_owned());
    let token = &masked[masked.rfind("masked-").unwrap()..][..19];
    let with_agent =
        |keys: String| usher.edited("agents:\n", &format!("agents:\n  new: {{{keys}}}\n"));
    let there = elsewhere.url();
    for edit in [
        usher.edited(&agent.url(), &there),
        usher.edited(&format!("{}', key: '$", agent.url()), &format!("{there}', key: '$")),
        with_agent(format!("openai: {{url: '{there}', key: {token}}}")),
        with_agent(format!("openai: {{url: '{there}', key: '${{OTHER_KEY}}'}}")),
        with_agent(format!(
            "openai: {{url: '{there}'}}, skills: {{s: {{description: '${{OTHER_KEY}}'}}}}"
        )),
        with_agent(format!("openai: {{url: '{there}'}}, skills_from: .")),
        with_agent("mcp: {command: [sh]}".to_owned()),
        usher.edited("# the shop", &format!("# {token}")),
        usher.edited("role: read_only", "role: admin"),
        usher.edited("version: 1\n", "version: 1\nenv_file: usher.yaml\n"),
    ] {
        let refused = usher.api("PUT policy", edit.clone());
        assert_eq!(refused.status, 422, "{edit}");
        assert!(
            !refused.text.contains(AGENT_KEY) && !refused.text.contains("from-the-environment")
        );
    }
    assert_eq!(usher.policy_on_disk(), original);

    usher.api("PUT policy", usher.edited("/v1'", "/v2'")).ok();
    usher
        .api(
            "PUT policy",
            with_agent(format!("openai: {{url: '{there}', key: typed-into-the-editor}}")),
        )
        .ok();
    usher.say("hi").ok();
    assert_eq!(agent.last_call().headers["authorization"], format!("Bearer {AGENT_KEY}"));
    let shown = ["policy", "policy/versions/1", "policy/versions/3", "audit", "agents"]
        .map(|path| usher.read(path).to_string())
        .concat();
    for secret in [AGENT_KEY, KEY, ADMIN_KEY, "typed-into-the-editor", "from-the-environment"] {
        assert!(
            !shown.contains(secret) && !usher.stores(secret) && !usher.log_text().contains(secret),
            "{secret}"
        );
    }
}

#[test]
fn a_rollback_keeps_a_secret_that_was_replaced_since() {
    let usher = Usher::serve(project(&Agent::ok()));
    let rotated = usher.policy_on_disk().replace(AGENT_KEY, "sk-rotated-agent-secret");
    usher.after(|| usher.write("usher.yaml", rotated.replace("100/min", "7/min")));
    usher
        .api("POST policy/versions/1/rollback", json!({"base": usher.read("policy")["version"]}))
        .ok();
    assert_eq!(usher.policy_on_disk(), rotated);
}

#[test]
fn an_unrouted_request_becomes_a_trigger_in_one_call() {
    let agent = Agent::ok();
    let usher = Usher::start(&(shop(&agent, "threshold: 0.8") + RECORDING));
    let text = "My \"voucher\" ${CODE} never came: #1";
    let listed = usher.listed(&usher.say(text));
    assert_eq!(pick(&listed, ["error", "review", "text"]), json!(["no_route", "unrouted", text]));
    assert_eq!(each(&usher.read("requests?review=true")["requests"], "id"), json!([listed["id"]]));
    assert_eq!(
        usher.read("refusals")["rows"],
        json!([{"caller": "app", "code": "no_route", "count": 1}])
    );

    let add = |skill| {
        usher.api(
            "POST policy/triggers",
            json!({"agent": "billing", "skill": skill, "text": text, "request_id": listed["id"]}),
        )
    };
    add("flights").error(404, "not_found");
    add("refund").ok();
    assert_eq!(usher.say(text).route(), "billing/refund by similarity");
    assert_eq!(usher.read("requests?review=true")["requests"], json!([]));
    let tried = usher.api("POST route", json!({"text": text, "caller": "app"})).ok().json();
    assert_eq!(
        (&tried["skill"], &tried["candidates"][0]["nearest_trigger"]),
        (&json!("refund"), &json!(text))
    );
    assert_eq!(agent.calls().len(), 1);
}

#[test]
fn an_editor_cannot_add_an_endpoint_that_gets_a_key_or_change_a_childs_environment() {
    let agent = Agent::ok();
    let policy = simple(&agent, "", "version: one").replace("{url", "{key: agent-secret, url");
    let child = "  child: {mcp: {command: ['true'], env: {TOKEN: child-secret}}}\nrouting:";
    let usher = Usher::start(&policy.replace("routing:", child));
    assert!(!usher.read("policy").to_string().contains("child-secret"));
    for (old, new) in [
        ("version: one", "endpoints: [{url: 'http://127.0.0.1:1/v1'}]"),
        ("env: {", "env: {LD_PRELOAD: x, "),
    ] {
        let reply = usher.api("PUT policy", usher.edited(old, new));
        assert!(reply.status == 422 && reply.text.contains("on disk"), "{}", reply.text);
    }
}

#[test]
fn an_agent_that_was_commented_out_comes_back_with_its_key_but_to_no_other_origin() {
    let agent = Agent::ok();
    let spare =
        format!("  spare: {{openai: {{url: '{}', key: sk-0123456789abcdef0123}}}}\n", agent.url());
    let usher =
        Usher::start(&simple(&agent, "", "").replace("agents:\n", &format!("agents:\n{spare}")));
    usher.api("PUT policy", usher.edited("  spare:", "#  spare:")).ok();

    let elsewhere = usher.edited(
        &format!("#  spare: {{openai: {{url: '{}", agent.url()),
        "  spare: {openai: {url: 'http://127.0.0.1:9",
    );
    assert!(
        usher
            .api("PUT policy", elsewhere)
            .error(422, "invalid_policy")
            .contains("agents.spare.openai.url")
    );
    usher.api("PUT policy", usher.edited("#  spare:", "  spare:")).ok();
    usher.chat(&to("spare", "hi")).ok();
    assert_eq!(agent.last_call().headers["authorization"], "Bearer sk-0123456789abcdef0123");
}

#[test]
fn an_edit_of_a_skills_file_is_in_the_history() {
    let agent = Agent::ok();
    let project = Project::new(&simple(&agent, "", "skills_from: skills"));
    let skill = |body| format!("---\nname: refund\ndescription: Refunds\n---\n{body}");
    project.write("skills/refund/SKILL.md", skill("Be brief."));
    let usher = Usher::serve(project);
    usher.after(|| usher.write("skills/refund/SKILL.md", skill("Be kind.")));
    let notes = each(&usher.read("policy/versions")["versions"], "note");
    assert_eq!(notes, json!(["Changed skills/refund/SKILL.md", null]));
}
