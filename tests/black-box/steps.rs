//! A workflow's step: several agents, failures and locks.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::*;

const NAMES: [&str; 5] = ["a", "b", "slow", "bad", "judge"];

/// `bad` fails, `slow` waits for the gate, `judge` picks the second, and each other gives the
/// confidence that its input has under its name.
fn troupe() -> (Agent, Gate) {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::playing(move |model, text| {
        (model == "slow").then(|| waiting.wait());
        let confidence = serde_json::from_str::<Value>(text).unwrap_or_default()[model].clone();
        match model {
            "bad" => Err(500),
            "judge" => Ok(if text.contains("undecided") { "Both" } else { "Answer 2" }.into()),
            _ => Ok(json!({"by": model, "confidence": confidence}).to_string()),
        }
    });
    (agent, gate)
}

fn one_step(agent: &Agent, keys: &str) -> String {
    cast(
        agent,
        &NAMES,
        &(flow(&[&format!("one: {{input: '{{{{input}}}}', {keys}}}")]) + "health: {failures: 99}"),
    )
}

/// An agent that fails until it is mended, or the other way round.
fn fickle(is_well: bool) -> (Agent, Arc<AtomicBool>) {
    let is_well = Arc::new(AtomicBool::new(is_well));
    let seen = Arc::clone(&is_well);
    let script = move |model: &str, text: &str| match model != "bad" || seen.load(SeqCst) {
        true => Ok(format!("{model}({text})")),
        false => Err(500),
    };
    (Agent::playing(script), is_well)
}

#[test]
fn the_first_success_wins_and_the_others_are_cancelled() {
    let (agent, _gate) = troupe();
    let usher = Usher::start(&one_step(&agent, "agent: [slow, bad, a]"));
    let step = usher.task_once(&usher.submit(&to("flow", "x")), "completed")["steps"][0].clone();
    assert_eq!([&step["chosen"], &step["calls"][0]["state"]], ["a", "canceled"]);
}

#[test]
fn the_highest_confidence_wins_and_the_newest_on_a_tie() {
    let (agent, gate) = troupe();
    let usher = Usher::start(&one_step(&agent, "agent: [a, slow, b, bad], merge: confidence"));
    for (confidences, winner) in [
        (json!({"a": 0.2, "slow": 0.5, "b": "0.9"}), "b"),
        (json!({"a": 0.9, "slow": 0.9, "b": 0.9}), "slow"),
        (json!({"a": 0}), "a"),
    ] {
        gate.close();
        let id = usher.submit(&to("flow", &confidences.to_string()));
        let states = json!(["completed", "working", "completed", "failed"]);
        eventually(|| each(&usher.task(&id)["steps"][0]["calls"], "state") == states);
        gate.open();
        assert_eq!(usher.task_once(&id, "completed")["data"]["by"], winner);
    }
}

