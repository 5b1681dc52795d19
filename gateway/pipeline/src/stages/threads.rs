//! Keeps what a named conversation's next turn will need, before this one's answer goes out.

use async_trait::async_trait;
use usher_agents::{Frame, Polled, Response};
use usher_protocol::Wire;

use crate::{Error, Exchange, Next, Stage, ThreadName, TurnEnd};

pub(super) struct Threads;

#[async_trait]
impl Stage for Threads {
    fn applies(&self, exchange: &Exchange<'_>) -> bool {
        exchange.turn.thread.is_some()
    }

    async fn call(&self, exchange: &mut Exchange<'_>, next: Next<'_>) -> Result<Response, Error> {
        let Exchange { context, turn, .. } = *exchange;
        let Some(thread) = &turn.thread else { return next.run(exchange).await };
        let result = match turn.request.wire {
            Wire::A2a(_) => keeping_context(&thread.name, exchange, next).await,
            _ => next.run(exchange).await,
        };
        // A background task does this once its outcome is stored.
        if exchange.sender.is_task {
            return result;
        }
        let route = exchange.route()?;
        let end = result.as_ref().map(|response| TurnEnd {
            target: &route.target,
            stage: route.stage,
            affinity: &exchange.affinity,
            said: turn.request.last_parts(),
            answer: response.answer(),
        });
        thread.name.update(context, end).await;
        context.services.kv.share().await;
        result
    }
}

/// An A2A caller's task may outlast this process, so its context is kept as soon as it has one.
async fn keeping_context(
    name: &ThreadName,
    exchange: &mut Exchange<'_>,
    next: Next<'_>,
) -> Result<Response, Error> {
    let context = exchange.context;
    let log = exchange.log.clone();
    let frames = exchange.frames.clone();
    let mut lacks_context = false;
    let mut response = next.stream(exchange);
    loop {
        let frame = match response.next().await {
            Polled::Frame(frame) => frame,
            Polled::End(result) => return result,
        };
        if let Frame::Checkpoint(affinity) = &frame {
            let is_new = std::mem::replace(&mut lacks_context, affinity.context.is_none());
            if let Some(target) = log.target().filter(|_| is_new && !lacks_context) {
                name.note_affinity(context, &target, affinity).await;
            }
        }
        if let Err(interrupt) = frames.send(frame).await {
            response.fail(interrupt);
        }
    }
}

#[cfg(test)]
mod tests {
    use usher_protocol::{Answer, AnswerState, Part, text_of};

    use super::*;
    use crate::testing::{Fixture, Mock, ONE_AGENT};
    use crate::{Thread, Turn};

    async fn after(fixture: &Fixture, answer: Answer) -> Thread {
        let open = || Thread::open(fixture.context(), &fixture.sender.identity, None, "talk");
        let parts = vec![Part::Text("Hello".to_owned())];
        let turn = Turn::message(parts, None, false, Wire::None, Some(open().await.unwrap()));
        let next = Mock::new(move |_| (Vec::new(), Ok(answer.clone().into())));
        Next(&[&Threads, &next]).run(&mut fixture.routed(&turn, "agent")).await.unwrap();
        open().await.unwrap()
    }

    #[tokio::test]
    async fn the_next_turn_finds_this_one_and_its_open_question() {
        let fixture = Fixture::new(ONE_AGENT).await;
        let thread = after(&fixture, Answer::text(AnswerState::InputRequired, "Where to?")).await;
        let said: Vec<_> = thread.history().iter().map(|message| text_of(&message.parts)).collect();
        assert_eq!(said, ["Hello", "Where to?"]);
        assert_eq!(thread.question().unwrap().0, "agent");
    }

    #[tokio::test]
    async fn a_failed_turn_is_no_part_of_the_history() {
        let fixture = Fixture::new(ONE_AGENT).await;
        assert!(
            after(&fixture, Answer::text(AnswerState::Failed, "No")).await.history().is_empty()
        );
    }
}
