//! A stored record that cannot be decoded is an error for what needs it, and for nothing else.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const CODE: &str = "unreadable_record";
/// As SQL: no JSON, JSON of another shape, and bytes that are not text.
const DAMAGE: [&str; 3] = ["'{\"cut'", "'7'", "CAST(x'ff' AS TEXT)"];

fn restart_after(usher: Usher, change: &str) -> Usher {
    let project = usher.stop(Signal::TERM);
    project.database().execute_batch(change).unwrap();
    Usher::serve(project)
}

#[test]
fn a_keyed_request_or_a_conversation_does_not_start_afresh() {
    for damage in DAMAGE {
        let agent = Agent::wrapping();
        let tools = Agent::mcp(&["pay"]);
        let server = format!("  tools: {{mcp: {{url: '{}'}}}}", tools.url());
        let usher = Usher::start(&cast(&agent, &["echo"], &server));
        let chat = |usher: &Usher, header| usher.chat_with(&[header], &to("echo", "hi"));
        let sent = message("hi", json!({}));
        let send = |usher: &Usher| usher.rpc_as(KEY, "/a2a/echo", "SendMessage", sent.clone());
        let pay = |usher: &Usher| {
            let call = json!({"name": "tools__pay", "arguments": {"text": "now"}});
            let request = usher.rpc("/mcp", "tools/call", call).bearer_auth(KEY);
            Reply::from(request.header("idempotency-key", "pay"))
        };
        chat(&usher, ("idempotency-key", "once")).ok();
        let task = send(&usher).result()["task"].clone();
        pay(&usher).result();

        let usher = restart_after(usher, &format!("UPDATE notes SET value = {damage}"));
        let repeat = chat(&usher, ("idempotency-key", "once"));
        repeat.error(500, CODE);
        assert_eq!(repeat.header("x-should-retry"), "false");
        let next_turn = message("again", json!({"contextId": task["contextId"]}));
        for reply in [
            send(&usher),
            pay(&usher),
            usher.a2a("GetTask", json!({"id": task["id"]})),
            usher.rpc_as(KEY, "/a2a/echo", "SendMessage", next_turn),
        ] {
            assert!(reply.text.contains(CODE), "{damage}: {}", reply.text);
        }
        assert_eq!(agent.heard("echo").len(), 2);
        assert_eq!(tools.asked("tools/call").len(), 1);

        let listed = usher.a2a("ListTasks", json!({})).result()["tasks"].clone();
        assert!(listed[0]["status"].to_string().contains("cannot be read"), "{listed}");
        chat(&usher, ("idempotency-key", "another")).ok();
    }
}

#[test]
fn tasks_that_cannot_be_read_are_listed_as_that_and_hold_up_no_other() {
    let agent = Agent::wrapping();
    let (_socket, closed) = closed_url();
    let policy = cast(&agent, &["echo"], "");
    let usher = Usher::start(&policy.replace(&agent.url(), &closed));
    let later = json!({"configuration": {"returnImmediately": true}, "message": message("a2a", json!({}))["message"]});
    let mirrored =
        usher.rpc_as(KEY, "/a2a/echo", "SendMessage", later).result()["task"]["id"].clone();
    let sound = usher.submit(&to("echo", "sound"));
    let project = usher.stop(Signal::TERM);
    // More than one sweep takes, and all older than the sound one. The first is past its deadline.
    let [cut, other, bytes] = DAMAGE;
    let damage = format!(
        "UPDATE tasks SET record = {cut} WHERE id != '{sound}';
         WITH RECURSIVE numbers (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM numbers WHERE n < 400)
         INSERT INTO tasks SELECT '00' || n, owner, caller, agent, state, phase, revision, runner,
             iif(n = 100, 0, due_ms), bytes, iif(n % 2, {other}, {bytes})
         FROM numbers, tasks WHERE id = '{sound}'"
    );
    project.database().execute_batch(&damage).unwrap();
    project.write_policy(&policy);

    let usher = Usher::serve(project);
    usher.task_once(&sound, "completed");
    for id in ["00100", "00101", mirrored.as_str().unwrap()] {
        usher.get(&format!("/v1/tasks/{id}")).error(500, CODE);
    }
    let shown = usher.a2a("GetTask", json!({"id": mirrored}));
    assert!(shown.text.contains("cannot be read"), "{}", shown.text);
    let listed = usher.get("/v1/tasks?limit=3").ok().json();
    assert_eq!(each(&listed["tasks"], "id"), json!([sound, mirrored, "00400"]));
    assert_eq!(each(&each(&listed["tasks"], "error"), "code"), json!([null, CODE, CODE]));
    assert_eq!(listed["next"], "00400");
    assert_eq!(each(&usher.read("tasks?state=failed")["tasks"], "id"), json!(["00100"]));
    assert_eq!(agent.heard("echo"), ["sound"]);
}

