//! A store that 9caa2e2 wrote opens whole, and its work goes on. See `tests/fixtures`.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::support::*;

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/9caa2e2");

/// A copy of the frozen store, and agents that are all up now.
struct Thawed {
    manifest: Value,
    /// It plays every OpenAI agent.
    chat: Agent,
    travel: Agent,
    rooms: Agent,
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &copy),
            false => fs::write(copy, fs::read(entry.path()).unwrap()).unwrap(),
        }
    }
}

/// Finishes any task that it is asked about, or is sent an answer for.
fn travel_agent() -> Agent {
    Agent::a2a(false, |method, params, wire| {
        let mut finished = task("COMPLETED", "booked");
        if method == "GetTask" {
            finished["id"] = params["id"].clone();
            return wire.result(finished);
        }
        finished["id"] = params["message"]["taskId"].clone();
        wire.result(json!({"task": finished}));
    })
}

fn thaw() -> (Thawed, Project) {
    let release = Path::new(RELEASE);
    let manifest = fs::read(release.join("sqlite/manifest.json")).unwrap();
    let thawed = Thawed {
        manifest: serde_json::from_slice(&manifest).unwrap(),
        chat: Agent::playing(|_, text| Ok(format!("echo: {text}"))),
        travel: travel_agent(),
        rooms: Agent::mcp(&["book"]),
    };
    let project = Project::new(&fs::read_to_string(release.join("policy.yaml")).unwrap())
        .with_variable("ECHO_URL", &thawed.chat.url())
        .with_variable("SLOW_URL", &thawed.chat.url())
        .with_variable("DOWN_URL", &thawed.chat.url())
        .with_variable("TRAVEL_URL", &thawed.travel.url())
        .with_variable("ROOMS_URL", &thawed.rooms.url());
    copy_folder(&release.join("sqlite"), &project.path(""));

    for (name, protocol, agent) in
        [("travel", "a2a", &thawed.travel), ("rooms", "mcp", &thawed.rooms)]
    {
        let old = thawed.manifest["endpoints"][name].as_str().unwrap();
        let new = hex::encode(&Sha256::digest(format!("{name}/{protocol} {}", agent.url()))[..8]);
        let renaming = format!(
            "UPDATE tasks SET record = replace(record, '{old}', '{new}');
             UPDATE notes SET value = replace(value, '{old}', '{new}')"
        );
        project.database().execute_batch(&renaming).unwrap();
        let offer = |id: &str| project.path(&format!("usher.db.state/offers/{id}.json"));
        fs::rename(offer(old), offer(&new)).unwrap();
    }
    (thawed, project)
}

fn serve() -> (Thawed, Usher) {
    let (thawed, project) = thaw();
    (thawed, Usher::serve(project))
}

impl Thawed {
    fn key(&self, name: &str) -> &str {
        self.manifest["keys"][name].as_str().unwrap()
    }

    /// The id of the task whose request was `text`.
    fn task(&self, text: &str) -> &str {
        self.manifest["tasks"][text].as_str().unwrap()
    }

    /// The OpenAI agents that have been sent `text` since the thaw.
    fn recipients(&self, text: &str) -> Vec<&'static str> {
        let sendings = |agent| {
            self.chat.heard(agent).into_iter().filter(|heard| heard == text).map(move |_| agent)
        };
        ["echo", "slow", "harmless", "down", "limited"].into_iter().flat_map(sendings).collect()
    }

    /// The agent's own id for the task that `answer` was sent to.
    fn answered_task(&self, answer: &str) -> Value {
        let sent = self.travel.asked("SendMessage");
        let found = sent.iter().find(|params| params["message"]["parts"][0]["text"] == answer);
        found.unwrap()["message"]["taskId"].clone()
    }
}

#[test]
fn the_ledger_and_the_audit_log_are_as_they_were() {
    let (thawed, project) = thaw();
    let columns = ["caller", "agent", "attempts", "input_tokens", "output_tokens", "cost_usd"];
    let sorted = |rows: &Value| {
        let rows = rows.as_array().unwrap().iter();
        let mut rows: Vec<_> = rows.map(|row| pick(row, columns).to_string()).collect();
        rows.sort();
        rows
    };
    let report = project.json(&["usage", "--by", "caller,agent"]);
    assert_eq!(sorted(&report["rows"]), sorted(&thawed.manifest["usage"]));
    assert_eq!(json!(project.calls().len()), report["total"]["attempts"]);

    project.run(&["keys", "create", "app"]);
    project.run(&["audit", "verify", "--head", thawed.manifest["audit_head"].as_str().unwrap()]);
}

#[test]
fn keys_budgets_registrations_and_history_hold() {
    let (thawed, usher) = serve();
    let hello = to("echo", "hello");
    usher.chat_as(thawed.key("active"), &hello).ok();
    usher.chat_as(thawed.key("revoked"), &hello).error(401, "unauthenticated");

    let thrifty = [(); 3].map(|()| usher.chat_as("the-key-of-caller-thrifty", &hello).status);
    assert_eq!(thrifty, [200, 200, 402]);
    usher.chat_as(thawed.key("bob"), &hello).error(402, "budget_exceeded");
    usher.chat_as(thawed.key("alice"), &hello).ok();

    assert_eq!(usher.chat(&to("relay", "registered")).content(), "echo: registered");
    assert_eq!(usher.agent("guest")["registered"], true);
    let edit = usher.read("policy/versions/2");
    assert_eq!(edit["note"], "Add a caller");
    assert!(edit["text"].as_str().unwrap().contains("latecomer"), "{edit}");
}

