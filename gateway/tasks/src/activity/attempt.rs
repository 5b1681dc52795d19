//! Sends a call down the pipeline, as a request of its own.

use tokio::time::Instant;
use usher_limiter::{Limiter, Slot};
use usher_pipeline::{AccessLog, Context, Error, Exchange, Pipeline, Plan, Sender, Turn};

use super::Activity;
use super::checkpointer::Checkpointer;
use super::verdict::{RetryableError, Verdict};
use super::wait::Tickets;
use crate::Content;
use crate::record::CallRecord;

/// How one request for a call went.
pub(super) struct AttemptResult {
    pub(super) verdict: Result<Verdict, Error>,
    pub(super) was_admitted: bool,
    pub(super) may_have_run: bool,
}

impl AttemptResult {
    pub(super) fn refused(error: Error) -> Self {
        Self { verdict: Err(error), was_admitted: false, may_have_run: false }
    }
}

/// Whether the wait for an answer was given up, rather than ended by the agent.
fn is_abandoned(error: &Error) -> bool {
    matches!(error.status_and_code().1, "agent_timeout" | "caller_left" | "unavailable")
}

impl Activity<'_> {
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
        Ok(Some(self.run.tasks.services.limiter.pace(&accounts).await?))
    }

    /// The call's own request, or else the answer to its agent's question.
    async fn request(
        &self,
        call: &CallRecord,
        context: Context<'_>,
    ) -> Result<(Plan, Turn), Error> {
        let mut plan = self.plan.clone();
        let (Some(answer), Some(asker)) = (&call.answer, &call.sent_to) else {
            return Ok((plan, self.input.request(self, context).await?));
        };
        let turn = Content::load(context.services, answer).await?.into_turn()?;
        plan.target.clone_from(&asker.0);
        Ok((plan, Turn { resumes: Some(asker.clone()), ..turn }))
    }

    pub(super) async fn attempt<'a>(
        &'a self,
        deadline: Instant,
        tickets: &mut Tickets<'a>,
    ) -> AttemptResult {
        let services = &self.run.tasks.services;
        let snapshot = &services.snapshot();
        let context = Context::new(services, snapshot, &self.headers);
        let call = self.call();
        let memory = context.new_memory();
        let ready = async {
            let sender = self.lineage.sender(snapshot, deadline)?;
            let slot = self.take_slot(&sender).await?;
            memory.set_caller(sender.identity.name());
            // A task that was accepted must be able to run, even under a lower limit.
            let most = snapshot.policy.edge.buffers.largest_footprint();
            memory.reserve_for_request(self.run.with(|task| task.request_footprint).min(most))?;
            Ok((sender, slot, self.request(&call, context).await?))
        };
        let (sender, _slot, (plan, turn)) = match ready.await {
            Ok(ready) => ready,
            Err(error) => return AttemptResult::refused(error),
        };

        let log = context.begin(plan.request_kind());
        let workflow = self.input.backend(self.run, &log);
        let mut exchange =
            Exchange::new(context, &sender, &turn, log.clone(), context.cancellation());
        exchange.cancellation.stop = Some(self.cancel.clone());
        exchange.memory = memory;
        exchange.workflow = workflow.as_deref();
        let mut checkpointer = Checkpointer::new(
            self,
            &turn.request,
            &log,
            tickets,
            snapshot.policy.edge.buffers.body,
        );
        let result = match plan.apply_to(&mut exchange, call.attempts + 1) {
            Ok(()) => checkpointer.read(Pipeline::IN_TASK.send(&mut exchange)).await,
            Err(error) => Err(error),
        };

        let may_have_run = result.is_ok() || log.has_run();
        let was_admitted = log.attempts() > 0;
        self.note_result(&log, call.attempts, result.as_ref().err());
        let result = result.and_then(|response| Ok((response, exchange.target()?)));
        let verdict = result.map(|(response, target)| {
            self.edit(|call| call.sent_to = Some((target.to_string(), exchange.affinity.clone())));
            let (answer, content) = checkpointer.finish(response, &target.agent);
            self.judge_answer(&target.agent, answer, content)
        });
        // A limit that is only waited out is no refusal.
        let error = verdict.as_ref().err();
        if was_admitted || error.and_then(RetryableError::of).is_none() {
            context.report(&log, None, error);
        }
        AttemptResult { verdict, was_admitted, may_have_run }
    }

    /// Adds one request to the call's record, and tells its step's lock how that ended.
    fn note_result(&self, log: &AccessLog, earlier_attempts: u32, error: Option<&Error>) {
        let is_chargeable = error.is_none() || log.usage().total() > 0;
        self.edit(|call| {
            call.spent.add(log.usage(), log.cost(), is_chargeable);
            call.spent.is_estimated |= log.is_estimated();
            call.attempts = earlier_attempts + log.attempts();
            call.open_request = None;
            if log.attempts() > 0 {
                call.agent_error =
                    error.filter(|error| error.of_agent().is_some()).map(Error::for_operator);
                call.note_request(log.id());
            }
        });
        match (self.lock, error) {
            (Some(lock), None) => lock.note_ended(log.id()),
            (Some(lock), Some(error)) => {
                lock.note_failed(log.id(), log.has_run() && is_abandoned(error))
            }
            (None, _) => {}
        }
    }
}
