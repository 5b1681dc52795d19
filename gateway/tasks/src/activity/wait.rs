//! Waits until a call can be made. Each agent has queues of waiting calls, and only the first call
//! in a queue polls for capacity. So waiting tasks leave no rows in the ledger, and never crowd out
//! the callers who wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use usher_pipeline::{Context, Error, Failure, Plan, Room};
use usher_protocol::Effect;
use usher_store::TaskState;

use super::attempt::AttemptResult;
use super::verdict::{RetryableError, Verdict};
use super::{Activity, IfDown};
use crate::Task;
use crate::backoff::backoff;
use crate::queues::Ticket;
use crate::run::{Interruption, Suspended};

const ROOM_POLL: Duration = Duration::from_millis(20);
const OUTAGE_POLL: Duration = Duration::from_millis(200);
const LIMIT_PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];
const AGENT_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];

/// A call's places at the heads of its two queues. One end user's limit holds up only that user's.
#[derive(Default)]
pub(super) struct Tickets<'a> {
    user: Option<Ticket<'a>>,
    caller: Option<Ticket<'a>>,
}

impl Activity<'_> {
    pub(super) async fn send_when_possible(&self, deadline: Instant) -> Result<Verdict, Suspended> {
        let bounds = self.bounds(deadline);
        let mut tickets = Tickets::default();
        let mut last = None;
        let mut limit_rounds = 0;
        let mut agent_rounds = 0;
        loop {
            let result = match bounds.wait(self.await_room(&mut tickets, &mut last)).await {
                Ok(Ok(())) => self.attempt(deadline, &mut tickets).await,
                Ok(Err(error)) => {
                    self.report_unsent(&error);
                    AttemptResult::refused(error)
                }
                Err(cause) => return Ok(self.end_wait(cause, last)),
            };
            let error = match result.verdict {
                Ok(verdict) => return Ok(verdict),
                // The call stays as the store has it, for the next process to take up.
                Err(Error::Unavailable(_)) if self.run.halt.is_cancelled() => {
                    return Err(Suspended);
                }
                Err(error) => error,
            };
            let Some(retryable) = RetryableError::of(&error).filter(|_| !result.may_have_run)
            else {
                return Ok(self.judge_error(&error, result.may_have_run));
            };
            // Whoever waits for a workflow hears of its own limits as from any other agent.
            let is_first = self.address.is_none() && self.call().attempts == 0;
            if (retryable.is_outage && self.gives_up_if_down())
                || (self.run.is_attended && is_first)
            {
                // The pipeline has made the retries for a request that was never sent.
                let is_passing =
                    error.diagnosis().is_some_and(|found| found.effect != Effect::Unsent);
                return Ok(Verdict::Failed { failure: error.into(), is_passing, payload: None });
            }
            let (rounds, [first, most]) = match result.was_admitted {
                true => (&mut agent_rounds, AGENT_PAUSES),
                false => (&mut limit_rounds, LIMIT_PAUSES),
            };
            let pause = backoff(first, most, *rounds).max(retryable.lasts.unwrap_or_default());
            let cause = error.to_string();
            let is_news = self.edit(|call| call.held_up_by.replace(cause)).is_none();
            *rounds += 1;
            last = Some(error.into());
            if result.was_admitted {
                tickets = Tickets::default();
            } else if retryable.is_users {
                tickets.caller = None;
            }
            if result.was_admitted {
                self.requeue().await?;
            } else if is_news {
                self.run.save(None, |_| {}).await?;
            }
            if let Err(cause) = bounds.wait(sleep(pause)).await {
                return Ok(self.end_wait(cause, last));
            }
        }
    }

    fn end_wait(&self, cause: Interruption, last: Option<Failure>) -> Verdict {
        if matches!(cause, Interruption::Late) {
            self.report_unsent(&Error::Deadline);
        }
        self.broken(cause, last)
    }

    fn report_unsent(&self, error: &Error) {
        let services = &self.run.tasks.services;
        let snapshot = &services.snapshot();
        if let Ok(sender) = self.lineage.sender(snapshot, self.run.deadline) {
            self.plan.report_unsent(
                Context::new(services, snapshot, &self.headers),
                &sender,
                error,
            );
        }
    }

    async fn requeue(&self) -> Result<(), Suspended> {
        let change = |task: &mut Task| {
            task.call_mut(self.address).outcome.state = TaskState::Queued;
            if self.address.is_none() {
                task.outcome.state = TaskState::Queued;
            }
        };
        self.run.save(None, change).await
    }

    /// Comes to the head of its queues, and stays there until its agent has capacity. `last` is
    /// kept as the reason for the wait.
    async fn await_room<'a>(
        &'a self,
        tickets: &mut Tickets<'a>,
        last: &mut Option<Failure>,
    ) -> Result<(), Error> {
        let (call, agent) = (self.call(), || Arc::from(self.plan.agent()));
        let home = call.answer.as_ref().and(call.sent_to.as_ref());
        let home = home.map(|(target, affinity)| (target.as_str(), affinity.endpoint.as_str()));
        let Plan { user, target, .. } = &self.plan;
        let queues = &self.run.tasks.local.agent_queues;
        let queueing = async {
            // A run holds its slot while its steps wait, so they must not stand behind one that needs it.
            let queue = format!(
                "{:?}",
                (&self.lineage.caller, target, home, self.needs_slot(), self.run.is_attended)
            );
            let users = format!("{queue}{:?}", (self.run.with(|task| task.owner.clone()), user));
            for (ticket, name) in [(&mut tickets.user, users), (&mut tickets.caller, queue)] {
                if ticket.is_none() {
                    *ticket = Some(queues.enter(name).await);
                }
            }
        };
        let giving_up = async {
            if matches!(self.if_down, IfDown::Wait) {
                return std::future::pending().await;
            }
            while self.room(home) != Room::Down || !self.gives_up_if_down() {
                sleep(OUTAGE_POLL).await;
            }
        };
        tokio::select! {
            biased;
            () = queueing => {}
            () = giving_up => return Err(Error::Out(agent())),
        }
        loop {
            let (error, pause) = match self.room(home) {
                Room::Free => return Ok(()),
                Room::Down if self.gives_up_if_down() => return Err(Error::Out(agent())),
                Room::Down => (Error::Out(agent()), OUTAGE_POLL),
                Room::Full => (Error::Busy(agent()), ROOM_POLL),
            };
            *last = Some(error.into());
            sleep(pause).await;
        }
    }

    /// `home` is the agent and endpoint that an answer must go to.
    fn room(&self, home: Option<(&str, &str)>) -> Room {
        let snapshot = &*self.run.tasks.services.snapshot();
        match (home, self.lineage.sender(snapshot, self.run.deadline)) {
            (Some((name, endpoint)), _) => snapshot
                .target(name)
                .map_or(Room::Down, |to| Room::at(snapshot, &to, Some(endpoint))),
            (None, Ok(sender)) => self.plan.room(snapshot, &sender),
            // The call will fail for it.
            (None, Err(_)) => Room::Free,
        }
    }

    fn gives_up_if_down(&self) -> bool {
        let snapshot = self.run.tasks.services.snapshot();
        let is_up = |name: &String| {
            snapshot
                .target(name)
                .is_some_and(|other| Room::at(&snapshot, &other, None) != Room::Down)
        };
        match &self.if_down {
            IfDown::Wait => false,
            IfDown::Fail => true,
            IfDown::WaitUnless(others) => others.iter().any(is_up),
        }
    }
}
