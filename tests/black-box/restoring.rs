//! `usher restore`: nothing runs twice, no revoked key returns, and the audit log stays intact.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const KEYED: (&str, &str) = ("idempotency-key", "after the backup");
const RESTORE: [&str; 2] = ["restore", "backup.db"];

/// What a gateway did after `backup.db` was written.
struct Since {
    agent: Agent,
    /// Ten tasks that were queued or working, and have completed.
    tasks: Vec<String>,
    /// A run that waited for approval, and has been approved and paid.
    run: String,
    revoked_key: String,
    audit_head: String,
}

fn back_up_and_go_on() -> (Usher, Since) {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::playing(move |model, text| {
        waiting.wait();
        Ok(format!("{model}({text})"))
    });
    let steps =
        flow(&["check: {approval: 'Pay?'}", "pay: {needs: [check], agent: bank, input: pay}"]);
    let agents = ["echo max_concurrent: 1, idempotent: true", "bank"];
    let policy = cast(&agent, &agents, &steps)
        .replace("other-key", "other-key, budget: {usd: 2, per: lifetime}");
    let usher = Usher::start(&policy);
    let revoked_key = usher.run(&["keys", "create", "app"]).trim().to_owned();
    for name in ["staying", "leaving"] {
        let section = json!({"openai": {"url": agent.url(), "model": name}, "price": "free"});
        assert_eq!(usher.api(&format!("PUT agents/{name}"), section).status, 201);
    }
    let tasks: Vec<_> = (0..10).map(|n| usher.submit(&to("echo", &n.to_string()))).collect();
    let run = usher.submit(&to("flow", "invoice"));
    usher.task_once(&run, "input_required");
    usher.run(&["backup", "backup.db"]);

    gate.open();
    usher.act(&run, "input", "approve").ok();
    for id in tasks.iter().chain([&run]) {
        usher.task_once(id, "completed");
    }
    usher.run(&["keys", "revoke", &revoked_key]);
    assert_eq!(usher.api("DELETE agents/leaving", json!({})).status, 204);
    let audit_head = usher.read("audit/verify")["head"].as_str().unwrap().to_owned();
    for _ in 0..2 {
        usher.chat_as("other-key", &to("bank", "spend")).ok();
    }
    usher.chat_with(&[KEYED], &to("bank", "keyed")).ok();
    (usher, Since { agent, tasks, run, revoked_key, audit_head })
}

impl Since {
    #[track_caller]
    fn assert_parked(&self, usher: &Usher) {
        // By the time that a new task has run, the old ones have had their chance.
        usher.task_once(&usher.submit(&to("staying", "new")), "completed");
        for id in self.tasks.iter().chain([&self.run]) {
            usher.task_once(id, "needs_decision");
        }
        assert_eq!(self.agent.heard("echo").len(), 10);
    }
}

fn replaced_stores(project: &Project) -> Vec<String> {
    let entries = fs::read_dir(project.path("")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("usher.db.replaced") && name.ends_with('Z')).collect()
}

fn last_entry(project: &Project) -> Value {
    project.json(&["audit", "list"])["entries"][0].clone()
}

#[test]
fn nothing_runs_twice_and_nothing_that_forbids_is_forgotten() {
    let (usher, since) = back_up_and_go_on();
    let later_key = usher.run(&["keys", "create", "app"]);
    assert!(usher.fail(&RESTORE).contains("a gateway is running"));
    // This leaves a write-ahead log, and perhaps a journal.
    let project = usher.stop(Signal::KILL);
    let backup = fs::read(project.path("backup.db")).unwrap();
    let said = project.run(&RESTORE);
    assert!(said.contains("1 revoked key") && said.contains("11 open tasks"), "{said}");
    assert_eq!(fs::read(project.path("backup.db")).unwrap(), backup);
    assert_eq!(pick(&last_entry(&project), ["actor", "action"]), json!(["cli", "store.restore"]));
    project.run(&["audit", "verify", "--head", &since.audit_head]);
    assert_eq!(project.total()["cost_usd"], "14");

    let usher = Usher::serve(project);
    since.assert_parked(&usher);
    for key in [since.revoked_key.as_str(), later_key.trim()] {
        usher.chat_as(key, &to("bank", "hi")).error(401, "unauthenticated");
    }
    usher.chat_as("other-key", &to("bank", "spend")).error(402, "budget_exceeded");
    assert_eq!(usher.chat_with(&[KEYED], &to("bank", "keyed")).header("x-usher-repeat"), "true");
    assert!(usher.agent("leaving").is_null());
    assert_eq!(since.agent.heard("bank"), ["pay", "spend", "spend", "keyed"]);
    assert_eq!(usher.read("audit/verify")["problems"], json!([]));
}

