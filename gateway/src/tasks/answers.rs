//! What a person's answer does to a task that is waiting for one.

use serde_json::json;
use usher_agents::message::{Ending, Part, text_of};
use usher_agents::openai::InvalidRequest;

use super::{Asks, Call, Content, Outcome, Payload, Source, State, Step, Task};
use crate::path::{Error, Failure, Order, Request};

const YES: [&str; 9] = ["approve", "approved", "yes", "y", "ok", "true", "批准", "同意", "通过"];
const NO: [&str; 9] = ["reject", "rejected", "no", "n", "deny", "false", "拒绝", "不同意", "驳回"];

pub(crate) enum Reply<'a> {
    /// The next turn of the task's conversation.
    Request(&'a Request),
    Parts(Vec<Part>),
}

enum Decision {
    Retry,
    Stop,
    Use(Part),
}

fn expected(words: &str) -> Error {
    InvalidRequest { message: format!("the task is waiting for {words}"), param: None }.into()
}

/// The first word in lower case, and what follows its comma or colon.
fn split(text: &str) -> (String, &str) {
    let (word, rest) = text.trim().split_once([',', ':', '，', '：', '\n']).unwrap_or((text, ""));
    (word.trim().trim_matches(['.', '!', '。', '！', '`', '"']).to_lowercase(), rest.trim())
}

fn approval(answer: &Ending) -> Result<(bool, String), Error> {
    let (data, text) = (answer.read_data().unwrap_or_default(), text_of(&answer.parts));
    if let Some(is_approved) = data["approved"].as_bool() {
        return Ok((is_approved, data["comment"].as_str().unwrap_or_default().to_owned()));
    }
    match split(&text) {
        (word, comment) if YES.contains(&&*word) => Ok((true, comment.to_owned())),
        (word, comment) if NO.contains(&&*word) => Ok((false, comment.to_owned())),
        _ => Err(expected("`approve` or `reject`")),
    }
}

fn decision(answer: &Ending) -> Result<Decision, Error> {
    if let Some(result) = answer.read_data().as_ref().and_then(|data| data.get("use")) {
        let text = result.as_str().map(|text| Part::Text(text.to_owned()));
        return Ok(Decision::Use(text.unwrap_or_else(|| Part::Data(result.clone()))));
    }
    let text = text_of(&answer.parts);
    let (word, rest) = split(&text);
    match word.as_str() {
        "retry" | "重试" => Ok(Decision::Retry),
        "stop" | "停止" => Ok(Decision::Stop),
        "use" if !rest.is_empty() => Ok(Decision::Use(Part::Text(rest.to_owned()))),
        _ => Err(expected("`retry`, `stop`, or `use:` and a result")),
    }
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
    let (answer, asks) = (Ending::of(parts), task.outcome.asks);
    let said = match order {
        Some(order) => Payload::of(&Content::Request(Box::new(order))),
        None => Payload::of_ending(answer.clone()),
    };
    task.last_answer = Some(said.hash.clone());

    // A task with no workflow is taken as one step of one call.
    let mut whole = Step { calls: vec![task.call.clone()], ..Step::new(Vec::new()) };
    let named = task.asking_step.as_ref().and_then(|name| task.steps.get_mut(name));
    let step = named.unwrap_or(&mut whole);
    let made = match asks {
        Some(Asks::Approval) => Some(approve(step, &answer)?),
        Some(Asks::Decision) => decide(step, decision(&answer)?),
        _ => {
            let asker = step.calls.iter_mut().find(|call| call.outcome.asks == Some(Asks::Agent));
            if let Some(call) = asker {
                (call.outcome, call.answer) = (State::Queued.into(), Some(said.hash.clone()));
            }
            step.outcome = State::Pending.into();
            None
        }
    };
    if let Some(call) = whole.calls.pop().filter(|_| task.workflow.is_none()) {
        let outcome = if whole.outcome.state.has_ended() { whole.outcome } else { call.outcome };
        task.call = Call { outcome, ..call };
    }
    Ok([said].into_iter().chain(made).collect())
}

fn approve(step: &mut Step, answer: &Ending) -> Result<Payload, Error> {
    let (is_approved, comment) = approval(answer)?;
    let (state, word) = match is_approved {
        true => (State::Completed, "Approved"),
        false => (State::Rejected, "Rejected"),
    };
    let text = if comment.is_empty() { format!("{word}.") } else { format!("{word}: {comment}") };
    let data = Some(json!({"approved": is_approved, "comment": comment}));
    let output = Payload::of_ending(Ending { data, ..Ending::of(vec![Part::Text(text)]) });
    step.set(Outcome { state, ..Outcome::completed(&output) });
    step.source = Some(Source::Person);
    Ok(output)
}

fn decide(step: &mut Step, decision: Decision) -> Option<Payload> {
    let is_in_doubt = |call: &Call| call.outcome.state == State::NeedsDecision;
    let has_doubt = step.calls.iter().any(is_in_doubt);
    match decision {
        Decision::Retry => {
            // The question was about one call, and another that failed may have run too.
            let is_meant = |call: &&mut Call| match has_doubt {
                true => is_in_doubt(call),
                false => call.outcome.state != State::Completed,
            };
            let most = if has_doubt { 1 } else { usize::MAX };
            step.calls.iter_mut().filter(is_meant).take(most).for_each(Call::reopen);
            step.outcome = State::Pending.into();
            None
        }
        Decision::Stop => {
            let stopped = Failure::new(409, "stopped", "a person chose to stop");
            let failure = step.outcome.error.take();
            step.set(failure.unwrap_or(Failure { may_have_run: has_doubt, ..stopped }).into());
            None
        }
        Decision::Use(result) => {
            let output = Payload::of_ending(Ending::of(vec![result]));
            step.set(Outcome::completed(&output));
            step.source = Some(Source::Person);
            Some(output)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_or_no_is_a_verdict() {
        let read = |text: &str| approval(&Ending::of(vec![Part::Text(text.to_owned())])).ok();
        assert_eq!(read(" Approve! "), Some((true, String::new())));
        assert_eq!(read("批准：可以签"), Some((true, "可以签".to_owned())));
        assert_eq!(read("No, clause 4"), Some((false, "clause 4".to_owned())));
        assert_eq!(read(r#"{"approved": false}"#), Some((false, String::new())));
        for unclear in ["", "do not approve", "yes if they drop clause 4", "不批准", "ok?"] {
            assert_eq!(read(unclear), None, "{unclear}");
        }
    }
}
