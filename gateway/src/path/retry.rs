//! What follows a failure: the endpoint's health, another try, or another agent.

use std::sync::Arc;
use std::time::Duration;

use usher_agents::{AgentError, Wait};

use super::attempt::Attempt;
use super::{Context, Error, Exchange, Work};
use crate::ledger::Kind;

const MAX_ATTEMPTS: u32 = 3;
/// The longest pause before the first retry. The second may be twice that.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Retries {
    /// The endpoint that failed the last attempt.
    failed: Option<String>,
    last_error: Option<Error>,
}

impl Retries {
    /// Moves `work` to a stand-in, if its agent has no endpoint left to try.
    pub(super) fn choose_agent(
        &mut self,
        context: Context<'_>,
        work: &mut Work<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        let pools = &context.snapshot.pools;
        let pool = &pools[work.target.agent_index];
        let is_fresh = |index: usize| {
            pools[index].has_untried(&work.tried) && !context.snapshot.is_unheard(index)
        };
        if is_fresh(work.target.agent_index) || context.snapshot.is_workflow(&work.target) {
            return Ok(());
        }
        let stand_in = work.stand_ins(context.snapshot).find(|other| is_fresh(other.agent_index));
        match stand_in {
            Some(other) => {
                exchange.note_takeover(&other);
                work.hand_to(other);
            }
            None if pool.has_untried(&[]) => {}
            None => return Err(self.explain(Error::Out(Arc::clone(&work.target.agent)))),
        }
        Ok(())
    }

    /// When a retry is refused, the failure that led to it is the better answer.
    pub(super) fn explain(&mut self, refusal: Error) -> Error {
        self.last_error.take().unwrap_or(refusal)
    }

    /// Tells the endpoint's health how `attempt` went, and returns the pause before another try.
    pub(super) fn judge(
        &mut self,
        context: Context<'_>,
        attempt: &Attempt<'_>,
        error: Option<&Error>,
    ) -> Option<Duration> {
        let (member, policy, work) = (attempt.member?, &context.snapshot.policy, &attempt.work);
        let failure = match error.map(Error::of_agent) {
            Some(Some(failure)) if failure.is_outage() => failure,
            Some(None) => return None,
            _ => {
                member.health.succeed();
                return None;
            }
        };
        // One moment of being down is one failure, however often a request knocks.
        let is_news = match failure {
            // Nor is it this endpoint's fault if most of the time went on other attempts.
            AgentError::TimedOut(Wait::Total, allowed) => {
                *allowed >= attempt.agent.timeouts.total / 2
            }
            _ => !(failure.is_unsent() && work.tried.contains(&member.id)),
        };
        if is_news && member.health.fail(failure, policy.health) {
            let (agent, endpoint) = (&*work.target.agent, member.site.link.origin());
            tracing::warn!(agent, endpoint, cause = failure.for_log(), "an endpoint is out");
        }
        self.failed = Some(member.id.clone());

        // A task has retries of its own, and must first store that this attempt is over.
        let is_repeatable = attempt.agent.is_idempotent_at(work.target.skill.as_deref())
            && !matches!(failure, AgentError::Refused(own) if own.should_retry() == Some(false))
            && !attempt.has_spoken
            && !work.sender.is_task;
        let made = work.tried.len() as u32 + 1;
        let pause = (PAUSE * made).mul_f32(0.25 + 0.75 * fastrand::f32());
        let has_time = work.kind != Kind::Judge && pause < work.time_left(policy);
        ((failure.is_unsent() || is_repeatable) && has_time && made < MAX_ATTEMPTS).then_some(pause)
    }

    pub(super) async fn pause(
        &mut self,
        pause: Duration,
        error: Error,
        work: &mut Work<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        (self.last_error, work.attempt) = (Some(error), work.attempt + 1);
        work.tried.extend(self.failed.take());
        exchange.wait(tokio::time::sleep(pause)).await
    }
}
