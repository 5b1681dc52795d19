//! Tasks from a backup. They may have gone on since it was made, so a person decides each one.

use std::time::Duration;

use anyhow::Context;
use usher_protocol::Answer;
use usher_store::time::ms_after;
use usher_store::{Payload, TaskRow, TaskState};

use crate::Task;
use crate::content::{answer_payload, text_payload};
use crate::decision::{Decision, stopped};
use crate::record::{CallRecord, Outcome, QuestionKind};

/// The revisions that the backup lacks may still be named by a journal or by an open dialog.
const SKIPPED_REVISIONS: i64 = 1_000_000;

/// The row that has an open task wait for a decision. `later_state` is its state in the store that
/// the backup replaces. The row's revision is not the next one, so it is for `overwrite_task`.
pub fn park(
    record: &str,
    answer_deadline: Duration,
    later_state: Option<&str>,
) -> anyhow::Result<Option<TaskRow>> {
    let mut task = Task::read(record).context("a stored task cannot be read")?;
    if task.state().has_ended() || task.is_cancel_asked {
        return Ok(None);
    }
    let later = later_state.map(|state| format!(" The replaced store has it as `{state}`."));
    let question = text_payload(format!(
        "This task was restored from a backup, and may have run since that was made.{} \
         Answer `retry` to go on from the backup, `stop`, or `use:` and the result of the whole task.",
        later.unwrap_or_default()
    ));
    task.outcome = Outcome::asking(TaskState::NeedsDecision, QuestionKind::Decision, &question);
    task.asking_step = None;
    task.is_parked = true;
    task.deadline_ms = ms_after(answer_deadline);
    task.revision += SKIPPED_REVISIONS;
    Ok(Some(task.next_row("", vec![question])))
}

/// Returns the output that the decision gives, if it gives one.
pub(crate) fn decide(task: &mut Task, decision: Decision) -> Option<Payload> {
    match decision {
        Decision::Use(result) => {
            let output = answer_payload(Answer::of(vec![result]));
            task.call.overrule(Outcome::completed(&output));
            return Some(output);
        }
        Decision::Retry => {
            let is_one_call = task.workflow.is_none();
            let is_lost = |call: &&mut CallRecord| match call.outcome.state {
                TaskState::Working => call.sent_to.as_ref().is_none_or(|(_, at)| at.task.is_none()),
                TaskState::NeedsDecision => is_one_call,
                _ => false,
            };
            task.calls_mut().filter(is_lost).for_each(CallRecord::reopen);
        }
        _ => task.call.outcome = stopped(true).into(),
    }
    None
}
