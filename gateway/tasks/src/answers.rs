//! What a person's answer does to a task that is waiting for one.

use jiff::Timestamp;
use usher_pipeline::{Error, StoredRequest, Turn};
use usher_protocol::{Answer, InvalidRequest, Part};
use usher_store::{Payload, TaskState};

use crate::content::answer_payload;
use crate::decision::{Decision, stopped};
use crate::record::{
    CallRecord, Outcome, OutputSource, QuestionKind, Role, StepRecord, StepVerdict,
};
use crate::review::choice;
use crate::{Content, Task};

pub(crate) enum GivenAnswer<'a> {
    /// The next turn of the task's conversation.
    Turn(&'a Turn),
    /// With the name of the operator who gives it, unless its owner does.
    Parts(Vec<Part>, Option<&'a str>),
}

/// Returns the payloads that `task` has come to name.
pub(crate) fn apply(task: &mut Task, given: GivenAnswer<'_>) -> Result<Vec<Payload>, Error> {
    let operator = if let GivenAnswer::Parts(_, operator) = given { operator } else { None };
    task.is_answered_by_operator = operator.is_some();
    let (parts, stored) = match given {
        GivenAnswer::Turn(turn) => {
            task.thread = turn.thread.as_ref().map(|t| t.name.clone()).or(task.thread.take());
            (turn.input()?, task.workflow.is_none().then(|| StoredRequest::of(turn)))
        }
        GivenAnswer::Parts(parts, _) => (parts, None),
    };
    let asks = task.outcome.asks.filter(|asks| *asks != QuestionKind::Agent);
    let decision = asks.map(|asks| Decision::read(&parts, asks)).transpose()?;
    let said = match stored {
        Some(stored) => Payload::of(&Content::Request(Box::new(stored))),
        None => answer_payload(Answer::of(parts)),
    };
    task.last_answer = Some(said.hash.clone());
    let made = match decision {
        Some(decision) if task.is_parked => crate::park::decide(task, decision),
        Some(Decision::Verdict { is_approved, comment }) => {
            let verdict = StepVerdict::new(task, operator, is_approved, comment);
            Some(with_asking_step(task, |step| verdict.give(step)))
        }
        Some(decision) => with_asking_step(task, |step| decide(step, decision))?,
        None => {
            with_asking_step(task, |step| pass_to_agent(step, &said));
            None
        }
    };
    Ok([said].into_iter().chain(made).collect())
}

/// A task with no workflow is taken as one step of one call.
fn with_asking_step<T>(task: &mut Task, change: impl FnOnce(&mut StepRecord) -> T) -> T {
    if let Some(step) = task.asking_step.as_ref().and_then(|name| task.steps.get_mut(name)) {
        step.answers += 1;
        return change(step);
    }
    let mut whole = StepRecord { calls: vec![task.call.clone()], ..StepRecord::new(Vec::new()) };
    let changed = change(&mut whole);
    if let Some(call) = whole.calls.pop() {
        let outcome =
            if whole.outcome.state.has_ended() { whole.outcome } else { call.outcome.clone() };
        task.call = call;
        task.call.outcome = outcome;
    }
    changed
}

fn pass_to_agent(step: &mut StepRecord, answer: &Payload) {
    if let Some(call) =
        step.calls.iter_mut().find(|call| call.outcome.asks == Some(QuestionKind::Agent))
    {
        call.outcome = TaskState::Queued.into();
        call.answer = Some(answer.hash.clone());
    }
    step.outcome = TaskState::Pending.into();
}

/// Returns the output that the decision gives, if it gives one.
fn decide(step: &mut StepRecord, decision: Decision) -> Result<Option<Payload>, Error> {
    // Of the calls that a crash cut short, the question was about the first.
    let in_doubt =
        step.calls.iter().position(|call| call.outcome.state == TaskState::NeedsDecision);
    match (decision, in_doubt) {
        (Decision::Use(result), Some(call)) => return supply(step, call, result).map(Some),
        (Decision::Use(result), None) => {
            let output = answer_payload(Answer::of(vec![result]));
            step.set(Outcome::completed(&output));
            step.source = Some(OutputSource::Person);
            return Ok(Some(output));
        }
        (Decision::Stop, _) => {
            let failure = step.outcome.error.take();
            step.set(failure.unwrap_or_else(|| stopped(in_doubt.is_some())).into());
            return Ok(None);
        }
        (Decision::Unlock, _) => step.unlocked = std::mem::take(&mut step.blockers),
        (Decision::Verdict { .. }, _) => {}
        (Decision::Retry, _) if step.outcome.asks == Some(QuestionKind::Lock) => {}
        // Another call that failed may have run too, and nobody was asked about that one.
        (Decision::Retry, Some(call)) => step.calls[call].reopen(),
        (Decision::Retry, None) => {
            let is_unfinished = |call: &&mut CallRecord| call.outcome.state != TaskState::Completed;
            step.calls.iter_mut().filter(is_unfinished).for_each(CallRecord::reopen);
        }
    }
    step.outcome = TaskState::Pending.into();
    Ok(None)
}

/// Takes `result` as the answer to one call. The step goes on, and merges it like any other.
fn supply(step: &mut StepRecord, position: usize, result: Part) -> Result<Payload, Error> {
    let result = Answer::of(vec![result]);
    let is_answer =
        |call: &&CallRecord| call.role == Role::Agent && call.outcome.state == TaskState::Completed;
    let answers = step.calls.iter().filter(is_answer).count();
    let call = &mut step.calls[position];
    if call.role == Role::Reviewer && choice(&result, answers).is_err() {
        let message =
            format!("a reviewer's result is the number of an answer, from 1 to {answers}");
        return Err(InvalidRequest::new(message).into());
    }
    let output = answer_payload(result);
    call.overrule(Outcome::completed(&output));
    call.ended_us = Timestamp::now().as_microsecond();
    call.is_supplied = true;
    step.outcome = TaskState::Pending.into();
    Ok(output)
}
