//! A lock lasts for as long as an A2A task that was started under it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use crate::support::*;

const LOCKED: &str = "one: {agent: repo, input: '{{input}}', lock: main}";

/// An agent that finishes each task at once, but for the message `slow`. That task cannot be
/// cancelled, and runs until it is told to end.
struct Repository {
    agent: Agent,
    has_ended: Arc<AtomicBool>,
}

impl Repository {
    fn new() -> Self {
        let has_ended = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&has_ended);
        let agent = Agent::a2a(false, move |method, params, wire| {
            match (method, params["message"]["parts"][0]["text"].as_str()) {
                ("SendMessage", Some("slow")) => wire.result(json!({"task": task("WORKING", "")})),
                ("SendMessage", Some("silent")) => wire.wait_for_hangup(),
                ("SendMessage", _) => wire.result(json!({"task": task("COMPLETED", "quick")})),
                _ if seen.load(SeqCst) => wire.result(task("COMPLETED", "slow")),
                _ => wire.result(task("WORKING", "")),
            }
        });
        Self { agent, has_ended }
    }

    fn policy(&self, steps: &[&str], more: &str) -> String {
        let repo = format!("  repo: {{a2a: {{url: '{}'}}}}\n", self.agent.url());
        cast(&self.agent, &[], &(flow(steps) + &repo + more))
    }

    /// Starts the run whose task outlasts it.
    fn hold(&self, usher: &Usher) -> String {
        let id = usher.submit(&to("flow", "slow"));
        eventually(|| !self.agent.asked("GetTask").is_empty());
        id
    }

    fn messages(&self) -> usize {
        self.agent.asked("SendMessage").len()
    }

    /// Checks that `waiter` starts only once the slow task has ended.
    fn is_awaited_by(&self, usher: &Usher, waiter: &str) {
        eventually(|| usher.task(waiter)["steps"][0]["state"] == "waiting");
        let polls = self.agent.asked("GetTask").len();
        eventually(|| self.agent.asked("GetTask").len() > polls + 1 || self.messages() > 1);
        assert_eq!(self.messages(), 1);
        self.has_ended.store(true, SeqCst);
        assert_eq!(usher.task_once(waiter, "completed")["text"], "quick");
    }
}

#[test]
fn the_next_run_waits_for_the_task_of_a_holder_that_was_cancelled() {
    let repository = Repository::new();
    let usher = Usher::start(&repository.policy(&[LOCKED], ""));
    let holder = repository.hold(&usher);
    let waiter = usher.submit(&to("flow", "next"));
    assert_eq!(usher.act(&holder, "cancel", "").ok().json()["state"], "canceled");
    repository.is_awaited_by(&usher, &waiter);
}

#[test]
fn it_waits_across_a_restart_whether_or_not_the_holder_was_cancelled() {
    for is_cancelled in [true, false] {
        let repository = Repository::new();
        let usher = Usher::start(&repository.policy(&[LOCKED], ""));
        let holder = repository.hold(&usher);
        is_cancelled.then(|| usher.act(&holder, "cancel", "").ok());
        let waiter = usher.submit(&to("flow", "next"));
        let usher = Usher::serve(usher.stop(Signal::KILL));
        repository.is_awaited_by(&usher, &waiter);
        usher.task_once(&holder, if is_cancelled { "canceled" } else { "completed" });
    }
}

#[test]
fn it_waits_for_the_task_of_a_holder_that_timed_out() {
    let repository = Repository::new();
    let hasty = LOCKED.replace("lock:", "timeout: 4s, lock:");
    let usher = Usher::start(&repository.policy(&[&hasty], ""));
    let holder = repository.hold(&usher);
    assert_eq!(usher.task_once(&holder, "failed")["error"]["code"], "agent_timeout");
    usher.reload(&repository.policy(&[LOCKED], ""));
    repository.is_awaited_by(&usher, &usher.submit(&to("flow", "next")));
}

#[test]
fn it_waits_for_the_task_of_a_holder_whose_sibling_failed() {
    let repository = Repository::new();
    let gate = Gate::default();
    let waiting = gate.clone();
    let failing = Agent::playing(move |_, _| {
        waiting.wait();
        Err(400)
    });
    let bad = format!("  bad: {{openai: {{url: '{}', model: bad}}}}", failing.url());
    let usher = Usher::start(&repository.policy(&[LOCKED, "two: {agent: bad, input: x}"], &bad));
    let holder = repository.hold(&usher);
    gate.open();
    eventually(|| usher.task(&holder)["steps"][1]["state"] == "failed");
    usher.reload(&repository.policy(&[LOCKED], &bad));
    repository.is_awaited_by(&usher, &usher.submit(&to("flow", "next")));
}

#[test]
fn a_wait_that_runs_out_ends_in_a_decision() {
    let repository = Repository::new();
    let usher = Usher::start(&repository.policy(&[LOCKED], "tasks: {lock_wait: 200ms}"));
    let holder = repository.hold(&usher);
    usher.act(&holder, "cancel", "").ok();
    let [stopped, unlocked] = [(); 2].map(|()| usher.submit(&to("flow", "next")));
    for id in [&stopped, &unlocked] {
        let question = usher.task_once(id, "needs_decision")["question"].clone();
        assert_eq!(question["kind"], "lock");
        assert!(question["text"].as_str().unwrap().contains(&holder), "{question}");
        usher.act(id, "input", "use: nothing").error(400, "invalid_request");
        usher.act(id, "input", "retry").ok();
        usher.task_once(id, "needs_decision");
    }
    usher.act(&stopped, "input", "stop").ok();
    usher.task_once(&stopped, "failed");
    assert_eq!(repository.messages(), 1);

    usher.act(&unlocked, "input", "unlock").ok();
    usher.task_once(&unlocked, "completed");
    usher.task_once(&usher.submit(&to("flow", "next")), "completed");
}

#[test]
fn a_task_whose_id_never_came_keeps_the_lock_until_a_person_decides() {
    let repository = Repository::new();
    let usher = Usher::start(&repository.policy(&[LOCKED], ""));
    let holder = usher.submit(&to("flow", "silent"));
    eventually(|| repository.messages() == 1);
    let usher = Usher::serve(usher.stop(Signal::KILL));
    usher.task_once(&holder, "needs_decision");
    let waiter = usher.submit(&to("flow", "next"));
    assert_eq!(usher.task_once(&waiter, "needs_decision")["question"]["kind"], "lock");

    usher.act(&holder, "input", "use: it was pushed").ok();
    usher.task_once(&holder, "completed");
    usher.act(&waiter, "input", "retry").ok();
    usher.task_once(&waiter, "completed");
    assert_eq!(repository.messages(), 2);
}
