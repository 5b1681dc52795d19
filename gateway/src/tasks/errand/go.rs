//! Waits until a call can be made, and takes it down the one path.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use usher_agents::openai::{self, fold_stream};
use usher_policies::limiter::Slot;
use usher_policies::{Account, Limits};

use super::Errand;
use super::verdict::{Obstacle, Verdict};
use super::witness::{Capture, Witness};
use crate::path::{
    Answer, Context, Endpoint, Error, Exchange, Failure, Plan, Request, Room, Sender, Served,
};
use crate::tasks::lines::Turn;
use crate::tasks::{Call, Content, State, Suspended, backoff};

/// Only the head of a line looks this often.
const ROOM_POLL: Duration = Duration::from_millis(20);
const OUTAGE_POLL: Duration = Duration::from_millis(200);
const LIMIT_PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];
const AGENT_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];

/// How one request for a call went.
struct Went {
    verdict: Result<Verdict, Error>,
    was_admitted: bool,
    may_have_run: bool,
}

impl Errand<'_> {
    pub(super) async fn send_when_possible(&self, deadline: Instant) -> Result<Verdict, Suspended> {
        let (bounds, mut turn, mut obstacle) = (self.bounds(deadline), None, None);
        let (mut limit_rounds, mut agent_rounds) = (0, 0);
        loop {
            let waited = bounds.wait(self.await_room(&mut turn, &mut obstacle)).await;
            let went = match waited {
                Ok(Ok(())) => self.go(deadline, &mut turn).await,
                Ok(Err(error)) => {
                    Went { verdict: Err(error), was_admitted: false, may_have_run: false }
                }
                Err(cause) => return Ok(self.broken(cause, obstacle)),
            };
            let error = match went.verdict {
                Ok(verdict) => return Ok(verdict),
                // The call stays as the store has it, for the next process to take up.
                Err(Error::Unavailable(_)) if self.run.halt.is_cancelled() => {
                    return Err(Suspended);
                }
                Err(error) => error,
            };
            let Some(Obstacle { is_outage, lasts }) =
                Obstacle::of(&error).filter(|_| !went.may_have_run)
            else {
                return Ok(self.judge_error(&error, went.may_have_run));
            };
            // Whoever waits for a workflow hears of its own limits as from any other agent.
            let is_first = self.address.is_none() && self.call().attempts == 0;
            if (is_outage && self.gives_up_if_down()) || (self.run.is_attended && is_first) {
                // The path has made the retries for a request that was never sent.
                let is_passing = error.of_agent().is_some_and(|error| !error.is_unsent());
                return Ok(Verdict::Failed { failure: error.into(), is_passing, payload: None });
            }
            let (rounds, [first, most]) = match went.was_admitted {
                true => (&mut agent_rounds, AGENT_PAUSES),
                false => (&mut limit_rounds, LIMIT_PAUSES),
            };
            let pause = backoff(first, most, *rounds).max(lasts.unwrap_or_default());
            (*rounds, obstacle) = (*rounds + 1, Some(error.into()));
            if went.was_admitted {
                turn = None;
                self.requeue().await?;
            }
            if let Err(cause) = bounds.wait(sleep(pause)).await {
                return Ok(self.broken(cause, obstacle));
            }
        }
    }

    async fn requeue(&self) -> Result<(), Suspended> {
        let change = |task: &mut crate::tasks::Task| {
            task.call_mut(self.address).outcome.state = State::Queued;
            if self.address.is_none() {
                task.outcome.state = State::Queued;
            }
        };
        self.run.save(None, change).await
    }

    /// Comes to the head of its line, and stays there until its agent has a place free. So waiting
    /// tasks leave no rows in the ledger, and never crowd the queue of callers who wait.
    async fn await_room<'a>(
        &'a self,
        turn: &mut Option<Turn<'a>>,
        obstacle: &mut Option<Failure>,
    ) -> Result<(), Error> {
        let (call, agent) = (self.call(), || Arc::from(self.plan.agent()));
        let home = call.answer.as_ref().and(call.sent_to.as_ref());
        let home = home.map(|(target, place)| (target.as_str(), place.endpoint.as_str()));
        let room = || self.room(home);
        if turn.is_none() {
            // A run holds its slot while its steps wait, so they must not stand behind one that needs it.
            let Plan { user, target, .. } = &self.plan;
            let owner = self.run.with(|task| task.owner.clone());
            let line = format!("{owner} {user:?} {target} {home:?} {}", self.needs_slot());
            let giving_up = async {
                if matches!(self.if_down, super::IfDown::Wait) {
                    return std::future::pending().await;
                }
                while room() != Room::Down || !self.gives_up_if_down() {
                    sleep(OUTAGE_POLL).await;
                }
            };
            tokio::select! {
                biased;
                head = self.run.gateway.tasks.queues.enter(line) => *turn = Some(head),
                () = giving_up => return Err(Error::Out(agent())),
            }
        }
        loop {
            let (error, pause) = match room() {
                Room::Free => return Ok(()),
                Room::Down if self.gives_up_if_down() => return Err(Error::Out(agent())),
                Room::Down => (Error::Out(agent()), OUTAGE_POLL),
                Room::Full => (Error::Busy(agent()), ROOM_POLL),
            };
            *obstacle = Some(error.into());
            sleep(pause).await;
        }
    }

    /// `home` is the agent and endpoint that an answer must go to.
    fn room(&self, home: Option<(&str, &str)>) -> Room {
        let snapshot = &*self.run.gateway.snapshot();
        match (home, self.lineage.sender(snapshot, self.run.deadline)) {
            (Some((name, endpoint)), _) => snapshot
                .target(name)
                .map_or(Room::Down, |to| Room::at(snapshot, &to, Some(endpoint))),
            (None, Ok(sender)) => self.plan.room(snapshot, &sender),
            // The call will fail for it.
            (None, Err(_)) => Room::Free,
        }
    }

    fn needs_slot(&self) -> bool {
        self.address.is_none() && !self.run.is_attended
    }

    /// Its caller's request was counted when the task was accepted.
    async fn take_slot(&self, sender: &Sender) -> Result<Option<Slot>, Error> {
        let uncounted = |account: Account| Account {
            limits: Arc::new(Limits { requests: None, ..Limits::clone(&account.limits) }),
            ..account
        };
        if !self.needs_slot() {
            return Ok(None);
        }
        let accounts: Vec<_> =
            sender.identity.paced_accounts().into_iter().map(uncounted).collect();
        Ok(Some(self.run.gateway.limiter.pace(&accounts).await?))
    }

    /// The call's own request, or else the answer to its agent's question.
    async fn request(&self, call: &Call, context: Context<'_>) -> Result<(Plan, Request), Error> {
        let mut plan = self.plan.clone();
        let (Some(answer), Some(asker)) = (&call.answer, &call.sent_to) else {
            return Ok((plan, self.subject.request(self.run, context).await?));
        };
        let request = Content::load(context.gateway, answer).await?.into_request()?;
        plan.target.clone_from(&asker.0);
        Ok((plan, request.resuming(asker.clone())))
    }

    async fn go<'a>(&'a self, deadline: Instant, turn: &mut Option<Turn<'a>>) -> Went {
        let (gateway, call) = (&self.run.gateway, self.call());
        let snapshot = &gateway.snapshot();
        let context = Context { gateway, snapshot, headers: &self.headers, on_behalf_of: None };
        let ready = async {
            let sender = self.lineage.sender(snapshot, deadline)?;
            let slot = self.take_slot(&sender).await?;
            Ok((sender, slot, self.request(&call, context).await?))
        };
        let (sender, _slot, (plan, request)) = match ready.await {
            Ok(ready) => ready,
            Err(error) => {
                return Went { verdict: Err(error), was_admitted: false, may_have_run: false };
            }
        };

        let mut capture = Capture::new(self.run, snapshot.policy.edge.buffers.body);
        let endpoint = if plan.is_step() { Endpoint::Step } else { Endpoint::Task };
        let mut exchange = Exchange::new(context, endpoint, &mut capture);
        exchange.stop_on(self.cancel.clone());
        let (id, mut witness) = (exchange.id().to_string(), Witness::new(self, &exchange, turn));
        let (sent, made) = ((&sender, &request), call.attempts);
        let served = plan.carry_out(context, sent, made + 1, &mut witness, &mut exchange);
        let (served, native) = (served.await, witness.into_native());

        let may_have_run = served.as_ref().err().is_none_or(|error| exchange.may_have_run(error));
        let was_admitted = exchange.attempts() > 0;
        self.edit(|call| {
            call.spent.add(exchange.usage(), exchange.cost());
            (call.attempts, call.open_request) = (made + exchange.attempts(), None);
            was_admitted.then(|| call.note_request(&id));
        });
        let verdict = match served {
            Ok(served) => {
                exchange.conclude(Ok(())).await;
                Ok(self.read(served, native, capture).await)
            }
            // A limit that is only waited out is no refusal.
            Err(error) if !was_admitted && Obstacle::of(&error).is_some() => Err(error),
            Err(error) => Err(exchange.conclude_with(error)),
        };
        Went { verdict, was_admitted, may_have_run }
    }

    async fn read(
        &self,
        served: Served<'_>,
        native: Option<Content>,
        capture: Capture<'_>,
    ) -> Verdict {
        let Served { answer, target, place } = served;
        self.edit(|call| call.sent_to = Some((target.to_string(), place)));
        let completion = match answer {
            Answer::Ended(ending, result) => {
                return self.judge_answer(
                    &target.agent,
                    ending,
                    result.map(Content::Tool).or(native),
                );
            }
            Answer::Chat(openai::Answer::Whole(body)) => {
                serde_json::from_slice(&body).unwrap_or_default()
            }
            Answer::Chat(openai::Answer::Stream(stream)) => {
                stream.recycle().await;
                fold_stream(&capture.into_events())
            }
        };
        self.judge_answer(&target.agent, Default::default(), Some(Content::Chat(completion)))
    }
}