#[test]
fn a_parked_task_takes_each_decision() {
    let (usher, since) = back_up_and_go_on();
    let project = usher.stop(Signal::TERM);
    project.run(&RESTORE);
    let usher = Usher::serve(project);
    let question = usher.task(&since.run)["question"]["text"].clone();
    assert!(question.as_str().unwrap().contains("`completed`"), "{question}");
    assert_eq!(usher.act(&since.run, "input", "approve").status, 400);

    for (id, answer, state) in [
        (&since.run, "stop", "failed"),
        (&since.tasks[7], "use: known", "completed"),
        (&since.tasks[8], "stop", "failed"),
        (&since.tasks[9], "retry", "completed"),
    ] {
        usher.act(id, "input", answer).ok();
        usher.task_once(id, state);
    }
    assert_eq!(usher.task(&since.tasks[7])["text"], "known");
    assert_eq!(since.agent.heard("echo")[10..], ["9"]);
    assert_eq!(since.agent.heard("bank"), ["pay", "spend", "spend", "keyed"]);
}

#[test]
fn the_replaced_store_is_kept_whole_and_can_be_restored_in_turn() {
    let (usher, since) = back_up_and_go_on();
    let project = usher.stop(Signal::KILL);
    project.run(&RESTORE);
    let kept = replaced_stores(&project);
    project.run(&["restore", &kept[0]]);
    assert_eq!(replaced_stores(&project).len(), 2);
    project.run(&["audit", "verify"]);
    assert_eq!(project.total()["cost_usd"], "14");
    assert_eq!(Usher::serve(project).task(&since.run)["text"], "bank(pay)");
}

#[test]
fn a_store_that_is_lost_or_ruined_is_replaced_though_its_log_is_left_behind() {
    for is_lost in [true, false] {
        let (usher, since) = back_up_and_go_on();
        let project = usher.stop(Signal::KILL);
        match is_lost {
            true => fs::remove_file(project.path("usher.db")).unwrap(),
            false => {
                project.write("usher.db", "ruined".repeat(1000));
                project.write("usher.db-wal", "ruined".repeat(1000));
            }
        }
        assert!(project.run(&RESTORE).contains("usher keys list"));
        assert_eq!(replaced_stores(&project).len(), usize::from(!is_lost));
        project.run(&["keys", "create", "app"]);
        project.run(&["audit", "verify"]);
        let witnessed = project.output(&["audit", "verify", "--head", &since.audit_head], "");
        assert!(!witnessed.status.success());
        assert!(String::from_utf8_lossy(&witnessed.stdout).contains("lost in the restore"));
        since.assert_parked(&Usher::serve(project));
    }
}

#[test]
fn a_restore_excuses_no_other_gap_in_the_audit_log() {
    let (usher, _) = back_up_and_go_on();
    let project = usher.stop(Signal::TERM);
    fs::remove_file(project.path("usher.db")).unwrap();
    project.run(&RESTORE);
    let follows = &last_entry(&project)["detail"]["follows"];
    project.database().execute_batch(&format!("DELETE FROM audit WHERE seq = {follows}")).unwrap();
    assert!(project.fail(&["audit", "verify"]).contains("altered"));
}

#[test]
fn a_new_machine_needs_the_right_audit_key_or_none() {
    let (usher, since) = back_up_and_go_on();
    let old = usher.stop(Signal::TERM);
    let new = Project::empty();
    for name in ["usher.yaml", "backup.db"] {
        new.write(name, fs::read(old.path(name)).unwrap());
    }
    let key = "usher.db.state/audit.key";
    assert!(new.run(&RESTORE).contains("audit key was missing"));
    assert_eq!(last_entry(&new)["detail"]["signed_again"], true);
    new.run(&["audit", "verify"]);
    assert!(new.fail(&RESTORE).contains("another key"));

    new.write(key, fs::read(old.path(key)).unwrap());
    new.run(&RESTORE);
    new.run(&["audit", "verify"]);
    since.assert_parked(&Usher::serve(new));
}

#[test]
fn a_file_that_is_no_whole_backup_changes_nothing() {
    let project = Project::new(&simple(&Agent::ok(), "", ""));
    project.run(&["keys", "create", "app"]);
    project.run(&["backup", "backup.db"]);
    let backup = fs::read(project.path("backup.db")).unwrap();
    project.write("empty", "");
    project.write("text", "not a database, but long enough to have a header ".repeat(10));
    project.write("cut", &backup[..backup.len() / 2]);
    let foreign = rusqlite::Connection::open(project.path("foreign")).unwrap();
    foreign.execute_batch("CREATE TABLE other (x)").unwrap();

    let before = fs::read(project.path("usher.db")).unwrap();
    for name in ["missing", "empty", "text", "cut", "foreign"] {
        assert!(project.fail(&["restore", name]).contains(&format!("cannot restore {name}")));
    }
    assert_eq!(fs::read(project.path("usher.db")).unwrap(), before);
    assert_eq!(replaced_stores(&project), [""; 0]);
    project.run(&["audit", "verify"]);
}
