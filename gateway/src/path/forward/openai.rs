//! A call to an OpenAI agent.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};
use usher_agents::http::Connection;
use usher_agents::message::{Ending, Event, State};
use usher_agents::openai::{self as chat, Cap, ChatStream, OpenAiAgent, Overrides, Reader};
use usher_agents::{AgentError, Refusal};

use super::{Answer, Call};
use crate::ledger::Kind;
use crate::path::prepare::ModelChoice;
use crate::path::{Error, Native};

/// How long an answer that its caller has left may take to end, before it is cancelled.
const END_WAIT: Duration = Duration::from_millis(100);
/// How long the usage of an answer that has ended may then take.
const USAGE_WAIT: Duration = Duration::from_secs(10);

impl<'a> Call<'a, '_, '_> {
    pub(super) async fn openai(&mut self, agent: &'a OpenAiAgent) -> Result<Answer<'a>, Error> {
        // Even with a connection at hand, this is the last chance to stop without a charge.
        let connection = self.wait(self.line.connect(agent.endpoint())).await?;
        self.open(false).await?;
        let mut answer = self.send_chat(agent, connection).await?;
        match self.deliver_chat(&mut answer).await {
            Ok(None) => Ok(Answer::Chat(answer)),
            Ok(Some(ending)) => {
                if let chat::Answer::Stream(stream) = answer {
                    stream.recycle().await;
                }
                Ok(Answer::Ended(ending, None))
            }
            Err(error @ (Error::CallerLeft | Error::Canceled)) => {
                Box::pin(self.read_on_for_usage(answer)).await;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Sends the request, and again for as long as the agent refuses only Usher's choice of a cap.
    async fn send_chat(
        &mut self,
        agent: &'a OpenAiAgent,
        mut connection: Connection<'a>,
    ) -> Result<chat::Answer<'a>, Error> {
        let attempt = &self.attempt;
        let mut cap =
            agent.cap_for(&attempt.prepared.chat, attempt.added_cap, attempt.is_budgeted());
        loop {
            let mut refusal = match self.post_chat(agent, connection, cap).await? {
                Err(AgentError::Refused(refusal)) => refusal,
                answer => return answer.map_err(|error| self.blame(error)),
            };
            cap = cap.and_then(|cap| cap.refit(&refusal, self.attempt.rough_input()));
            let Some(cap) = cap.filter(|_| !self.attempt.meter.has_report()) else {
                self.explain_withheld_model(&mut refusal);
                return Err(self.blame(AgentError::Refused(refusal)));
            };
            self.attempt.added_cap = cap.added();
            self.exchange.note_added_cap(cap.added());
            connection = match self.exchange.wait(self.line.connect(agent.endpoint())).await {
                Ok(connection) => connection.map_err(|error| self.blame(error))?,
                // Nothing has run, and that must be what the ledger says.
                Err(_) => return Err(self.blame(AgentError::Refused(refusal))),
            };
        }
    }

    /// An agent finishes and bills an answer that is not streamed, so that is awaited even if its
    /// caller leaves or its caller's deadline passes.
    async fn post_chat(
        &mut self,
        agent: &'a OpenAiAgent,
        connection: Connection<'a>,
        cap: Option<Cap>,
    ) -> Result<Result<chat::Answer<'a>, AgentError>, Error> {
        let work = &self.attempt.work;
        // A tree of calls, a task and the judge hold up other work, and so end at their deadlines.
        let is_alone = work.kind == Kind::Call && work.sender.tree.is_none();
        let (left, late) = {
            let (prepared, meter) = (&self.attempt.prepared, &mut self.attempt.meter);
            let overrides = Overrides { model: prepared.model.replacement(), cap };
            // The headers are needed again only with another cap.
            let headers = match cap {
                Some(_) => self.headers.clone(),
                None => std::mem::take(&mut self.headers),
            };
            let buffer = self.line.buffer();
            let mut posting =
                pin!(agent.chat(connection, headers, &prepared.chat, overrides, buffer, meter));
            let (left, patience) = match self.exchange.wait(&mut posting).await {
                Err(Error::CallerLeft) if !prepared.chat.stream => {
                    (Error::CallerLeft, self.line.timeouts.total)
                }
                Err(Error::Deadline) if !prepared.chat.stream && is_alone => {
                    Box::pin(self.exchange.answer_late()).await;
                    (Error::Deadline, self.line.timeouts.total)
                }
                Err(left @ (Error::CallerLeft | Error::Canceled)) => (left, END_WAIT),
                result => return result,
            };
            (left, Box::pin(timeout(patience, self.exchange.wait_alone(posting))).await)
        };
        match late {
            Ok(Ok(Ok(answer))) => Box::pin(self.read_on_for_usage(answer)).await,
            Ok(Ok(Err(failure))) => return Ok(Err(failure)),
            _ => {}
        }
        Err(left)
    }

    /// The agent would say only that it has no model called `auto`.
    fn explain_withheld_model(&self, refusal: &mut Refusal) {
        if matches!(self.attempt.prepared.model, ModelChoice::Withheld)
            && matches!(refusal.status.as_u16(), 400 | 404)
            && String::from_utf8_lossy(&refusal.body).contains("auto")
        {
            let message = format!(
                "agent `{}` has a price, so it is sent only a model that its `models` lists",
                self.attempt.agent.name()
            );
            let code = "model_not_found";
            let error = json!({"message": message, "type": code, "param": "model", "code": code});
            refusal.body = json!({"error": error}).to_string().into();
        }
    }

    /// A stream's usage comes last, just after the caller has all that it wanted.
    async fn read_on_for_usage(&mut self, answer: chat::Answer<'a>) {
        let chat::Answer::Stream(mut stream) = answer else { return };
        let left_at = Instant::now();
        let meter = &mut self.attempt.meter;
        loop {
            let until = left_at + if meter.has_ended() { USAGE_WAIT } else { END_WAIT };
            if meter.reported().is_some() || Instant::now() >= until {
                return;
            }
            let next = timeout_at(until, self.exchange.wait_alone(stream.next(meter))).await;
            if !matches!(next, Ok(Ok(Ok(Some(_))))) {
                return;
            }
        }
    }

    /// Relays all of the answer but its end. Returns it in the neutral form, unless the caller
    /// speaks chat too.
    async fn deliver_chat(
        &mut self,
        answer: &mut chat::Answer<'a>,
    ) -> Result<Option<Ending>, Error> {
        let is_native = matches!(self.attempt.work.request.native, Native::Chat);
        match answer {
            _ if !is_native => return Box::pin(self.translate(answer)).await.map(Some),
            _ if self.is_held_back() => Box::pin(self.check_and_release(answer)).await?,
            chat::Answer::Whole(_) => {}
            chat::Answer::Stream(stream) => {
                while let Some(events) = self.next_events(stream).await? {
                    self.attempt.has_spoken = true;
                    self.exchange.send_events(events, false).await?;
                }
            }
        }
        Ok(None)
    }

    async fn next_events(&mut self, stream: &mut ChatStream<'a>) -> Result<Option<Bytes>, Error> {
        let next = self.exchange.wait(stream.next(&mut self.attempt.meter)).await?;
        next.map_err(|error| self.blame(error))
    }

    /// Reads the answer for a caller of another protocol.
    async fn translate(&mut self, answer: &mut chat::Answer<'a>) -> Result<Ending, Error> {
        let reader = match answer {
            chat::Answer::Whole(completion) => Reader::of_whole(completion),
            chat::Answer::Stream(stream) => {
                let mut reader = Reader::default();
                let mut held = self.line.buffer();
                while let Some(events) = self.next_events(stream).await? {
                    for part in reader.read_events(&events) {
                        let kept = held.push(part.as_text().into_owned().into());
                        kept.map_err(|overflow| self.unusable(overflow))?;
                        self.relay(Event::Part(part)).await?;
                    }
                }
                reader
            }
        };
        let ending = reader.finish();
        self.release(&ending, true).await?;
        Ok(ending)
    }

    /// Holds a chat caller's answer back until its schema has passed it.
    async fn check_and_release(&mut self, answer: &mut chat::Answer<'a>) -> Result<(), Error> {
        let (reader, events) = match answer {
            chat::Answer::Whole(completion) => (Reader::of_whole(completion), None),
            chat::Answer::Stream(stream) => {
                let mut reader = Reader::default();
                let mut held = self.line.buffer();
                while let Some(events) = self.next_events(stream).await? {
                    reader.read_events(&events);
                    held.push(events).map_err(|overflow| self.unusable(overflow))?;
                }
                (reader, Some(held.finish()))
            }
        };
        // A call of the caller's own tools is a step on the way to the output.
        if self.attempt.meter.tool_calls().is_empty() {
            self.check(&Ending::text(State::Completed, reader.text()))?;
        }
        match events {
            Some(events) => self.exchange.send_events(events, false).await,
            None => Ok(()),
        }
    }

    fn unusable(&self, cause: impl ToString) -> Error {
        self.blame(AgentError::Unusable(cause.to_string()))
    }
}