#[test]
fn a_reviewer_picks_one_or_all_are_returned() {
    let (agent, _gate) = troupe();
    let usher = Usher::start(&one_step(&agent, "agent: [a, bad, b], reviewer: judge"));
    let reply = usher.chat(&to("flow", "the task"));
    assert_eq!(
        [&reply.content(), reply.header("x-usher-cost-usd")],
        [r#"{"by":"b","confidence":null}"#, "3"]
    );
    let prompt = &agent.heard("judge")[0];
    assert!(
        prompt.contains("the task") && prompt.contains("<answer number=\"1\">\n{\"by\":\"a\""),
        "{prompt}"
    );
    assert!(
        usher.chat(&to("flow", "undecided")).error(502, "agent_error").contains("did not pick one")
    );

    usher.reload(&one_step(&agent, "agent: [a, bad, b], merge: all"));
    let all: Value = serde_json::from_str(&usher.chat(&to("flow", "x")).content()).unwrap();
    assert_eq!(
        [each(&all, "agent"), each(&each(&all, "data"), "by")],
        [json!(["a", "bad", "b"]), json!(["a", null, "b"])]
    );
    assert!(all[1]["error"].as_str().unwrap().contains("500"));
}

#[test]
fn a_step_that_may_have_run_is_neither_retried_nor_given_to_its_fallback() {
    for keys in ["agent: bad", "agent: slow, timeout: 1s"] {
        let (agent, _gate) = troupe();
        let usher = Usher::start(&one_step(&agent, &format!("{keys}, retries: 3, fallback: a")));
        let run = usher.task_once(&usher.submit(&to("flow", "x")), "failed");
        assert_eq!((agent.calls().len(), &run["error"]["may_have_run"]), (1, &json!(true)));
    }
}

#[test]
fn an_idempotent_step_is_retried_and_then_goes_to_its_fallback() {
    for (keys, calls) in [
        ("agent: bad, retries: 3, idempotent: true", 4),
        ("agent: bad, retries: 0, idempotent: true", 1),
        ("agent: slow, timeout: 300ms, retries: 0, idempotent: true", 1),
    ] {
        let (agent, _gate) = troupe();
        let usher = Usher::start(&one_step(&agent, &format!("{keys}, fallback: a")));
        let id = usher.submit(&to("flow", "x"));
        // On a busy machine, the fallback may miss so short a timeout too.
        eventually(|| usher.task(&id)["steps"][0]["calls"][1]["role"] == "fallback");
        let first = usher.task(&id)["steps"][0]["calls"][0].clone();
        if keys.contains("slow") {
            assert!(
                first["error"]["message"].as_str().unwrap().contains("timeout of 300ms"),
                "{first}"
            );
        } else {
            assert_eq!(
                pick(&usher.task_once(&id, "completed")["steps"][0], ["source", "chosen"]),
                json!(["fallback", "a"])
            );
            assert_eq!((agent.heard("bad").len(), &first["failures"]), (calls, &json!(calls)));
        }
    }
}

#[test]
fn a_step_waits_for_an_agent_that_is_down_only_if_it_has_nothing_else_to_try() {
    let ((agent, _gate), (_socket, closed)) = (troupe(), closed_url());
    let down = |keys| one_step(&agent, keys).replacen(&agent.url(), &closed, 1);
    let usher = Usher::start(&down("agent: a, fallback: b"));
    assert_eq!(usher.task_once(&usher.submit(&to("flow", "x")), "completed")["data"]["by"], "b");

    usher.reload(&down("agent: a, retries: 0"));
    usher.chat(&to("flow", "x")).error(502, "agent_unreachable");
    let id = usher.submit(&to("flow", "x"));
    eventually(|| {
        usher.task(&id)["steps"][0]["calls"][0]["request_ids"]
            .as_array()
            .is_some_and(|ids| ids.len() > 1)
    });
    usher.reload(&one_step(&agent, "agent: b"));
    assert_eq!(usher.task_once(&id, "completed")["data"]["by"], "a");
}

#[test]
fn the_last_good_output_serves_only_the_same_input_from_the_same_caller() {
    let (agent, is_well) = fickle(true);
    let usher = Usher::start(&one_step(&agent, "agent: bad, on_failure: last_good"));
    usher.chat(&to("flow", "x")).ok();
    let usher = Usher::serve(usher.stop(Signal::TERM));
    is_well.store(false, SeqCst);
    let reply = usher.chat(&to("flow", "x"));
    assert_eq!(reply.content(), "bad(x)");
    assert_eq!(usher.task(reply.header("x-usher-task-id"))["steps"][0]["source"], "last_good");
    usher.chat(&to("flow", "y")).error(502, "agent_error");
    usher.chat_as("other-key", &to("flow", "x")).error(502, "agent_error");
    usher.chat(&ask_with("x", json!({"model": "flow", "user": "ann"}))).error(502, "agent_error");
}

#[test]
fn a_failed_step_can_wait_for_a_person() {
    let (agent, is_well) = fickle(false);
    let usher = Usher::start(&one_step(&agent, "agent: bad, on_failure: ask"));
    let ids = [(); 3].map(|()| usher.submit(&to("flow", "x")));
    for id in &ids {
        let question = usher.task_once(id, "input_required")["question"].clone();
        assert!(
            question["text"].as_str().unwrap().contains("status 500. It may have run."),
            "{question}"
        );
    }
    is_well.store(true, SeqCst);
    for (id, answer) in ids.iter().zip(["retry", "use: by hand", "stop"]) {
        usher.act(id, "input", answer).ok();
    }
    assert_eq!(usher.task_once(&ids[0], "completed")["text"], "bad(x)");
    assert_eq!(usher.task_once(&ids[1], "completed")["text"], "by hand");
    assert_eq!(
        pick(&usher.task_once(&ids[2], "failed")["error"], ["step", "code"]),
        json!(["one", "agent_error"])
    );
}

#[test]
fn a_failure_lets_calls_in_flight_finish_and_a_retry_keeps_them() {
    let (failing, slow, is_well) =
        (Gate::default(), Gate::default(), Arc::new(AtomicBool::new(false)));
    let (may_fail, may_finish, seen) = (failing.clone(), slow.clone(), Arc::clone(&is_well));
    let agent = Agent::playing(move |model, text| {
        match model {
            "bad" if !seen.load(SeqCst) => {
                may_fail.wait();
                return Err(500);
            }
            "slow" => {
                failing.open();
                may_finish.wait();
            }
            _ => {}
        }
        Ok(format!("{model}({text})"))
    });
    let steps = [
        "one: {agent: bad, input: x}",
        "two: {agent: slow, input: y}",
        "three: {needs: two, agent: a, input: '{{two}}'}",
    ];
    let usher = Usher::start(&cast(&agent, &NAMES, &flow(&steps)));
    let id = usher.submit(&to("flow", ""));
    eventually(|| usher.task(&id)["steps"][0]["state"] == "failed");
    slow.open();
    assert_eq!(
        each(&usher.task_once(&id, "failed")["steps"], "state"),
        json!(["failed", "completed", "pending"])
    );

    is_well.store(true, SeqCst);
    usher.api(&format!("POST tasks/{id}/retry"), json!({})).ok();
    assert_eq!(usher.task_once(&id, "completed")["text"], "a(slow(y))");
    assert_eq!([agent.heard("bad").len(), agent.heard("slow").len()], [2, 1]);
}

#[test]
fn a_question_from_a_steps_agent_is_passed_on_and_answered() {
    let agent = Agent::a2a(false, |_, params, wire| match params["message"]["taskId"].as_str() {
        Some("t1") => wire.result(json!({"task": task("COMPLETED", "Booked")})),
        _ => wire.result(json!({"task": task("INPUT_REQUIRED", "Which day?")})),
    });
    let travel = format!("  travel: {{a2a: {{url: '{}'}}}}", agent.url());
    let usher =
        Usher::start(&cast(&agent, &[], &(flow(&["one: {agent: travel, input: Fly}"]) + &travel)));
    let id = usher.submit(&to("flow", "x"));
    assert_eq!(
        usher.task_once(&id, "input_required")["question"],
        json!({"kind": "agent", "step": "one", "text": "Which day?"})
    );
    usher.act(&id, "input", "Tuesday").ok();
    assert_eq!(usher.task_once(&id, "completed")["text"], "Booked");
    assert_eq!(agent.asked("SendMessage")[1]["message"]["parts"], json!([{"text": "Tuesday"}]));
}

#[test]
fn a_lock_is_held_by_one_step_at_a_time_and_a_crash_releases_it() {
    let (agent, gate) = troupe();
    let usher = Usher::start(&one_step(&agent, "agent: slow, lock: 'repo {{input.data.repo}}'"));
    let send = |repo, n| usher.submit(&to("flow", &json!({"repo": repo, "n": n}).to_string()));
    let holder = send("x", 1);
    agent.wait_for_calls(1);
    let waiters = [send("x", 2), send("x", 3)];
    send("y", 4);
    agent.wait_for_calls(2);
    eventually(|| waiters.iter().all(|id| usher.task(id)["steps"][0]["state"] == "waiting"));
    assert_eq!(agent.heard("slow"), [r#"{"repo":"x","n":1}"#, r#"{"repo":"y","n":4}"#]);

    let usher = Usher::serve(usher.stop(Signal::KILL));
    agent.wait_for_calls(3);
    eventually(|| waiters.iter().any(|id| usher.task(id)["steps"][0]["state"] == "waiting"));
    assert_eq!(agent.calls().len(), 3);
    gate.open();
    waiters.iter().for_each(|id| drop(usher.task_once(id, "completed")));
    assert_eq!(usher.task_once(&holder, "needs_decision")["question"]["step"], "one");
    assert_eq!(agent.calls().len(), 4);
}

#[test]
fn an_answer_that_was_paid_for_is_fetched_after_a_crash_that_outlasts_the_deadline() {
    let is_done = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_done);
    let agent = Agent::a2a(false, move |method, _, wire| match (method, seen.load(SeqCst)) {
        ("GetTask", true) => wire.result(task("COMPLETED", "Booked")),
        ("GetTask", false) => wire.result(task("WORKING", "")),
        _ => wire.result(json!({"task": task("SUBMITTED", "")})),
    });
    let travel = format!("  travel: {{a2a: {{url: '{}'}}}}", agent.url());
    let steps = flow(&["one: {agent: travel, input: Fly, lock: seats}"]);
    let usher = Usher::start(&cast(&agent, &[], &(steps + &travel)));
    let id =
        usher.chat_with(&[BACKGROUND, ("x-usher-timeout-ms", "4000")], &to("flow", "x")).accepted();
    let deadline = Instant::now() + Duration::from_secs(4);
    eventually(|| !agent.asked("GetTask").is_empty());

    let project = usher.stop(Signal::KILL);
    is_done.store(true, SeqCst);
    eventually(|| Instant::now() > deadline);
    assert_eq!(Usher::serve(project).task_once(&id, "completed")["text"], "Booked");
    assert_eq!(agent.asked("SendMessage").len(), 1);
}
