//! Sends a recorded request down the path again, with nobody waiting for its answer.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use usher_agents::buffer::Buffer;

use super::routing::Hints;
use super::{CallerLeft, Context, Downstream, Endpoint, Error, Exchange, Request, route};
use crate::front::chat::answer_again;
use crate::requests::{LoggedRequest, Purpose, Recording};
use crate::snapshot::Snapshot;

/// A recorded request that would do no more, if it were sent again, than the original asked for.
pub(crate) struct Resend(Request);

/// Why a recorded request cannot be sent again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotResendable {
    #[error("this request was too large to record whole")]
    TooLarge,
    #[error("this request continued a task, and by itself it would start another")]
    Answer,
    #[error("this call was a workflow's step, which only its run can send")]
    Step,
    #[error("the agent that this request was for is gone, so it would go to another")]
    AgentGone,
}

impl Resend {
    pub(crate) fn new(
        logged: &LoggedRequest,
        recording: &Recording,
        snapshot: &Snapshot,
    ) -> Result<Self, NotResendable> {
        let chat = recording.request(logged).ok_or(NotResendable::TooLarge)?;
        let owner = recording.context.owner.clone();
        let is_known = |name: &String| {
            snapshot.target(name).is_some()
                || snapshot.policy.agents.iter().any(|agent| agent.models.contains_key(&**name))
        };
        let is_gone = logged.was_explicit() && !chat.model.iter().chain(&owner).any(is_known);
        let only_routes = match recording.purpose(logged, &snapshot.policy) {
            Purpose::Route => true,
            Purpose::Call if is_gone => return Err(NotResendable::AgentGone),
            Purpose::Call => false,
            Purpose::Answer => return Err(NotResendable::Answer),
            Purpose::Step => return Err(NotResendable::Step),
        };
        let hints = Hints { only_routes, is_aside: recording.context.is_aside, owner };
        Ok(Self(Request::chat(chat).with_hints(hints)))
    }

    /// Returns the new request's id and status. It is limited and charged like any other.
    pub(crate) async fn send(self, context: Context<'_>) -> (Arc<str>, StatusCode) {
        let Self(request) = self;
        let mut recorded = Recorded(Bytes::copy_from_slice(request.chat.body()));
        let mut exchange = Exchange::new(context, Endpoint::Resend, &mut recorded);
        let result = match request.hints.only_routes {
            true => route(context, &mut exchange).await,
            false => answer_again(context, request, &mut exchange).await,
        };
        (Arc::clone(exchange.id()), exchange.conclude(result).await)
    }
}

struct Recorded(Bytes);

#[async_trait]
impl Downstream for Recorded {
    async fn read_body(&mut self, mut buffer: Buffer) -> Result<Bytes, Error> {
        buffer.push(self.0.clone())?;
        Ok(buffer.finish())
    }

    async fn start(
        &mut self,
        _: StatusCode,
        _: HeaderMap,
        _: Option<usize>,
    ) -> Result<(), CallerLeft> {
        Ok(())
    }

    async fn write(&mut self, _: Bytes, _: bool) -> Result<(), CallerLeft> {
        Ok(())
    }

    async fn closed(&mut self) {
        std::future::pending().await
    }
}