#[test]
fn an_answer_that_cannot_be_read_is_not_an_empty_one() {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::playing(move |model, _| {
        if model == "slow" {
            waiting.wait();
        }
        Ok(format!("answer of {model}"))
    });
    let steps = flow(&["both: {agent: [quick, slow], merge: all, input: '{{input}}'}"]);
    let usher = Usher::start(&cast(&agent, &["quick", "slow"], &steps));
    let plain = usher.submit(&to("quick", "hi"));
    let run = usher.submit(&to("flow", "hi"));
    usher.task_once(&plain, "completed");
    eventually(|| usher.task(&run)["steps"][0]["calls"][0]["state"] == "completed");

    let damage =
        "UPDATE payloads SET json = x'7b' WHERE CAST(json AS TEXT) LIKE '%answer of quick%'";
    usher.database().execute_batch(damage).unwrap();
    gate.open();
    usher.get(&format!("/v1/tasks/{plain}")).error(500, CODE);
    assert_eq!(usher.task_once(&run, "failed")["error"]["code"], CODE);
}

#[test]
fn a_registered_agents_requests_do_not_go_to_another() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    let section = json!({"openai": {"url": agent.url()}});
    for name in ["damaged", "sound"] {
        usher.api(&format!("PUT agents/{name}"), section.clone());
    }
    let usher =
        restart_after(usher, "UPDATE registrations SET section = x'00' WHERE name = 'damaged'");
    usher.chat(&to("damaged", "hi")).error(500, CODE);
    let sent = usher.rpc_as(KEY, "/a2a/damaged", "SendMessage", message("hi", json!({})));
    assert!(sent.text.contains(CODE), "{}", sent.text);
    assert_eq!(usher.chat(&to("sound", "hi")).ok().header("x-usher-agent"), "sound");

    assert_eq!(usher.api("DELETE agents/damaged", json!({})).status, 204);
    assert_eq!(usher.api("PUT agents/damaged", section).status, 201);
    usher.chat(&to("damaged", "hi")).ok();
}

#[test]
fn a_damaged_journal_line_is_set_aside_and_its_key_stays_taken() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", "price: {per_call: 1}"));
    let keyed = |usher: &Usher| usher.chat_with(&[("idempotency-key", "once")], &ask("hi"));
    let database = usher.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    keyed(&usher).ok();
    let project = usher.stop(Signal::KILL);
    drop(database);
    let files = |project: &Project| {
        let entries = fs::read_dir(project.path("usher.db.state/journal")).unwrap();
        Vec::from_iter(entries.map(|entry| entry.unwrap().path()))
    };
    for segment in files(&project) {
        let lines = fs::read_to_string(&segment).unwrap();
        fs::write(segment, lines.replace("\"expires_ms\":", "\"expires_ms\"?")).unwrap();
    }

    let usher = Usher::serve(project);
    keyed(&usher).error(500, CODE);
    assert_eq!(usher.only_call()["outcome"], "ok");
    usher.logged("journal lines cannot be read", 1);
    let is_kept = |path: &std::path::PathBuf| path.extension().unwrap() == "damaged";
    let kept = files(&usher).into_iter().find(is_kept).unwrap();
    assert!(fs::read_to_string(kept).unwrap().contains("fingerprint"));
}

#[test]
fn a_bad_row_of_the_ledger_or_the_keys_stops_no_other_call() {
    let agent = Agent::ok();
    let usher =
        Usher::start(&simple(&agent, "budget: {usd: 3, per: lifetime}", "price: {per_call: 1}"));
    let [damaged, sound] = [(); 2].map(|()| usher.json(&["keys", "create", "app"]));
    usher.say("hi").ok();
    let damage = format!(
        "INSERT INTO open_attempts (id, record) VALUES ('cut', '{{');
         UPDATE rollups SET totals = x'ff';
         UPDATE keys SET hash = x'00' WHERE id = '{}'",
        damaged["id"].as_str().unwrap()
    );
    let usher = restart_after(usher, &damage);
    let say_as = |key: &Value| usher.chat_as(key["key"].as_str().unwrap(), &ask("hi")).status;
    assert_eq!([&damaged, &sound, &sound, &sound].map(say_as), [401, 200, 200, 402]);
    eventually(|| usher.calls().len() == 3);
    usher.get("/readyz").ok();
}
