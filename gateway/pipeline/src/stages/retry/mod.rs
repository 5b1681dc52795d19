//! What follows a failure: another try, or another agent.

mod blame;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use usher_agents::Response;
use usher_ledger::Kind;
use usher_protocol::{Diagnosis, Effect};

use crate::exchange::OUT_OF_ORDER;
use crate::route::Route;
use crate::{AccessLog, Error, Exchange, Next, Snapshot, Stage};

const MAX_ATTEMPTS: usize = 3;
/// For a request that is turned away for its endpoints' accounts, and never tries one twice.
const MAX_FAILOVERS: usize = 8;
/// The longest pause before the first retry. The second may be twice that.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Retry;

#[async_trait]
impl Stage for Retry {
    async fn call(&self, exchange: &mut Exchange<'_>, next: Next<'_>) -> Result<Response, Error> {
        let context = exchange.context;
        let snapshot = context.snapshot;
        snapshot.pools[exchange.target()?.agent_index]
            .retries
            .deposit(exchange.sender.identity.name());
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
            let mut pause = None;
            if let Some(endpoint) = attempt.endpoint
                && let Some(diagnosis) =
                    blame::judge(context, endpoint, &attempt.route, result.as_ref().err()).await
            {
                attempt.route.tried.push(endpoint.config.id.clone());
                let has_spoken = exchange.frames.has_sent_output();
                pause = pause_before_retry(snapshot, &attempt.route, diagnosis, has_spoken);
            }
            let Some(pause) = pause else {
                route.target = attempt.route.target.clone();
                exchange.affinity = std::mem::take(&mut attempt.affinity);
                return result;
            };
            route.attempt += 1;
            route.tried = std::mem::take(&mut attempt.route.tried);
            drop(attempt);
            last_failure = result.err();
            exchange.cancellation.wait(Box::pin(tokio::time::sleep(pause))).await?;
        }
    }
}

/// Whether the agent at `index` has an endpoint that is not out, and that `route` has not tried.
fn has_untried(snapshot: &Snapshot, index: usize, route: &Route<'_>) -> bool {
    snapshot.pools[index].has_untried(&route.tried) && !snapshot.is_unheard(index)
}

/// Hands `route` to a stand-in, if its agent's endpoints are all out, resting or tried.
fn move_to_stand_in(
    snapshot: &Snapshot,
    route: &mut Route<'_>,
    log: &AccessLog,
) -> Result<(), Error> {
    let own = route.target.agent_index;
    let is_fresh = |index: usize| {
        snapshot.pools[index].has_fresh(&route.tried, route.sender.identity.name())
            && !snapshot.is_unheard(index)
    };
    if is_fresh(own) || snapshot.is_workflow(&route.target) {
        return Ok(());
    }
    let is_only_resting = has_untried(snapshot, own, route);
    if is_only_resting && route.has_home() {
        return Ok(());
    }
    let last_resort = || {
        let mut stand_ins = route.stand_ins(snapshot);
        stand_ins.find(|other| !is_only_resting && has_untried(snapshot, other.agent_index, route))
    };
    let stand_in =
        route.stand_ins(snapshot).find(|other| is_fresh(other.agent_index)).or_else(last_resort);
    match stand_in {
        Some(other) => {
            log.note_takeover(&other);
            route.hand_to(other);
        }
        None if snapshot.pools[own].has_untried(&[]) => {}
        None => return Err(Error::Out(Arc::clone(&route.target.agent))),
    }
    Ok(())
}

/// `None` if there is to be no other try. `route` counts the failed endpoint among those tried.
fn pause_before_retry(
    snapshot: &Snapshot,
    route: &Route<'_>,
    diagnosis: Diagnosis,
    has_spoken: bool,
) -> Option<Duration> {
    let own = route.target.agent_index;
    let made = route.tried.len();
    let has_other = !route.is_bound()
        && (has_untried(snapshot, own, route)
            || route
                .stand_ins(snapshot)
                .any(|other| has_untried(snapshot, other.agent_index, route)));
    let is_safe = match diagnosis.retry {
        _ if route.kind == Kind::Judge => false,
        usher_protocol::Retry::Safe => true,
        usher_protocol::Retry::Elsewhere => {
            let is_moved = has_other && !route.has_home() && !has_spoken && made < MAX_FAILOVERS;
            return is_moved.then_some(Duration::ZERO);
        }
        // A task has retries of its own, and must first store that this attempt is over.
        usher_protocol::Retry::IfIdempotent => {
            route.agent(&snapshot.policy).is_idempotent_at(route.target.skill.as_deref())
                && !has_spoken
                && !route.sender.is_task
        }
        usher_protocol::Retry::Never => false,
    };
    let pause = PAUSE.mul_f32(made as f32 * (0.25 + 0.75 * fastrand::f32()));
    // A request that never arrived, and now goes elsewhere, adds to nobody's load.
    let is_free = diagnosis.effect == Effect::Unsent && has_other;
    let is_retried = is_safe
        && made < MAX_ATTEMPTS
        && pause < route.time_left(&snapshot.policy)
        && (is_free || snapshot.pools[own].retries.withdraw(route.sender.identity.name()));
    is_retried.then_some(pause)
}

#[cfg(test)]
mod tests {
    use usher_agents::Frame;
    use usher_protocol::AgentError;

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
