//! A person's verdict on an approval, and how one reaches a run whose other steps are still at work.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout};
use usher_pipeline::Error;
use usher_pipeline::replicas::PeerMessage;
use usher_protocol::{Answer, Part};
use usher_store::time::now_ms;
use usher_store::{Payload, TaskState};

use crate::content::answer_payload;
use crate::record::{EarlyVerdict, Outcome, OutputSource, StepRecord, StepVerdict};
use crate::run::{Run, Suspended};
use crate::{Task, Tasks, changed, load};

const MAX_COMMENT_BYTES: usize = 2000;
const RUNNER_WAIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl StepVerdict {
    /// Given by `operator`, or else by the task's owner.
    pub(crate) fn new(
        task: &Task,
        operator: Option<&str>,
        is_approved: bool,
        comment: String,
    ) -> Self {
        let user = task.lineage.verified_user.as_deref().or(task.plan.user.as_deref());
        let by = operator.or(user).unwrap_or(&task.lineage.caller).to_owned();
        Self { is_approved, comment, by, is_by_operator: operator.is_some(), at_ms: now_ms() }
    }

    /// `Approved`, or `Rejected: too dear`.
    pub(crate) fn in_words(&self) -> String {
        let word = if self.is_approved { "Approved" } else { "Rejected" };
        if self.comment.is_empty() {
            format!("{word}.")
        } else {
            format!("{word}: {}", self.comment)
        }
    }

    /// Ends `step`, and returns its output.
    pub(crate) fn give(mut self, step: &mut StepRecord) -> Payload {
        let data = json!({"approved": self.is_approved, "comment": self.comment});
        let answer = Answer::of(vec![Part::Text(self.in_words())]);
        let output = answer_payload(Answer { data: Some(data), ..answer });
        let state = if self.is_approved { TaskState::Completed } else { TaskState::Rejected };
        step.set(Outcome { state, ..Outcome::completed(&output) });
        step.source = Some(OutputSource::Person);
        // The output has all of it. The record is written again at every change.
        self.comment.truncate(self.comment.floor_char_boundary(MAX_COMMENT_BYTES));
        step.verdict = Some(self);
        output
    }
}

impl EarlyVerdict {
    /// Does nothing if the step has had another meanwhile.
    pub(crate) async fn store(self, run: &Run) -> Result<(), Suspended> {
        let open = run
            .with(|task| task.steps.get(&self.step).filter(|step| step.awaits_approval()).cloned());
        let Some(mut step) = open else { return Ok(()) };
        let is_by_operator = self.verdict.is_by_operator;
        let output = self.verdict.give(&mut step);
        step.answers += 1;
        let change = |task: &mut Task| {
            task.steps.insert(self.step, step);
            task.is_answered_by_operator |= is_by_operator;
        };
        run.save([output], change).await
    }
}

impl Tasks {
    /// Hands a verdict to the task's run, wherever that is. Returns the task once it has the verdict,
    /// or has stopped without it.
    pub(crate) async fn give_early(
        &self,
        id: &str,
        step: &str,
        verdict: StepVerdict,
    ) -> Result<Task, Error> {
        let mut news = self.local.board.subscribe(id);
        let early =
            EarlyVerdict { task: id.to_owned(), step: step.to_owned(), verdict: verdict.clone() };
        if !self.pass_to_run(early.clone()) {
            self.services.peers.broadcast(PeerMessage::Verdict(json!(early))).await?;
        }
        let deadline = Instant::now() + RUNNER_WAIT;
        while Instant::now() < deadline {
            let task = load(&self.services, id).await?;
            match task.steps.get(step).and_then(|step| step.verdict.as_ref()) {
                Some(given) if (given.at_ms, &given.by) == (verdict.at_ms, &verdict.by) => {
                    return Ok(task);
                }
                Some(_) => return Err(changed()),
                None if !task.state().is_active() => return Ok(task),
                None => drop(timeout(POLL_INTERVAL, news.next()).await),
            }
        }
        Err(Error::Unavailable("the task's run has not taken the verdict; read the task again"))
    }

    /// Takes what another replica has broadcast.
    pub fn receive_verdict(&self, message: serde_json::Value) {
        if let Ok(early) = serde_json::from_value(message) {
            self.pass_to_run(early);
        }
    }

    /// Returns false unless this process is running the task.
    fn pass_to_run(&self, early: EarlyVerdict) -> bool {
        let Some(run) = self.local.running.get::<Run>(&early.task) else { return false };
        run.verdicts.lock().entry(early.step.clone()).or_insert(early);
        run.has_verdicts.notify_one();
        true
    }
}
