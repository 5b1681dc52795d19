//! Sends a recorded request down the pipeline again, with nobody waiting for its answer.

use std::sync::Arc;

use http::StatusCode;
use usher_ledger::requests::{LoggedRequest, Purpose, Recording};
use usher_pipeline::{
    Context, Exchange, Hints, Pipeline, RequestKind, Snapshot, Turn, identify, pace,
};

const RESEND: RequestKind = RequestKind::new("resend", "POST /api/requests/{id}/resend");

/// A recorded request that would do no more, if it were sent again, than the original asked for.
pub(crate) struct Resend(Turn);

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
        let request = recording.request(logged).ok_or(NotResendable::TooLarge)?;
        let owner = recording.context.owner.clone();
        let is_known = |name: &String| {
            snapshot.target(name).is_some()
                || snapshot.policy.agents.iter().any(|agent| agent.models.contains_key(&**name))
        };
        let is_gone = logged.was_explicit() && !request.model.iter().chain(&owner).any(is_known);
        let only_routes = match recording.purpose(logged, &snapshot.policy) {
            Purpose::Route => true,
            Purpose::Call if is_gone => return Err(NotResendable::AgentGone),
            Purpose::Call => false,
            Purpose::Answer => return Err(NotResendable::Answer),
            Purpose::Step => return Err(NotResendable::Step),
        };
        let hints = Hints { only_routes, is_aside: recording.context.is_aside, owner };
        Ok(Self(Turn { hints, ..request.into() }))
    }

    /// Returns the new request's id and status. It is limited and charged like any other.
    pub(crate) async fn send(
        self,
        context: Context<'_>,
        pipeline: Pipeline<'_>,
    ) -> (Arc<str>, StatusCode) {
        let Self(turn) = self;
        let log = context.begin(RESEND);
        let result = async {
            let identity = identify(context, None, &log).await?;
            let (sender, _slot) = pace(context, identity, false, &log).await?;
            let mut exchange =
                Exchange::new(context, &sender, &turn, log.clone(), context.cancellation());
            if turn.hints.only_routes {
                return pipeline.route(&mut exchange).await;
            }
            let response = pipeline.send(&mut exchange).finish().await?;
            exchange.unless_failed(response).map(drop)
        };
        let status = context.report(&log, None, result.await.err().as_ref());
        (Arc::clone(log.id()), status)
    }
}
