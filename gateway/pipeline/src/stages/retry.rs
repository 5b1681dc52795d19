//! What follows a failure: the endpoint's health, another try, or another agent.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use usher_agents::Response;
use usher_agents::pool::Endpoint;
use usher_ledger::Kind;
use usher_policies::Policy;
use usher_protocol::{AgentError, Culprit, Diagnosis, Effect, Wait};

use crate::attempt::Attempt;
use crate::exchange::OUT_OF_ORDER;
use crate::route::Route;
use crate::{AccessLog, Error, Exchange, Next, Snapshot, Stage};

const MAX_ATTEMPTS: u32 = 3;
/// The longest pause before the first retry. The second may be twice that.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Retry;

#[async_trait]
impl Stage for Retry {
    async fn call(&self, exchange: &mut Exchange<'_>, next: Next<'_>) -> Result<Response, Error> {
        let snapshot = exchange.context.snapshot;
        // When a retry is refused, the failure that led to it is the better answer.
        let mut last_failure = None;
        loop {
            let route = exchange.route.as_mut().ok_or(OUT_OF_ORDER)?;
            if let Err(refusal) = move_to_stand_in(snapshot, route, &exchange.log) {
                return Err(last_failure.unwrap_or(refusal));
            }
            let result = next.run(exchange).await;
            let Some(mut attempt) = exchange.attempt.take() else {
                return result.map_err(|refusal| last_failure.unwrap_or(refusal));
            };
            let route = exchange.route.as_mut().ok_or(OUT_OF_ORDER)?;
            let outage = judge_endpoint(&snapshot.policy, &attempt, result.as_ref().err());
            let has_spoken = exchange.frames.has_sent_output();
            let retry = outage.and_then(|(endpoint, diagnosis)| {
                Some((
                    endpoint,
                    pause_before_retry(&snapshot.policy, &attempt, diagnosis, has_spoken)?,
                ))
            });
            let Some((endpoint, pause)) = retry else {
                route.target = attempt.route.target.clone();
                exchange.affinity = std::mem::take(&mut attempt.affinity);
                return result;
            };
            drop(attempt);
            last_failure = result.err();
            route.attempt += 1;
            route.tried.push(endpoint.config.id.clone());
            exchange.cancellation.wait(Box::pin(tokio::time::sleep(pause))).await?;
        }
    }
}

/// Hands `route` to a stand-in, if its agent has no endpoint left to try.
fn move_to_stand_in(
    snapshot: &Snapshot,
    route: &mut Route<'_>,
    log: &AccessLog,
) -> Result<(), Error> {
    let is_fresh = |index: usize| {
        snapshot.pools[index].has_untried(&route.tried) && !snapshot.is_unheard(index)
    };
    if is_fresh(route.target.agent_index) || snapshot.is_workflow(&route.target) {
        return Ok(());
    }
    let stand_in = route.stand_ins(snapshot).find(|other| is_fresh(other.agent_index));
    match stand_in {
        Some(other) => {
            log.note_takeover(&other);
            route.hand_to(other);
        }
        None if snapshot.pools[route.target.agent_index].has_untried(&[]) => {}
        None => return Err(Error::Out(Arc::clone(&route.target.agent))),
    }
    Ok(())
}

/// Tells the endpoint's health how `attempt` went. Returns the endpoint if it was at fault.
fn judge_endpoint<'a>(
    policy: &Policy,
    attempt: &Attempt<'a>,
    error: Option<&Error>,
) -> Option<(&'a Endpoint, Diagnosis)> {
    let endpoint = attempt.endpoint?;
    let failure = match error {
        Some(error) => Some((error.of_agent()?, error.diagnosis()?)),
        None => None,
    };
    let Some((failure, diagnosis)) =
        failure.filter(|(_, found)| found.culprit == Culprit::Endpoint)
    else {
        endpoint.health.succeed();
        return None;
    };
    let counts = match failure {
        // It is not this endpoint's fault if most of the time went on other attempts.
        AgentError::TimedOut(Wait::Total, allowed) => *allowed >= attempt.agent.timeouts.total / 2,
        // One moment of being down is one failure, however often a request tries.
        _ => {
            diagnosis.effect != Effect::Unsent || !attempt.route.tried.contains(&endpoint.config.id)
        }
    };
    if counts && endpoint.health.fail(failure, policy.health) {
        let agent = &*attempt.route.target.agent;
        let origin = endpoint.config.backend.origin();
        tracing::warn!(agent, endpoint = origin, cause = failure.for_log(), "an endpoint is out");
    }
    Some((endpoint, diagnosis))
}

/// `None` if there is to be no other try.
fn pause_before_retry(
    policy: &Policy,
    Attempt { agent, route, .. }: &Attempt<'_>,
    diagnosis: Diagnosis,
    has_spoken: bool,
) -> Option<Duration> {
    let is_safe = match diagnosis.retry {
        usher_protocol::Retry::Safe => true,
        // A task has retries of its own, and must first store that this attempt is over.
        usher_protocol::Retry::IfIdempotent => {
            agent.is_idempotent_at(route.target.skill.as_deref())
                && !has_spoken
                && !route.sender.is_task
        }
        usher_protocol::Retry::Never => false,
    };
    let made = route.tried.len() as u32 + 1;
    let pause = (PAUSE * made).mul_f32(0.25 + 0.75 * fastrand::f32());
    let has_time = route.kind != Kind::Judge && pause < route.time_left(policy);
    (is_safe && has_time && made < MAX_ATTEMPTS).then_some(pause)
}

#[cfg(test)]
mod tests {
    use usher_agents::Frame;

    use super::*;
    use crate::stages::admission::Admission;
    use crate::testing::{Fixture, Mock, chat, failure};

    const POLICY: &str = "
health: {failures: 10}
agents:
  once: {openai: {url: 'http://127.0.0.1:9'}}
  safe: {openai: {url: 'http://127.0.0.1:9'}, idempotent: true}
  first: {openai: {url: 'http://127.0.0.1:9'}, fallback: once}";

    /// The agents that are tried, when each fails with `error` after sending `frames`.
    async fn tried(
        agent: &str,
        error: fn() -> AgentError,
        frames: fn() -> Vec<Frame>,
    ) -> Vec<String> {
        let fixture = Fixture::new(POLICY).await;
        let turn = chat("Hello");
        let next = Mock::new(move |exchange| (frames(), Err(failure(exchange, error()))));
        let mut exchange = fixture.routed(&turn, agent);
        let result = Next(&[&Retry, &Admission, &next]).stream(&mut exchange).finish().await;
        assert_eq!(result.unwrap_err().of_agent().unwrap().to_string(), error().to_string());
        next.targets()
    }

    #[tokio::test]
    async fn what_never_arrived_is_tried_again_and_then_at_a_stand_in() {
        let unreachable = || AgentError::Unreachable("refused".to_owned());
        assert_eq!(tried("once", unreachable, Vec::new).await, ["once"; 3]);
        assert_eq!(tried("first", unreachable, Vec::new).await, ["first", "once", "once"]);
    }

    #[tokio::test]
    async fn what_may_have_run_is_tried_again_only_if_that_is_safe_and_unseen() {
        let cut = || AgentError::Cut;
        assert_eq!(tried("once", cut, Vec::new).await, ["once"]);
        assert_eq!(tried("safe", cut, Vec::new).await, ["safe"; 3]);
        assert_eq!(tried("safe", cut, || vec![Frame::Raw("data: 1\n\n".into())]).await, ["safe"]);
    }
}
