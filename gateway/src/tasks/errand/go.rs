//! Takes a call down the one path, as a request of its own.

use serde_json::Value;
use tokio::time::Instant;
use usher_agents::message::{Ending, State};
use usher_agents::openai::{self, fold_stream};
use usher_policies::limiter::Limiter;
use usher_policies::limiter::Slot;

use super::Errand;
use super::verdict::{Obstacle, Verdict};
use super::wait::Turns;
use super::witness::{Capture, Witness};
use crate::path::{Answer, Context, Endpoint, Error, Exchange, Plan, Request, Sender, Served};
use crate::tasks::{Call, Content};

/// How one request for a call went.
pub(super) struct Went {
    pub(super) verdict: Result<Verdict, Error>,
    pub(super) was_admitted: bool,
    pub(super) may_have_run: bool,
}

impl Went {
    pub(super) fn nowhere(error: Error) -> Self {
        Self { verdict: Err(error), was_admitted: false, may_have_run: false }
    }
}

/// Whether the wait for an answer was given up, rather than ended by the agent.
fn is_abandoned(error: &Error) -> bool {
    matches!(error.status_and_code().1, "agent_timeout" | "caller_left" | "unavailable")
}

impl Errand<'_> {
    pub(super) fn needs_slot(&self) -> bool {
        self.address.is_none() && !self.run.is_attended
    }

    /// Its caller's request was counted when the task was accepted.
    async fn take_slot(&self, sender: &Sender) -> Result<Option<Slot>, Error> {
        if !self.needs_slot() {
            return Ok(None);
        }
        let accounts = sender.identity.paced_accounts();
        let accounts: Vec<_> =
            accounts.iter().map(|account| account.with(|limits| limits.requests = None)).collect();
        Ok(Some(self.run.gateway.limiter.pace(&accounts).await?))
    }

    /// The call's own request, or else the answer to its agent's question.
    async fn request(&self, call: &Call, context: Context<'_>) -> Result<(Plan, Request), Error> {
        let mut plan = self.plan.clone();
        let (Some(answer), Some(asker)) = (&call.answer, &call.sent_to) else {
            return Ok((plan, self.subject.request(self, context).await?));
        };
        let request = Content::load(context.gateway, answer).await?.into_request()?;
        plan.target.clone_from(&asker.0);
        Ok((plan, request.resuming(asker.clone())))
    }

    pub(super) async fn go<'a>(&'a self, deadline: Instant, turns: &mut Turns<'a>) -> Went {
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
            Err(error) => return Went::nowhere(error),
        };

        let mut capture = Capture::new(self.run, snapshot.policy.edge.buffers.body);
        let endpoint = if plan.is_step() { Endpoint::Step } else { Endpoint::Task };
        let mut exchange = Exchange::new(context, endpoint, &mut capture);
        exchange.stop_on(self.cancel.clone());
        let (id, mut witness) = (exchange.id().to_string(), Witness::new(self, &exchange, turns));
        let (sent, made) = ((&sender, &request), call.attempts);
        let served = plan.carry_out(context, sent, made + 1, &mut witness, &mut exchange);
        let (served, native) = (served.await, witness.into_native());

        let may_have_run = served.is_ok() || exchange.has_run();
        let was_admitted = exchange.attempts() > 0;
        let is_chargeable = served.is_ok() || exchange.usage().total() > 0;
        self.edit(|call| {
            call.spent.add(exchange.usage(), exchange.cost(), is_chargeable);
            (call.attempts, call.open_request) = (made + exchange.attempts(), None);
            was_admitted.then(|| call.note_request(&id));
        });
        match (self.lock, &served) {
            (Some(lock), Ok(_)) => lock.note_ended(&id),
            (Some(lock), Err(error)) => lock.note_failed(&id, may_have_run && is_abandoned(error)),
            (None, _) => {}
        }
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
        let completion: Value = match answer {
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
        if !completion["choices"].is_array() {
            let ending = Ending::text(State::Failed, "its answer is not a chat completion");
            return self.judge_answer(&target.agent, ending, None);
        }
        self.judge_answer(&target.agent, Ending::default(), Some(Content::Chat(completion)))
    }
}
