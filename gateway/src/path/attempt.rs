//! One attempt at one agent, from its admission to its settlement.

mod admission;
mod estimate;

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use jiff::Timestamp;
use opentelemetry::trace::SpanKind;
use tokio::sync::Semaphore;
use usher_agents::message::State;
use usher_agents::openai::ChatRequest;
use usher_agents::pool::Member;
use usher_agents::{AgentError, Effect, Meter, Metered, Protocol, Usage};
use usher_policies::limiter::{Hold, Settlement};
use usher_policies::{Agent, Price, Usd};

use self::admission::Candidate;
use self::estimate::Basis;
use super::prepare::Prepared;
use super::{Answer, Context, Error, Exchange, Place, Work};
use crate::ledger::{Kind, Ledger, Outcome, Record};
use crate::telemetry::{AgentHealth, LastError, Span, call_name};

/// The output charged for a call that the gateway dies in, while its agent has no recent calls.
const FIRST_GUESS: u64 = 256;

/// Admitted work. It is settled exactly once: by [`Attempt::settle`], or else when it is dropped.
pub(super) struct Attempt<'a> {
    pub(super) agent: &'a Agent,
    pub(super) work: Work<'a>,
    pub(super) is_takeover: bool,
    pub(super) prepared: Prepared<'a>,
    /// The cap that Usher sends with a request that has none.
    pub(super) added_cap: Option<u64>,
    /// Its endpoint, once it has one.
    pub(super) member: Option<&'a Member>,
    pub(super) place: Place,
    /// Whether any of its answer has gone out, after which it cannot be tried again.
    pub(super) has_spoken: bool,
    pub(super) meter: Meter,
    pub(super) span: Span,
    health: Option<Arc<AgentHealth>>,
    ledger: &'a Ledger,
    hold: Hold,
    price: Option<Price>,
    record: Record,
    counted_input: Option<u64>,
    started: Instant,
    phase: Phase,
}

#[derive(PartialEq)]
enum Phase {
    Admitted,
    Sent,
    Settled,
}

/// What an attempt came to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Charge {
    pub(super) metered: Metered,
    pub(super) cost: Option<Usd>,
    pub(super) outcome: Outcome,
}

impl<'a> Attempt<'a> {
    pub(super) async fn admit(
        context: Context<'a>,
        chosen: &Work<'a>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Self, Error> {
        let (call, hold) = admission::admit(context, chosen.clone(), exchange).await?;
        let record = new_record(context, &call, hold.at, exchange.id());
        let Candidate { agent, work, prepared, price, counted_input, max_output, .. } = call;
        // The judge reads a stranger's text, so it always has a cap.
        let added_cap = hold.cap.or(max_output.filter(|_| work.kind == Kind::Judge));
        exchange.note_gauges(hold.gauges);
        exchange.note_added_cap(added_cap);
        Ok(Self {
            span: exchange.span().child(SpanKind::Client, || call_name(agent, &record)),
            health: context.gateway.metrics.agent(agent.name()).inspect(|own| own.call_began()),
            is_takeover: work.target.agent_index != chosen.target.agent_index,
            agent,
            work,
            prepared,
            added_cap,
            member: None,
            place: Place::default(),
            has_spoken: false,
            meter: Meter::default(),
            ledger: &context.gateway.ledger,
            hold,
            price,
            record,
            counted_input,
            started: Instant::now(),
            phase: Phase::Admitted,
        })
    }

    pub(super) fn is_budgeted(&self) -> bool {
        self.hold.output.is_some()
    }

    /// Must succeed before the request is sent. It journals the record that stands if the gateway dies.
    pub(super) fn open(&mut self) -> Result<(), Error> {
        if self.hold.fence.is_closed() {
            return Err(Error::Unavailable("this replica lost its lease before the call was sent"));
        }
        if self.agent.protocol == Protocol::Workflow {
            self.meter = Meter::of_nothing();
        }
        let Metered { usage, estimated } = self.rough_estimate(Outcome::Interrupted);
        self.record.usage = usage;
        self.record.estimated = estimated;
        self.record.cost_nanos = self.price.map(|price| price.cost(&usage).nanos());
        self.ledger
            .open(&self.record)
            .map_err(|_| Error::Unavailable("the ledger cannot be written"))?;
        self.phase = Phase::Sent;
        Ok(())
    }

