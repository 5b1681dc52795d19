//! Puts the router's question to the judge agent, on the caller's account and the judge's own.

use async_trait::async_trait;
use usher_ledger::Kind;
use usher_router::{Judge, JudgePrompt};
use usher_telemetry::Span;

use super::ancillary::{Parent, Question};
use crate::{Error, Exchange};

pub(super) struct AgentJudge<'a> {
    /// The request that is being routed.
    pub(super) routed: &'a Exchange<'a>,
    pub(super) span: &'a Span,
}

#[async_trait]
impl Judge for AgentJudge<'_> {
    async fn ask(&self, prompt: JudgePrompt) -> Option<String> {
        let Exchange { context, turn, ref log, .. } = *self.routed;
        let config = context.snapshot.policy.routing.judge.as_ref()?;
        let question = Question {
            kind: Kind::Judge,
            agent: &config.agent,
            instructions: prompt.system,
            text: prompt.user,
            passed: turn.edits.passed(),
            output_cap: config.max_tokens(),
            timeout: Some(config.timeout()),
        };
        // Routing as a whole ends when the caller leaves.
        let parent = Parent { cancellation: context.cancellation(), ..Parent::of(self.routed) };
        let cause = match parent.ask(question, self.span).await {
            Ok(answer) => return Some(answer).filter(|answer| !answer.is_empty()),
            Err(Error::Deadline) => "it missed its deadline".to_owned(),
            Err(error) => error.for_log(),
        };
        tracing::warn!(request_id = &**log.id(), cause, "the judge gave no answer");
        None
    }
}
