//! Results that are posted: callback URLs and A2A's push notifications.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use crate::support::*;

const SECRET: &str = "callback-secret-0123456789";

fn allowing(hook: &Agent) -> String {
    format!("tasks: {{callbacks: {{hosts: ['{}'], secret: {SECRET}}}}}", hook.address)
}

fn send(usher: &Usher, url: &str) -> Reply {
    usher.chat_with(&[BACKGROUND, ("x-usher-callback-url", url)], &to("echo", "hi"))
}

#[test]
fn a_result_is_signed_and_posted_until_it_is_acknowledged_even_across_a_crash() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_up);
    let hook =
        Agent::new(move |_, wire| wire.reply(if seen.load(SeqCst) { 200 } else { 500 }, "", ""));
    let usher = Usher::start(&cast(&Agent::wrapping(), &["echo"], &allowing(&hook)));
    let id = send(&usher, &format!("{}/private-path", hook.url())).accepted();
    hook.wait_for_calls(2);
    let callback = usher.read(&format!("tasks/{id}"))["callbacks"][0].clone();
    assert_eq!(
        pick(&callback, ["origin", "pending"]),
        json!([format!("http://{}", hook.address), true])
    );
    for secret in ["private-path", SECRET] {
        assert!(!usher.stores(secret) && !usher.log_text().contains(secret));
        assert!(!format!("{callback}{}", usher.read("policy")).contains(secret));
    }

    let usher = Usher::serve(usher.stop(Signal::KILL));
    is_up.store(true, SeqCst);
    eventually(|| usher.read(&format!("tasks/{id}"))["callbacks"][0]["pending"] == false);
    let (first, last) = (&hook.calls()[0], hook.last_call());
    assert_signed(&last, SECRET);
    assert_eq!((&*last.path, last.json()), ("/v1/private-path", usher.task(&id)));
    assert_eq!(first.headers["x-usher-delivery"], last.headers["x-usher-delivery"]);
}

#[test]
fn nothing_is_posted_to_a_host_that_the_policy_does_not_allow() {
    let (agent, stranger) = (Agent::wrapping(), Agent::new(|_, wire| wire.reply(200, "", "")));
    let onward = format!("location: {}\r\n", stranger.url());
    let hook = Agent::new(move |_, wire| wire.reply(307, &onward, ""));
    let usher = Usher::start(&cast(&agent, &["echo"], &allowing(&hook)));
    send(&usher, &stranger.url()).error(403, "forbidden");
    send(&usher, &format!("http://{}@{}/", hook.address, stranger.address)).error(403, "forbidden");
    send(&usher, "nowhere").error(400, "invalid_request");
    let waiting = usher.chat_with(&[("x-usher-callback-url", &hook.url())], &to("echo", "hi"));
    assert!(waiting.error(400, "invalid_request").contains("Prefer"));
    assert!(agent.calls().is_empty());

    let id = send(&usher, &hook.url()).accepted();
    let last_error =
        || usher.read(&format!("tasks/{id}"))["callbacks"][0]["last_error"].to_string();
    eventually(|| last_error().contains("307"));
    usher.reload(&cast(&agent, &["echo"], ""));
    eventually(|| last_error().contains("tasks.callbacks.hosts"));
    send(&usher, &hook.url()).error(403, "forbidden");
    assert!(stranger.calls().is_empty());
}

#[test]
fn an_a2a_caller_is_pushed_its_own_task_and_the_agent_never_learns_where() {
    let (agent, hook) = (Agent::a2a_ok(), Agent::new(|_, wire| wire.reply(200, "", "")));
    let travel = format!("  travel: {{a2a: {{url: '{}'}}}}\n{}", agent.url(), allowing(&hook));
    let usher = Usher::start(&cast(&agent, &[], &travel));
    assert_eq!(
        usher.get("/.well-known/agent-card.json").json()["capabilities"]["pushNotifications"],
        true
    );

    let proof = json!({"scheme": "Bearer", "credentials": "hook-credential"});
    let config = json!({"url": hook.url(), "token": "hook-token", "authentication": proof});
    let mut send = message("Book me a flight to Paris", json!({}));
    send["configuration"] = json!({"taskPushNotificationConfig": config});
    let task = usher.a2a("SendMessage", send).result()["task"].clone();
    assert_eq!(task["artifacts"], json!([{"artifactId": "a", "parts": [{"text": "ok"}]}]));
    hook.wait_for_calls(1);
    let post = hook.last_call();
    assert_signed(&post, SECRET);
    assert_eq!(post.json(), json!({"task": task}));
    assert_eq!(post.headers["authorization"], "Bearer hook-credential");
    assert_eq!(post.headers["x-a2a-notification-token"], "hook-token");
    assert!(
        agent.calls().iter().all(|call| !call.body.contains("hook-")) && !usher.stores("hook-")
    );
}

#[test]
fn push_configs_are_kept_for_any_a2a_task_in_both_versions() {
    let ((agent, gate), hook) = (Agent::gated(1, 1), Agent::new(|_, wire| wire.reply(200, "", "")));
    let usher = Usher::start(&(simple(&agent, "", "") + &allowing(&hook)));
    let streaming = usher.rpc("/a2a", "SendStreamingMessage", message("hi", json!({})));
    let first = read_until(&mut streaming.bearer_auth(KEY).send().unwrap(), "\n\n");
    let id =
        serde_json::from_str::<Value>(&first["data: ".len()..]).unwrap()["result"]["task"]["id"]
            .clone();

    let old = json!({"taskId": id, "pushNotificationConfig": {"id": "old", "url": hook.url()}});
    assert_eq!(usher.a2a("tasks/pushNotificationConfig/set", old.clone()).result(), old);
    let new = json!({"taskId": id, "id": "new", "url": hook.url()});
    assert_eq!(usher.a2a("CreateTaskPushNotificationConfig", new.clone()).result(), new);
    let listed = usher.a2a("ListTaskPushNotificationConfigs", json!({"taskId": id})).result();
    assert_eq!(each(&listed["configs"], "id"), json!(["new", "old"]));
    let named = json!({"taskId": id, "id": "new"});
    usher.a2a("DeleteTaskPushNotificationConfig", named.clone()).result();
    assert_eq!(usher.a2a("GetTaskPushNotificationConfig", named).codes(), (200, -32001));
    assert_eq!(usher.a2a("tasks/pushNotificationConfig/get", json!({"id": id})).result(), old);

    gate.open();
    hook.wait_for_calls(1);
    let pushed = hook.last_call().json();
    assert_eq!(
        [&pushed["kind"], &pushed["id"], &pushed["status"]["state"]],
        [&json!("task"), &id, &json!("completed")]
    );
    let add = |n: usize| {
        usher.a2a(
            "CreateTaskPushNotificationConfig",
            json!({"taskId": id, "id": n.to_string(), "url": hook.url()}),
        )
    };
    assert_eq!(
        (1..=8).map(|n| add(n).codes().1).collect::<Vec<_>>(),
        [0, 0, 0, 0, 0, 0, 0, -32602]
    );
}
