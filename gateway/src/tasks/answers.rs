//! What a person's answer does to a task that is waiting for one.

use jiff::Timestamp;
use serde_json::json;
use usher_agents::message::{Ending, Part};
use usher_agents::openai::InvalidRequest;

use super::decision::Decision;
use super::{Asks, Call, Content, Outcome, Payload, Role, Source, State, Step, Task, park};
use crate::path::{Error, Failure, Order, Request};
use crate::workflow;

pub(crate) enum Reply<'a> {
    /// The next turn of the task's conversation.
    Request(&'a Request),
    Parts(Vec<Part>),
}

/// Returns the payloads that `task` has come to name.
pub(super) fn apply(task: &mut Task, reply: Reply<'_>) -> Result<Vec<Payload>, Error> {
    let (parts, order) = match reply {
        Reply::Request(request) => {
            task.thread = request.thread.as_ref().map(|t| t.name.clone()).or(task.thread.take());
            (request.input()?, task.workflow.is_none().then(|| Order::of(request)))
        }
        Reply::Parts(parts) => (parts, None),
    };
    let asks = task.outcome.asks.filter(|asks| *asks != Asks::Agent);
    let decision = asks.map(|asks| Decision::read(&parts, asks)).transpose()?;
    let said = match order {
        Some(order) => Payload::of(&Content::Request(Box::new(order))),
        None => Payload::of_ending(Ending::of(parts)),
    };
    task.last_answer = Some(said.hash.clone());
    let made = match decision {
        Some(decision) if task.is_parked => park::decide(task, decision),
        Some(decision) => with_asking_step(task, |step| decide(step, decision))?,
        None => {
            with_asking_step(task, |step| pass_to_agent(step, &said));
            None
        }
    };
    Ok([said].into_iter().chain(made).collect())
}

/// A task with no workflow is taken as one step of one call.
fn with_asking_step<T>(task: &mut Task, change: impl FnOnce(&mut Step) -> T) -> T {
    if let Some(step) = task.asking_step.as_ref().and_then(|name| task.steps.get_mut(name)) {
        step.answers += 1;
        return change(step);
    }
    let mut whole = Step { calls: vec![task.call.clone()], ..Step::new(Vec::new()) };
    let changed = change(&mut whole);
    if let Some(call) = whole.calls.pop() {
        let outcome = if whole.outcome.state.has_ended() { whole.outcome } else { call.outcome };
        task.call = Call { outcome, ..call };
    }
    changed
}

fn pass_to_agent(step: &mut Step, answer: &Payload) {
    if let Some(call) = step.calls.iter_mut().find(|call| call.outcome.asks == Some(Asks::Agent)) {
        call.outcome = State::Queued.into();
        call.answer = Some(answer.hash.clone());
    }
    step.outcome = State::Pending.into();
}

/// Returns the output that the decision gives, if it gives one.
fn decide(step: &mut Step, decision: Decision) -> Result<Option<Payload>, Error> {
    // Of the calls that a crash cut short, the question was about the first.
    let in_doubt = step.calls.iter().position(|call| call.outcome.state == State::NeedsDecision);
    match (decision, in_doubt) {
        (Decision::Verdict { is_approved, comment }, _) => {
            return Ok(Some(give_verdict(step, is_approved, &comment)));
        }
        (Decision::Use(result), Some(call)) => return supply(step, call, result).map(Some),
        (Decision::Use(result), None) => {
            let output = Payload::of_ending(Ending::of(vec![result]));
            step.set(Outcome::completed(&output));
            step.source = Some(Source::Person);
            return Ok(Some(output));
        }
        (Decision::Stop, _) => {
            let failure = step.outcome.error.take();
            step.set(failure.unwrap_or_else(|| stopped(in_doubt.is_some())).into());
            return Ok(None);
        }
        (Decision::Unlock, _) => step.unlocked = std::mem::take(&mut step.blockers),
        (Decision::Retry, _) if step.outcome.asks == Some(Asks::Lock) => {}
        // Another call that failed may have run too, and nobody was asked about that one.
        (Decision::Retry, Some(call)) => step.calls[call].reopen(),
        (Decision::Retry, None) => {
            let is_unfinished = |call: &&mut Call| call.outcome.state != State::Completed;
            step.calls.iter_mut().filter(is_unfinished).for_each(Call::reopen);
        }
    }
    step.outcome = State::Pending.into();
    Ok(None)
}

pub(super) fn stopped(may_have_run: bool) -> Failure {
    Failure { may_have_run, ..Failure::new(409, "stopped", "a person chose to stop") }
}

fn give_verdict(step: &mut Step, is_approved: bool, comment: &str) -> Payload {
    let (state, word) = match is_approved {
        true => (State::Completed, "Approved"),
        false => (State::Rejected, "Rejected"),
    };
    let text = if comment.is_empty() { format!("{word}.") } else { format!("{word}: {comment}") };
    let data = Some(json!({"approved": is_approved, "comment": comment}));
    let output = Payload::of_ending(Ending { data, ..Ending::of(vec![Part::Text(text)]) });
    step.set(Outcome { state, ..Outcome::completed(&output) });
    step.source = Some(Source::Person);
    output
}

/// Takes `result` as the answer to one call. The step goes on, and merges it like any other.
fn supply(step: &mut Step, position: usize, result: Part) -> Result<Payload, Error> {
    let result = Ending::of(vec![result]);
    let is_answer =
        |call: &&Call| call.role == Role::Agent && call.outcome.state == State::Completed;
    let answers = step.calls.iter().filter(is_answer).count();
    let call = &mut step.calls[position];
    if call.role == Role::Reviewer && workflow::choice(&result, answers).is_err() {
        let message =
            format!("a reviewer's result is the number of an answer, from 1 to {answers}");
        return Err(InvalidRequest { message, param: None }.into());
    }
    let output = Payload::of_ending(result);
    call.outcome = Outcome::completed(&output);
    call.ended_us = Timestamp::now().as_microsecond();
    call.is_supplied = true;
    step.outcome = State::Pending.into();
    Ok(output)
}
