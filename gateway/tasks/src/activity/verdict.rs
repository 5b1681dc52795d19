//! What the result of an attempt means for its call.

use std::time::Duration;

use usher_limiter::Refusal;
use usher_pipeline::{Error, Failure};
use usher_policies::ScopeKind;
use usher_protocol::{AgentError, Answer, AnswerState, Effect, text_of};
use usher_store::{Payload, TaskState};

use super::Activity;
use crate::Content;
use crate::record::{Outcome, QuestionKind};

pub(crate) enum Verdict {
    Settled(Outcome, Option<Payload>),
    Failed {
        failure: Failure,
        /// Whether another try could go otherwise.
        is_passing: bool,
        /// What the agent said of it.
        payload: Option<Payload>,
    },
    /// It is to be sent afresh, and that is no retry.
    Again,
    Halted,
}

/// A reason to wait, which says nothing against the request.
pub(super) struct RetryableError {
    pub(super) is_outage: bool,
    /// Whether it is one end user's own limit.
    pub(super) is_users: bool,
    /// How long it will last, if that is known.
    pub(super) lasts: Option<Duration>,
}

impl RetryableError {
    pub(super) fn of(error: &Error) -> Option<Self> {
        let (is_outage, lasts) = match (error, error.of_agent()) {
            (Error::Limit(Refusal::Rate { retry_after, .. }), _) => (false, Some(*retry_after)),
            (Error::Limit(Refusal::OverBudget(_) | Refusal::LargerThanRate { .. }), _) => {
                return None;
            }
            (Error::Limit(_) | Error::Busy(_) | Error::Unavailable(_), _) => (false, None),
            (Error::Out(_), _) => (true, None),
            (_, Some(AgentError::Refused(refusal))) => {
                let asked = refusal.retry_headers.get("retry-after");
                let lasts = asked.and_then(|seconds| seconds.to_str().ok()?.parse::<u16>().ok());
                let lasts = lasts.map(|seconds| Duration::from_secs(seconds.into()));
                match refusal.status.as_u16() {
                    429 => (false, lasts),
                    503 | 529 => (true, lasts),
                    _ => return None,
                }
            }
            _ if error.diagnosis().is_some_and(|found| found.effect == Effect::Unsent) => {
                (true, None)
            }
            _ => return None,
        };
        let scope = match error {
            Error::Limit(Refusal::Rate { scope, .. } | Refusal::Concurrency { scope, .. }) => {
                Some(scope)
            }
            Error::Limit(Refusal::Held(short)) => Some(&short.scope),
            _ => None,
        };
        Some(Self {
            is_outage,
            lasts,
            is_users: scope.is_some_and(|scope| scope.kind == ScopeKind::User),
        })
    }
}

impl Activity<'_> {
    /// `native` is the same answer in the caller's own protocol, if the agent speaks that.
    pub(super) fn judge_answer(
        &self,
        agent: &str,
        answer: Answer,
        native: Option<Content>,
    ) -> Verdict {
        let (state, checked) = (answer.state, self.input.check(&answer));
        let cause = match state {
            AnswerState::Failed => Some(format!("reported an error: {}", text_of(&answer.parts))),
            AnswerState::Completed => checked.err(),
            AnswerState::InputRequired => None,
        };
        let payload = Payload::of(&native.unwrap_or_else(|| answer.into()));
        let outcome = match cause {
            Some(cause) => {
                let failure = Failure::new(502, "agent_error", format!("agent `{agent}` {cause}"));
                let failure = Failure { may_have_run: true, ..failure };
                return Verdict::Failed { failure, is_passing: true, payload: Some(payload) };
            }
            None if state == AnswerState::Completed => Outcome::completed(&payload),
            None => Outcome::asking(TaskState::InputRequired, QuestionKind::Agent, &payload),
        };
        Verdict::Settled(outcome, Some(payload))
    }

    pub(super) fn judge_error(&self, error: &Error, may_have_run: bool) -> Verdict {
        let failure = match error {
            Error::Canceled => return Verdict::Settled(TaskState::Canceled.into(), None),
            Error::Deadline => self.late(),
            Error::CallerLeft => {
                Failure::new(413, "too_large", "the answer is larger than `max_body`")
            }
            _ => error.into(),
        };
        let is_passing = (500..=504).contains(&failure.status);
        Verdict::Failed { failure: Failure { may_have_run, ..failure }, is_passing, payload: None }
    }
}