    pub(super) async fn settle(mut self, result: &Result<Answer<'_>, Error>) -> Charge {
        let (outcome, error) = (self.outcome(result), result.as_ref().err());
        self.record.latency_us = self.started.elapsed().as_micros() as u64;
        if let Some(error) = error.filter(|error| error.of_agent().is_some()) {
            self.blame(error);
        }
        let seen = match self.meter.reported() {
            Some(reported) => reported,
            None if outcome.is_billed() || self.meter.has_report() => self.count_seen().await,
            None => return self.close(outcome, Metered::default()),
        };
        let has_answered = result.is_ok() || outcome == Outcome::Aborted;
        if has_answered && self.meter.has_ended() {
            let chat = &self.prepared.chat;
            let used = estimate::profile(seen, &self.meter, chat.input_ceiling(), chat.choices);
            self.ledger.recent.learn(&self.record, used);
        }
        // The task goes on at its agent after the gateway has stopped, as it would after a crash.
        let goes_on = self.place.task.is_some() && matches!(error, Some(Error::Unavailable(_)));
        let metered = self.complete(seen, if goes_on { Outcome::Interrupted } else { outcome });
        self.close(outcome, metered)
    }

    fn outcome(&self, result: &Result<Answer<'_>, Error>) -> Outcome {
        let error = match result {
            Ok(_) if self.added_cap.is_some() && self.meter.has_reached_cap() => {
                return Outcome::Capped;
            }
            Ok(Answer::Ended(ending, _)) if ending.state == State::Failed => {
                return Outcome::Failed;
            }
            Ok(_) => return Outcome::Ok,
            Err(error) => error,
        };
        let effect = error.of_agent().map(|error| error.effect(self.agent.protocol));
        match (effect, error) {
            (Some(Effect::Refused), _) => Outcome::Refused,
            _ if self.phase != Phase::Sent => Outcome::Unsent,
            (Some(Effect::Unsent), _) => Outcome::Unsent,
            (Some(Effect::Crashed), _) => Outcome::ServerError,
            (_, Error::Deadline) => Outcome::TimedOut,
            (_, Error::Agent { error: AgentError::TimedOut(..) | AgentError::Refused(_), .. }) => {
                Outcome::TimedOut
            }
            (Some(Effect::Worked), _) | (_, Error::BadOutput(..) | Error::Task(_)) => {
                Outcome::Failed
            }
            (None, _) => Outcome::Aborted,
        }
    }

    fn blame(&self, error: &Error) {
        let (_, code) = error.status_and_code();
        self.span.fail(code);
        if let Some(health) = &self.health {
            let message =
                error.for_log().unwrap_or_else(|| "the agent reported an error".to_owned());
            health.note_error(LastError {
                time: Timestamp::now(),
                code,
                message,
                request_id: self.record.request_id().into(),
            });
        }
    }

    /// The request and what was seen of its answer, by the tokenizer.
    async fn count_seen(&self) -> Metered {
        let meter = self.meter.clone();
        let request = ChatRequest::clone(&self.prepared.chat);
        let counted = self.counted_input;
        let estimate = with_tokenizer(move || {
            meter.estimate(|| counted.unwrap_or_else(|| request.count_input()))
        });
        estimate.await.unwrap_or_else(|| self.meter.rough_estimate(self.rough_input()))
    }

    /// Adds what the agent's recent calls suggest that it billed besides.
    fn complete(&self, seen: Metered, outcome: Outcome) -> Metered {
        if self.meter.reported().is_some() {
            return seen;
        }
        let writes = outcome == Outcome::Interrupted && self.agent.protocol != Protocol::Mcp;
        let basis = Basis {
            usual: self.ledger.recent.usual(&self.record),
            cap: self.added_cap.or(self.prepared.chat.output_cap).unwrap_or(u64::MAX),
            choices: self.prepared.chat.choices,
            guess: if writes { self.agent.hold_tokens.unwrap_or(FIRST_GUESS) } else { 0 },
        };
        basis.complete(seen, &self.meter)
    }

