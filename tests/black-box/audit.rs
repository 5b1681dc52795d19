//! The audit log.

use rustix::process::Signal;

use crate::support::*;

/// A stopped gateway whose log has five entries, and the head that it logged last.
fn with_five_entries() -> (Project, String) {
    let usher = Usher::start(&simple(&Agent::ok(), "", ""));
    usher.api("PUT policy", usher.edited("callers:", "# Edited.\ncallers:")).ok();
    let key = usher.api("POST keys", json!({"caller": "app"})).json();
    usher.run(&["keys", "revoke", key["id"].as_str().unwrap()]);
    usher.api_as(VIEWER_KEY, "POST keys", json!({"caller": "app"})).error(403, "forbidden");
    let entries = usher.read("audit")["entries"].clone();
    assert_eq!(
        each(&entries, "action"),
        json!(["refused", "key.revoke", "key.create", "policy.apply", "policy.load"])
    );
    assert_eq!(each(&entries, "actor"), json!(["viewer", "cli", "admin", "admin", "file"]));

    let head = usher.read("audit/verify")["head"].as_str().unwrap().to_owned();
    usher.signal(Signal::TERM);
    usher.logged("stopped", 1);
    assert_eq!(usher.logged("audit head", 1).last().unwrap()["head"], head);
    (usher.wait().1, head)
}

fn problems(project: &Project, arguments: &[&str]) -> String {
    let output = project.output(&[&["audit", "verify"], arguments].concat(), "");
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn any_edited_or_removed_entry_is_found() {
    for (change, problem) in [
        ("UPDATE audit SET actor = 'nobody' WHERE seq = 3", "entry 3 was edited"),
        ("UPDATE audit SET at_ms = at_ms + 1 WHERE seq = 5", "entry 5 was edited"),
        ("DELETE FROM audit WHERE seq = 2", "entry 2 was removed"),
        ("DELETE FROM audit WHERE seq = 1", "entry 1 was removed"),
        ("DELETE FROM audit WHERE seq > 3", "entries 4 to 5 were removed"),
        ("DELETE FROM audit", "entries 1 to 5 were removed"),
    ] {
        let (project, head) = with_five_entries();
        assert!(project.run(&["audit", "verify", "--head", &head]).contains("intact"));
        project.database().execute_batch(change).unwrap();
        assert!(problems(&project, &[]).contains(problem), "{change}");
        // New entries do not heal it.
        project.run(&["keys", "create", "app"]);
        assert!(problems(&project, &[]).contains(problem), "{change}");
    }
}

#[test]
fn a_logged_head_finds_a_log_that_was_wiped_with_its_saved_head() {
    let (project, head) = with_five_entries();
    project.database().execute_batch("DELETE FROM audit").unwrap();
    std::fs::remove_file(project.path("usher.db.state/audit.head")).unwrap();
    assert!(problems(&project, &["--head", &head]).contains("1 to 5 were removed"));
    let key = std::fs::read_to_string(project.path("usher.db.state/audit.key")).unwrap();
    assert!(!project.stores(key.trim()));
}

#[test]
fn a_flood_of_bad_keys_is_counted_in_a_few_entries() {
    let usher = Usher::start(&simple(&Agent::ok(), "", ""));
    for attempt in 0..500 {
        usher.chat_as(&format!("guess-{attempt}"), &ask("hi")).error(401, "unauthenticated");
    }
    assert_eq!(usher.read("requests")["requests"], json!([]));
    let project = usher.stop(Signal::TERM);
    let entries = project.json(&["audit", "list"])["entries"].as_array().unwrap().clone();
    assert!(entries.len() < 10 && !project.stores("guess-"), "{entries:?}");
    assert_eq!(
        entries.iter().filter_map(|entry| entry["detail"]["count"].as_u64()).sum::<u64>(),
        500
    );
}

#[test]
fn old_entries_are_pruned_and_the_rest_still_verify() {
    let (project, _) = with_five_entries();
    project.write("usher.yaml", project.policy_on_disk() + "audit: {retention: 1s}\n");
    let usher = Usher::serve(project);
    eventually(|| each(&usher.read("audit")["entries"], "action") == json!(["audit.prune"]));
    assert_eq!(usher.read("audit/verify")["problems"], json!([]));
}
