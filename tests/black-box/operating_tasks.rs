//! What an operator sees of a task, and can do about it.

use crate::support::*;

const CONVERSATION: (&str, &str) = ("x-usher-conversation-id", "c");

fn operate(usher: &Usher, id: &str, action: &str, body: Value) -> Reply {
    usher.api(&format!("POST tasks/{id}/{action}"), body)
}

#[test]
fn an_operators_verdict_is_in_the_task_and_the_audit_log_and_reaches_the_person_who_was_asked() {
    let agent = Agent::wrapping();
    let steps = flow(&[
        "draft: {agent: a, input: 'on {{input}}'}",
        "sign: {needs: draft, approval: '{{draft}}?'}",
    ]);
    let usher = Usher::start(&cast(&agent, &["a"], &steps));
    let id = usher
        .chat_with(&[CONVERSATION], &to("flow", "the lease"))
        .ok()
        .header("x-usher-task-id")
        .to_owned();
    operate(&usher, &id, "input", json!({"text": "Reject it please: too dear"})).ok();

    let verdict = usher.task_once(&id, "rejected")["steps"][1]["verdict"].clone();
    assert_eq!(pick(&verdict, ["approved", "comment", "by"]), json!([false, "too dear", "admin"]));
    let entry = usher.read("audit")["entries"][0].clone();
    assert_eq!(
        pick(&entry["detail"], ["step", "approved", "comment"]),
        json!(["sign", false, "too dear"])
    );
    let transcript = usher.read(&format!("tasks/{id}/transcript"));
    assert_eq!(transcript["request"], "the lease");
    assert_eq!(
        pick(&transcript["steps"][0], ["input", "output"]),
        json!(["on the lease", "a(on the lease)"])
    );
    assert_eq!(usher.read("tasks")["tasks"][0]["summary"], "the lease");
    let viewed = usher.admin_get("/api/tasks", VIEWER_KEY).ok().text;
    assert!(!viewed.contains("lease") && !viewed.contains("too dear"), "{viewed}");
    usher.admin_get(&format!("/api/tasks/{id}/transcript"), VIEWER_KEY).error(403, "forbidden");

    let told = usher.chat_with(&[CONVERSATION], &to("flow", "approve")).ok().content();
    assert!(
        told.contains("not used") && told.contains("`admin` said: Rejected: too dear"),
        "{told}"
    );
    assert_eq!(agent.heard("a").len(), 1);
    usher.chat_with(&[CONVERSATION], &to("flow", "the next lease")).ok();
    assert_eq!(agent.heard("a").len(), 2);
}

#[test]
fn an_approval_beside_a_slow_step_can_be_answered() {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::playing(move |model, _| {
        (model == "slow").then(|| waiting.wait());
        Ok(model.to_owned())
    });
    let steps = flow(&[
        "work: {agent: slow, input: x}",
        "sign: {approval: 'Pay?'}",
        "pay: {needs: sign, agent: pay, input: x}",
        "end: {needs: [work, pay], agent: end, input: x}",
    ]);
    let usher = Usher::start(&cast(&agent, &["slow", "pay", "end"], &steps));
    let id = usher.submit(&to("flow", "x"));
    eventually(|| usher.task(&id)["question"]["text"] == "Pay?");
    operate(&usher, &id, "input", json!({"text": "approve"})).error(409, "task_conflict");
    operate(&usher, &id, "input", json!({"text": "approve please", "step": "sign"})).ok();
    operate(&usher, &id, "input", json!({"text": "reject", "step": "sign"}))
        .error(409, "task_conflict");

    eventually(|| agent.heard("pay").len() == 1);
    assert_eq!(usher.task(&id)["state"], "working");
    gate.open();
    usher.task_once(&id, "completed");
}

#[test]
fn a_typed_result_is_mended_and_dead_letters_are_dealt_with_together() {
    let agent = Agent::playing(
        |model, text| if model == "broken" { Err(500) } else { Ok(text.to_owned()) },
    );
    let steps = flow(&[
        "count: {agent: broken, input: x, on_failure: ask, retries: 0}",
        "report: {needs: count, agent: a, input: 'total {{count.data.total}}'}",
    ]);
    let usher = Usher::start(&cast(&agent, &["a", "broken"], &steps));
    let id = usher.submit(&to("flow", "x"));
    usher.task_once(&id, "input_required");
    let transcript = usher.read(&format!("tasks/{id}/transcript"));
    assert_eq!(
        transcript["steps"][0]["agent_error"],
        "agent `broken` answered with status 500: no"
    );
    operate(&usher, &id, "input", json!({"text": "use: about seven"})).ok();
    assert_eq!(usher.task_once(&id, "failed")["may_have_run"], true);
    operate(&usher, &id, "retry", json!({"results": {"report": "x"}}))
        .error(400, "invalid_request");
    operate(&usher, &id, "retry", json!({"results": {"count": {"total": 7}}})).ok();
    assert_eq!(usher.task_once(&id, "completed")["text"], "total 7");

    let [one, other] = [(); 2].map(|()| usher.submit(&to("broken", "x")));
    [&one, &other].into_iter().for_each(|id| drop(usher.task_once(id, "failed")));
    let retried = usher.api("POST tasks/retry", json!({"ids": [one, id]})).ok().json();
    assert!(retried["done"] == 1 && retried["refused"][&id].is_string(), "{retried}");
    usher.task_once(&one, "failed");
    assert_eq!(
        usher.api("POST tasks/dismiss", json!({"ids": [one, other]})).ok().json()["done"],
        2
    );
    assert_eq!(usher.task_once(&other, "canceled")["error"]["code"], "agent_error");
}

#[test]
fn a_task_says_why_it_waits_and_a_cancelled_call_that_it_may_have_run() {
    let (agent, _gate) = Agent::gated(1, 1);
    let usher = Usher::start(&cast(&agent, &["a max_concurrent: 1"], ""));
    let running = usher.submit(&to("a", "x"));
    eventually(|| agent.heard("a").len() == 1);
    let queued = usher.submit(&to("a", "y"));
    assert_eq!(usher.task(&queued)["waiting_for"], "agent `a` is taking as many calls as it may");

    for (id, may_have_run) in [(queued, false), (running, true)] {
        operate(&usher, &id, "cancel", json!({})).ok();
        assert_eq!(usher.task_once(&id, "canceled")["calls"][0]["may_have_run"], may_have_run);
    }
}