    /// An estimate that runs no tokenizer, and so never waits.
    fn rough_estimate(&self, outcome: Outcome) -> Metered {
        self.complete(self.meter.rough_estimate(self.rough_input()), outcome)
    }

    pub(super) fn rough_input(&self) -> u64 {
        self.counted_input.unwrap_or_else(|| self.prepared.chat.rough_input())
    }

    /// The agent's own figure stands in for a price by the token, or for none.
    fn reported_cost(&self) -> Option<Usd> {
        let reported = Usd::from_nanos(self.meter.reported_cost_nanos()?);
        match self.price {
            Some(price) => price.is_by_the_token().then(|| reported + price.per_call),
            None => Some(reported),
        }
    }

    fn close(&mut self, outcome: Outcome, metered: Metered) -> Charge {
        let reported_cost = self.reported_cost();
        let record = &mut self.record;
        record.outcome = outcome;
        record.usage = metered.usage;
        record.estimated = metered.estimated;
        let cost = reported_cost.or(self.price.map(|price| {
            if record.is_chargeable() { price.cost(&metered.usage) } else { Usd::ZERO }
        }));
        record.cost_nanos = cost.map(Usd::nanos);
        if reported_cost.is_some() {
            record.price = Some(Record::REPORTED_PRICE.into());
        }
        let position = self.ledger.close(record);
        self.hold.settle(Settlement { spend: record.spend(), position });
        self.phase = Phase::Settled;
        self.health.iter().for_each(|health| health.call_ended(&self.record));
        self.span.describe_call(self.agent, self.member, &self.record);
        Charge { metered, cost, outcome }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        match self.phase {
            Phase::Admitted => self.close(Outcome::Unsent, Metered::default()),
            Phase::Sent => self.close(Outcome::Aborted, self.rough_estimate(Outcome::Aborted)),
            Phase::Settled => return,
        };
    }
}

fn new_record(context: Context<'_>, call: &Candidate<'_>, at: Timestamp, id: &Arc<str>) -> Record {
    let Candidate { agent, work, prepared, price, .. } = call;
    let Work { kind, sender, target, .. } = work;
    let identity = &sender.identity;
    let tree = sender.tree.as_ref();
    Record {
        id: work.record_id(id),
        kind: *kind,
        root: Arc::clone(tree.map_or(id, |(root, _)| &root.id)),
        parent: match kind {
            Kind::Judge => Some(id.to_string()),
            _ => tree.map(|(_, parent)| parent.to_string()),
        },
        payer: sender.payer().map(Box::new),
        attempt: work.attempt,
        at_ms: at.as_millisecond(),
        caller: Arc::clone(identity.name()),
        caller_id: identity.caller.distinct_id(),
        team: identity.team.as_ref().map(|team| Arc::clone(&team.scope.name)),
        user: identity.user(work.user).map(Arc::from),
        issuer: identity.user_issuer().cloned(),
        agent: Arc::clone(&target.agent),
        model: prepared.model.name().cloned(),
        skill: target.skill.clone(),
        stage: work.stage_name(),
        score: work.score,
        outcome: Outcome::Interrupted,
        usage: Usage::default(),
        estimated: true,
        cost_nanos: None,
        price: match price {
            Some(own) if *price != agent.price => Some(own.to_string().into()),
            _ => context.snapshot.price_labels[target.agent_index].clone(),
        },
        policy_version: Arc::clone(&context.snapshot.policy.version),
        latency_us: 0,
        note: None,
    }
}

/// Runs `count` off the I/O threads, a core's worth at a time. `None` if it crashed.
pub(super) async fn with_tokenizer<T: Send + 'static>(
    count: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))
    });
    let turn = TURNS.acquire().await.ok()?;
    tokio::task::spawn_blocking(move || (count(), turn).0).await.ok()
}
