//! A call that an earlier process sent, and never heard the end of.

use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};
use usher_agents::AgentError;
use usher_agents::a2a::{self, Method, Reader};

use super::Errand;
use super::verdict::Verdict;
use crate::gateway::Gateway;
use crate::path::{Context, Failure, Place, check_output};
use crate::tasks::{
    Asks, Bounds, Break, Call, Content, Front, Outcome, Payload, Role, State, backoff,
};

const POLL_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(2)];
const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// Gets or cancels a call's task at its A2A agent, which costs nothing. `None` if there is none.
async fn ask(
    gateway: &Gateway,
    call: &Call,
    method: Method,
) -> Option<Result<a2a::Task, AgentError>> {
    let (target, place) = call.sent_to.as_ref()?;
    gateway.snapshot().ask_after_task(&gateway.scout, target, place, method).await
}

pub(in crate::tasks) async fn cancel_at_agent(gateway: &Gateway, call: &Call) {
    drop(timeout(CANCEL_WAIT, ask(gateway, call, Method::Cancel)).await);
}

impl Errand<'_> {
    pub(super) async fn recover(&self, call: &Call) -> Verdict {
        let gateway = &self.run.gateway;
        // This is a call in flight, which another step's failure lets finish.
        let bounds = Bounds { halt: &self.run.halt, ..self.bounds(self.run.deadline) };
        let [first, most] = POLL_PAUSES;
        for round in 0.. {
            // An answer that is there is taken even after the deadline, since it has been paid for.
            let asking = self.cancel.run_until_cancelled(ask(gateway, call, Method::Get));
            match (asking.await, &call.sent_to) {
                (Some(None), _) | (_, None) => break,
                (Some(Some(Ok(task))), Some((target, place))) if task.state().ends_turn() => {
                    if let (Some(lock), Some(request)) = (self.lock, call.requests.last()) {
                        lock.note_ended(request);
                    }
                    return self.found(task, target, place);
                }
                _ => {}
            }
            let Err(cause) = bounds.wait(sleep(backoff(first, most, round))).await else {
                continue;
            };
            if cause != Break::Halted {
                cancel_at_agent(gateway, call).await;
            }
            if cause == Break::Late {
                let failure = Failure { may_have_run: true, ..self.late() };
                return Verdict::Failed { failure, is_passing: false, payload: None };
            }
            return self.broken(cause, None);
        }
        if self.is_idempotent() {
            return Verdict::Again;
        }
        let target = call.agent();
        let result = match call.role {
            Role::Reviewer => "the number of the answer that this reviewer picked",
            Role::Agent | Role::Fallback => "the result that it had",
        };
        let question = Payload::of_text(format!(
            "Usher stopped during a call to `{target}`, which may have run. \
             Answer `retry` to send it again, `stop`, or `use:` and {result}."
        ));
        Verdict::Settled(
            Outcome::asking(State::NeedsDecision, Asks::Decision, &question),
            Some(question),
        )
    }

    fn found(&self, mut task: a2a::Task, name: &str, place: &Place) -> Verdict {
        let (gateway, snapshot) = (&self.run.gateway, &self.run.gateway.snapshot());
        let (ending, told) =
            Reader::ending_of(&json!({"task": task}), place.told.clone()).unwrap_or_default();
        self.edit(|call| call.sent_to = Some((name.to_owned(), Place { told, ..place.clone() })));
        let context = Context { gateway, snapshot, headers: &self.headers, on_behalf_of: None };
        let checked = snapshot.target(name).map(|target| check_output(context, &target, &ending));
        if let Some(Err(error)) = checked {
            return self.judge_error(&error, true);
        }
        task.keep_history(0);
        let is_native = self.address.is_none() && self.run.with(|task| task.front == Front::A2a);
        self.judge_answer(name, ending, is_native.then(|| Content::A2a(json!({"task": task}))))
    }
}
