//! A call to an OpenAI agent.

use usher_agents::AgentError;
use usher_agents::message::{Ending, Event, Part, State};
use usher_agents::openai::{self as chat, ChatStream, OpenAiAgent, completion_text, streamed_text};

use super::{Answer, Call};
use crate::path::{Error, Native};

impl<'a> Call<'a, '_, '_> {
    pub(super) async fn openai(&mut self, agent: &'a OpenAiAgent) -> Result<Answer<'a>, Error> {
        let line = self.line;
        // Even with a connection at hand, this is the last chance to stop without a charge.
        let connection = self.exchange.wait(line.connect(agent.endpoint())).await?;
        let connection = connection.map_err(|error| self.blame(error))?;
        self.open(false).await?;
        let (headers, cap) = (std::mem::take(&mut self.headers), self.attempt.cap());
        let (request, meter) = (&*self.attempt.prepared.chat, &mut self.attempt.meter);
        let calling = agent.chat(connection, headers, request, cap, line.buffer(), meter);
        let mut answer = self.exchange.wait(calling).await?.map_err(|error| self.blame(error))?;

        let is_native = matches!(self.attempt.work.request.native, Native::Chat);
        match &mut answer {
            chat::Answer::Stream(stream) if is_native && !self.is_held_back() => {
                while let Some(events) = self.next_events(stream).await? {
                    self.attempt.has_spoken = true;
                    self.exchange.send_events(events, false).await?;
                }
                Ok(Answer::Chat(answer))
            }
            chat::Answer::Whole(_) if is_native && !self.is_held_back() => Ok(Answer::Chat(answer)),
            _ => Box::pin(self.read_through(answer, is_native)).await,
        }
    }

    async fn next_events(
        &mut self,
        stream: &mut ChatStream<'a>,
    ) -> Result<Option<bytes::Bytes>, Error> {
        let next = self.exchange.wait(stream.next(&mut self.attempt.meter)).await?;
        next.map_err(|error| self.blame(error))
    }

    /// Reads the answer's text, for another protocol or for a schema.
    async fn read_through(
        &mut self,
        mut answer: chat::Answer<'a>,
        is_native: bool,
    ) -> Result<Answer<'a>, Error> {
        let (mut text, mut held) = (String::new(), self.line.buffer());
        match &mut answer {
            chat::Answer::Whole(completion) => {
                text = completion_text(completion).unwrap_or_default()
            }
            chat::Answer::Stream(stream) => {
                while let Some(events) = self.next_events(stream).await? {
                    let piece = streamed_text(&events);
                    let kept = held.push(if is_native { events } else { piece.clone().into() });
                    kept.map_err(|overflow| {
                        self.blame(AgentError::Unusable(overflow.to_string()))
                    })?;
                    text.push_str(&piece);
                    if !piece.is_empty() && !is_native {
                        self.relay(Event::Part(Part::Text(piece))).await?;
                    }
                }
            }
        }
        let ending = Ending::text(State::Completed, text);
        if !is_native {
            self.release(&ending, true).await?;
            if let chat::Answer::Stream(stream) = answer {
                stream.recycle().await;
            }
            return Ok(Answer::Ended(ending, None));
        }
        // A call of the caller's own tools is a step on the way to the output.
        if self.attempt.meter.tool_calls().is_empty() {
            self.check(&ending)?;
        }
        if matches!(answer, chat::Answer::Stream(_)) {
            self.exchange.send_events(held.finish(), false).await?;
        }
        Ok(Answer::Chat(answer))
    }
}