#[test]
fn keyed_requests_get_their_first_replies() {
    let (thawed, usher) = serve();
    for repeat in thawed.manifest["repeats"].as_array().unwrap() {
        let text = |field: &str| repeat[field].as_str().unwrap().to_owned();
        let mut request = usher
            .post(&text("path"))
            .bearer_auth(text("key"))
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        for (name, value) in repeat["headers"].as_object().unwrap() {
            request = request.header(name, value.as_str().unwrap());
        }
        let reply = Reply::from(request.body(text("body"))).ok();
        assert_eq!(reply.header("x-usher-repeat"), "true", "{repeat}");
        assert_eq!(reply.text, text("reply"));
    }
    for text in ["keyed", "keyed stream", "keyed in the journal", "by its id"] {
        assert_eq!(thawed.recipients(text), [""; 0]);
    }
    assert!(thawed.rooms.asked("tools/call").is_empty());
}

#[test]
fn conversations_go_on() {
    let (thawed, usher) = serve();
    for (name, key) in [("app", KEY), ("alice", thawed.key("alice"))] {
        let question = format!("Is this {name}?");
        let next = message(&question, json!({"contextId": "talk"}));
        usher.rpc_as(key, "/a2a", "SendMessage", next).result();
        let sent = thawed.chat.calls().into_iter().find(|call| call.body.contains(&question));
        assert_eq!(
            each(&sent.unwrap().json()["messages"], "content"),
            json!([format!("I am {name}"), format!("echo: I am {name}"), question])
        );
    }

    let reply = usher.chat_with(&[("x-usher-conversation-id", "trip")], &ask("Monday"));
    assert_eq!(reply.content(), "booked");
    assert_eq!(thawed.answered_task("Monday"), "task: book a train");

    let answer = message("Tuesday", json!({"taskId": thawed.task("book a ferry")}));
    let task = &usher.a2a("SendMessage", answer).result()["task"];
    assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED");
    assert_eq!(thawed.answered_task("Tuesday"), "task: book a ferry");
}

#[test]
fn work_that_is_safe_to_send_finishes_by_itself() {
    let (thawed, usher) = serve();
    for (text, recipients) in [
        ("completed", &[][..]),
        ("queued", &["down"]),
        ("queued over A2A", &["down"]),
        ("idempotent in flight", &["harmless"]),
        ("holding a lock", &["harmless"]),
        ("waiting for a lock", &["harmless"]),
    ] {
        let task = usher.task_once(thawed.task(text), "completed");
        assert_eq!(task["text"], format!("echo: {text}"));
        assert_eq!(thawed.recipients(text), recipients);
    }
    let mirrored = usher.a2a("GetTask", json!({"id": thawed.task("queued over A2A")})).result();
    assert_eq!(mirrored["status"]["state"], "TASK_STATE_COMPLETED");

    let run = usher.task_once(thawed.task("fan-out queued"), "completed");
    assert_eq!(run["text"], "echo: fan-out queued and echo: fan-out queued");
    assert_eq!(thawed.recipients("fan-out queued"), ["limited"]);

    assert_eq!(usher.task_once(thawed.task("work at an agent"), "completed")["text"], "booked");
    assert_eq!(thawed.travel.asked("GetTask")[0]["id"], "task: work at an agent");
    assert!(thawed.travel.asked("SendMessage").is_empty());
}

#[test]
fn work_that_may_have_run_waits_for_a_decision() {
    let (thawed, usher) = serve();
    for text in ["in doubt", "in flight", "fan-out in doubt", "fan-out in flight"] {
        let id = thawed.task(text);
        usher.task_once(id, "needs_decision");
        assert_eq!(thawed.recipients(text), [""; 0]);
        usher.act(id, "input", "retry").ok();
        let task = usher.task_once(id, "completed");
        assert!(task["text"].as_str().unwrap().ends_with(&format!("echo: {text}")), "{task}");
        assert_eq!(thawed.recipients(text), ["slow"]);
    }

    let failed = thawed.task("failed");
    let revision = usher.task_once(failed, "failed")["revision"].clone();
    usher.api(&format!("POST tasks/{failed}/retry"), json!({"revision": revision})).ok();
    assert_eq!(usher.task_once(failed, "completed")["text"], "echo: failed");
}

#[test]
fn questions_take_their_answers() {
    let (thawed, usher) = serve();
    for (text, answer, result) in [
        ("book a flight", "Friday", "booked"),
        ("book a hotel", "Sunday", "booked"),
        ("step failed", "use: done by hand", "done by hand"),
        ("approval", "approve", "echo: send echo: approval"),
    ] {
        let id = thawed.task(text);
        assert!(usher.task_once(id, "input_required")["question"]["text"].is_string());
        usher.act(id, "input", answer).ok();
        assert_eq!(usher.task_once(id, "completed")["text"], result);
        assert_eq!(thawed.recipients(text), [""; 0]);
    }
    assert_eq!(thawed.answered_task("Friday"), "task: book a flight");
    assert_eq!(thawed.answered_task("Sunday"), "task: book a hotel");
    let callbacks = &usher.read(&format!("tasks/{}", thawed.task("approval")))["callbacks"];
    assert_eq!(each(callbacks, "origin"), json!(["http://127.0.0.1:0"]));

    let reply = usher.chat_with(&[("x-usher-conversation-id", "contract")], &ask("approve"));
    assert_eq!(reply.content(), "echo: send echo: approval in a conversation");

    let id = thawed.task("approval by alice");
    let approve_as = |user| {
        let request = usher.post(&format!("/v1/tasks/{id}/input")).bearer_auth(thawed.key(user));
        Reply::from(request.json(&json!({"text": "approve"}))).status
    };
    assert_eq!(["bob", "alice"].map(approve_as), [404, 200]);
    eventually(|| usher.read(&format!("tasks/{id}"))["state"] == "completed");
}
