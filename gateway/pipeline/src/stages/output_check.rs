//! Holds an answer back until it has passed its skill's output schema.

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::{Value, json};
use usher_agents::{Frame, Interrupt, Polled, Response};
use usher_protocol::a2a::{Task, TaskState, ends_turn};
use usher_protocol::memory::{Buffer, Overflow};
use usher_protocol::{AgentError, Answer, AnswerState, Delta, Draft, Request};

use crate::attempt::check_against;
use crate::exchange::OUT_OF_ORDER;
use crate::{Error, Exchange, Next, Stage};

pub(super) struct OutputCheck;

#[async_trait]
impl Stage for OutputCheck {
    fn applies(&self, exchange: &Exchange<'_>) -> bool {
        exchange.attempt.as_ref().is_some_and(|attempt| attempt.prepared.output_schema.is_some())
    }

    async fn call(&self, exchange: &mut Exchange<'_>, next: Next<'_>) -> Result<Response, Error> {
        let Exchange { context, turn, .. } = *exchange;
        let agent = exchange.attempt.as_ref().ok_or(OUT_OF_ORDER)?.agent;
        let frames = exchange.frames.clone();
        let mut held =
            Held::new(exchange.memory.answer_buffer(context.snapshot.policy.edge.buffers.body));
        let mut overflow = None;

        let mut stream = next.stream(exchange);
        let result = loop {
            let passed = match stream.next().await {
                Polled::Frame(frame) => held.filter(frame),
                Polled::End(result) => break result,
            };
            let sent = match passed {
                Ok(Some(frame)) => frames.send(frame).await,
                Ok(None) => Ok(()),
                Err(cause) => {
                    overflow = Some(AgentError::from(cause));
                    Err(Interrupt::Canceled)
                }
            };
            sent.unwrap_or_else(|interrupt| stream.fail(interrupt));
        };
        drop(stream);
        if let Some(overflow) = overflow {
            return Err(Error::of_call(agent, overflow.into()));
        }

        let response = result?;
        let Held { events, task, message, .. } = held;
        let events = events.finish();
        let attempt = exchange.attempt.as_ref().ok_or(OUT_OF_ORDER)?;
        let check =
            |answer| check_against(attempt.prepared.output_schema, &attempt.route.target, answer);
        let read = read_raw(&turn.request, &response, &events);
        // A call of the caller's own tools is a step on the way to the output.
        if attempt.meter.tool_calls().is_empty() {
            check(response.answer().unwrap_or(&read))?;
        }
        let update = message.or_else(|| task.id().map(|_| json!({"task": task})));
        for frame in released(&turn.request, &response, events, update) {
            frames.send(frame).await?;
        }
        Ok(response)
    }
}

/// The output that has not been passed on.
struct Held {
    events: Buffer,
    task: Task,
    /// An A2A agent's answer, if that is a message and no task.
    message: Option<Value>,
}

impl Held {
    fn new(events: Buffer) -> Self {
        Self { events, task: Task::default(), message: None }
    }

    /// Keeps a frame of output, and returns what the caller may have now.
    fn filter(&mut self, frame: Frame) -> Result<Option<Frame>, Overflow> {
        match frame {
            Frame::Raw(events) => self.events.push(events)?,
            Frame::Delta(Delta::Part { .. }) => {}
            Frame::Update(update) if update["message"].is_object() => self.message = Some(update),
            Frame::Update(update) => {
                let is_first = self.task.id().is_none();
                self.task.apply(&update);
                // The caller needs a task at once, to follow it or to cancel it.
                let status = json!({"state": TaskState::Working.name()});
                let bare = json!({"task": {"id": self.task.id(), "status": status}});
                return Ok((is_first && !ends_turn(&update)).then_some(Frame::Update(bare)));
            }
            frame => return Ok(Some(frame)),
        }
        Ok(None)
    }
}

/// The text of an answer that was not decoded.
fn read_raw(request: &Request, response: &Response, events: &[u8]) -> Answer {
    let mut draft = Draft::default();
    match (request.api(), response) {
        (Some(api), Response::Raw(_)) if request.stream => api.read_events(events, &mut draft),
        (Some(api), Response::Raw(reply)) => api.read_reply(reply, &mut draft),
        _ => {}
    }
    Answer::text(AnswerState::Completed, draft.text())
}

fn released(
    request: &Request,
    response: &Response,
    events: Bytes,
    update: Option<Value>,
) -> Vec<Frame> {
    match (response, update) {
        (_, Some(update)) => vec![Frame::Update(update)],
        _ if !request.stream => Vec::new(),
        (Response::Raw(_), _) => vec![Frame::Raw(events)],
        (Response::Decoded(answer, _), _) if answer.state == AnswerState::Failed => Vec::new(),
        (Response::Decoded(answer, _), _) => answer.deltas().map(Frame::Delta).collect(),
    }
}

#[cfg(test)]
mod tests {
    use usher_protocol::{Part, Wire};

    use super::*;
    use crate::Turn;
    use crate::stages::admission::Admission;
    use crate::testing::{Fixture, Mock, collect};

    const POLICY: &str = "
agents:
  agent:
    a2a: {url: 'http://127.0.0.1:9'}
    skills:
      count: {description: Counts, schemas: {'1': {output: {type: integer}}}}
routing: {engine: remote, model: none, remote: {url: 'http://127.0.0.1:9'}}";

    async fn streamed(text: &'static str) -> (Vec<Delta>, Result<Response, Error>) {
        let fixture = Fixture::new(POLICY).await;
        let turn = Turn::message(Vec::new(), None, true, Wire::None, None);
        let next = Mock::new(move |_| {
            let deltas =
                [Delta::part(Part::Text(text.to_owned())), Delta::Progress("Nearly".to_owned())];
            (deltas.map(Frame::Delta).into(), Ok(Answer::text(AnswerState::Completed, text).into()))
        });
        let mut exchange = fixture.routed(&turn, "agent/count");
        let (frames, result) =
            collect(Next(&[&Admission, &OutputCheck, &next]).stream(&mut exchange)).await;
        (frames.into_iter().filter_map(Frame::into_delta).collect(), result)
    }

    #[tokio::test]
    async fn output_goes_out_only_once_it_has_passed_but_progress_at_once() {
        let progress = Delta::Progress("Nearly".to_owned());
        let (deltas, result) = streamed("12").await;
        assert!(result.is_ok());
        assert_eq!(deltas, [progress.clone(), Delta::part(Part::Text("12".to_owned()))]);

        let (deltas, result) = streamed("twelve").await;
        assert!(matches!(result, Err(Error::BadOutput(..))));
        assert_eq!(deltas, [progress]);
    }
}
