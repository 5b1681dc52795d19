//! One attempt at one agent, from its admission to its settlement.

mod admission;
mod estimate;
mod hosted;
mod model;
mod prepare;

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use opentelemetry::trace::SpanKind;
use usher_agents::pool::{Endpoint, Health};
use usher_agents::{Affinity, CallObserver, Cancellation, Interrupt, Response};
use usher_ledger::{Entry, Ledger, Outcome, Record};
use usher_limiter::{Hold, Settlement};
use usher_policies::{Agent, Price, Tariff, Usd};
use usher_protocol::{AgentError, AnswerState, Effect, Meter, Metered, Protocol, Usage};

use self::admission::Candidate;
pub(crate) use self::admission::patience;
use self::estimate::Basis;
pub(crate) use self::model::ModelChoice;
pub use self::prepare::check_output;
pub(crate) use self::prepare::{Prepared, check_against, prepare};
use crate::access_log::Charge;
use crate::route::Route;
use crate::tokenizer::with_tokenizer;
use crate::{AccessLog, Context, Error};
use usher_telemetry::{AgentHealth, LastError, Span, call_name};

/// The output charged for a call that the gateway dies in, while its agent has no recent calls.
const FIRST_GUESS: u64 = 256;

/// Admitted work. It is settled exactly once: by [`Attempt::settle`], or else when it is dropped.
pub(crate) struct Attempt<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) route: Route<'a>,
    /// Whether a budget sent it to a cheaper agent.
    pub(crate) is_takeover: bool,
    pub(crate) prepared: Prepared<'a>,
    /// Its endpoint, once it has one.
    pub(crate) endpoint: Option<&'a Endpoint>,
    pub(crate) affinity: Affinity,
    pub(crate) meter: Meter,
    pub(crate) span: Span,
    pub(crate) reservation: Reservation<'a>,
    health: Option<Arc<AgentHealth>>,
    tariff: Tariff<'a>,
    /// The one that the record names.
    recorded_price: Option<Price>,
    counted_input: Option<u64>,
    started: Instant,
}

/// An attempt's hold on its limits, and its row in the ledger.
pub(crate) struct Reservation<'a> {
    /// The cap that Usher sends with a request that has none.
    pub(crate) added_cap: Option<u64>,
    /// That of its endpoint, once it has one.
    pub(crate) endpoint_health: Option<&'a Health>,
    hold: Hold,
    ledger: &'a Ledger,
    record: Record,
    log: AccessLog,
    phase: Phase,
}

impl CallObserver for Reservation<'_> {
    /// Journals the record that stands if the gateway dies.
    fn sending(&mut self) -> Result<(), Interrupt> {
        if self.hold.fence.is_closed() {
            return Err(Interrupt::Unavailable(
                "this replica lost its lease before the call was sent",
            ));
        }
        let unwritable = Interrupt::Unavailable("the ledger cannot be written");
        self.ledger.open(&self.record).map_err(|_| unwritable)?;
        self.phase = Phase::Sent;
        self.endpoint_health.inspect(|health| health.note_reached());
        Ok(())
    }

    fn cap_changed(&mut self, cap: Option<u64>) {
        self.added_cap = cap;
        self.log.note_added_cap(cap);
    }
}

#[derive(PartialEq)]
enum Phase {
    Admitted,
    Sent,
    Settled,
}

impl<'a> Attempt<'a> {
    pub(crate) async fn admit(
        context: Context<'a>,
        route: Route<'a>,
        log: &AccessLog,
        cancellation: &Cancellation<'_>,
    ) -> Result<Self, Error> {
        let (call, hold) = admission::admit(context, route, log, cancellation).await?;
        let record = new_record(context, &call, hold.at, log.id());
        let Candidate { agent, route, prepared, tariff, counted_input, max_output, .. } = call;
        // A call of Usher's own reads a stranger's text, so it always has a cap.
        let added_cap = hold.cap.or(max_output.filter(|_| route.kind.is_ancillary()));
        log.note_gauges(hold.gauges);
        log.note_added_cap(added_cap);
        let is_workflow = agent.protocol == Protocol::Workflow;
        let mut attempt = Self {
            span: log
                .span()
                .child(SpanKind::Client, || call_name(agent, &prepared.request, &record)),
            health: context.services.metrics.agent(agent.name()).inspect(|own| own.call_began()),
            is_takeover: false,
            reservation: Reservation {
                added_cap,
                endpoint_health: None,
                hold,
                ledger: &context.services.ledger,
                record,
                log: log.clone(),
                phase: Phase::Admitted,
            },
            agent,
            route,
            prepared,
            endpoint: None,
            affinity: Affinity::default(),
            meter: if is_workflow { Meter::of_nothing() } else { Meter::default() },
            tariff,
            recorded_price: agent.price,
            counted_input,
            started: Instant::now(),
        };
        attempt.estimate_interruption();
        Ok(attempt)
    }

    /// Once it is settled, and if it has a price.
    pub(crate) fn cost_nanos(&self) -> Option<i64> {
        self.reservation.record.cost_nanos
    }

    pub(crate) fn is_budgeted(&self) -> bool {
        self.reservation.hold.output.is_some()
    }

    /// What the agent wrote, or as much of it as arrived.
    pub(crate) fn reply_text(&self, response: Option<&Response>) -> String {
        let whole = response.and_then(|response| response.text(&self.route.turn.request));
        whole.unwrap_or_else(|| self.meter.output().to_owned())
    }

    /// Fills in the record that stands if the gateway dies during the call.
    fn estimate_interruption(&mut self) {
        let Metered { usage, estimated } = self.rough_estimate(Outcome::Interrupted);
        let price = self.price_for(&usage);
        let record = &mut self.reservation.record;
        record.usage = usage;
        record.estimated = estimated;
        record.cost_nanos = price.map(|price| price.cost(&usage).nanos());
    }

    /// The price of a call of this size, which it also writes into the record.
    fn price_for(&mut self, usage: &Usage) -> Option<Price> {
        let price = self.tariff.price_at(usage.input());
        if price != self.recorded_price {
            self.recorded_price = price;
            self.reservation.record.price = price.map(|price| price.to_string().into());
        }
        price
    }

    pub(crate) async fn settle(&mut self, result: &Result<Response, Error>) -> Charge {
        let outcome = self.outcome(result);
        let error = result.as_ref().err();
        self.reservation.record.latency_us = self.started.elapsed().as_micros() as u64;
        if let Some(error) = error.filter(|error| error.of_agent().is_some()) {
            self.blame(error);
        }
        let seen = match self.meter.reported() {
            _ if self.reservation.phase == Phase::Admitted => {
                return self.close(outcome, Metered::default());
            }
            Some(reported) => reported,
            None if outcome.is_billed() || self.meter.has_report() => self.count_seen().await,
            None => return self.close(outcome, Metered::default()),
        };
        let has_answered = result.is_ok() || outcome == Outcome::Aborted;
        if has_answered && self.meter.has_ended() {
            let request = &self.prepared.request;
            let ceiling = request.index.input_ceiling();
            let used = estimate::profile(seen, &self.meter, ceiling, request.choices);
            self.reservation.ledger.recent.learn(&self.reservation.record, used);
        }
        // The task goes on at its agent after the gateway has stopped, as it would after a crash.
        let goes_on = self.affinity.task.is_some() && matches!(error, Some(Error::Unavailable(_)));
        let metered = self.complete(seen, if goes_on { Outcome::Interrupted } else { outcome });
        self.close(outcome, metered)
    }

    fn outcome(&self, result: &Result<Response, Error>) -> Outcome {
        let error = match result {
            Ok(_) if self.reservation.added_cap.is_some() && self.meter.has_reached_cap() => {
                return Outcome::Capped;
            }
            Ok(Response::Decoded(answer, _)) if answer.state == AnswerState::Failed => {
                return Outcome::Failed;
            }
            Ok(_) => return Outcome::Ok,
            Err(error) => error,
        };
        let effect = error.diagnosis().map(|found| found.effect);
        match (effect, error) {
            (Some(Effect::Refused), _) | (_, Error::Forbidden(_) | Error::NotConnected { .. }) => {
                Outcome::Refused
            }
            _ if self.reservation.phase != Phase::Sent => Outcome::Unsent,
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
            health.note_error(LastError {
                time: Timestamp::now(),
                code,
                message: error.for_log(),
                request_id: self.reservation.record.request_id().into(),
            });
        }
    }

    /// The request and what was seen of its answer, by the tokenizer.
    async fn count_seen(&self) -> Metered {
        let meter = self.meter.clone();
        let index = self.prepared.request.index.clone();
        let counted = self.counted_input;
        let estimate =
            with_tokenizer(index.input_ceiling() + meter.output().len() as u64, move || {
                meter.estimate(|| counted.unwrap_or_else(|| index.count_input()))
            });
        estimate.await.unwrap_or_else(|| self.meter.rough_estimate(self.rough_input()))
    }

    /// Adds what the agent's recent calls suggest that it billed besides.
    fn complete(&self, seen: Metered, outcome: Outcome) -> Metered {
        if self.meter.reported().is_some() {
            return seen;
        }
        let writes = outcome == Outcome::Interrupted && !self.agent.protocol.offers_tools();
        let basis = Basis {
            usual: self.reservation.ledger.recent.usual(&self.reservation.record),
            cap: self
                .reservation
                .added_cap
                .or(self.prepared.request.output_cap)
                .unwrap_or(u64::MAX),
            choices: self.prepared.request.choices,
            guess: if writes { self.agent.hold_tokens.unwrap_or(FIRST_GUESS) } else { 0 },
        };
        basis.complete(seen, &self.meter)
    }

    /// An estimate that runs no tokenizer, and so never waits.
    fn rough_estimate(&self, outcome: Outcome) -> Metered {
        self.complete(self.meter.rough_estimate(self.rough_input()), outcome)
    }

    pub(crate) fn rough_input(&self) -> u64 {
        self.counted_input.unwrap_or_else(|| self.prepared.request.index.rough_input())
    }

    /// The agent's own figure stands in for a price by the token, or for none.
    fn reported_cost(&self, price: Option<Price>) -> Option<Usd> {
        let reported = Usd::from_nanos(self.meter.reported_cost_nanos()?);
        match price {
            Some(price) => price.is_by_the_token().then(|| reported + price.per_call),
            None => Some(reported),
        }
    }

    /// What the call cost, if that is known. The record is told how that came about.
    fn cost(&mut self, usage: &Usage) -> Option<Usd> {
        let price = self.price_for(usage);
        if let Some(reported) = self.reported_cost(price) {
            self.reservation.record.price = Some(Record::REPORTED_PRICE.into());
            return Some(reported);
        }
        let price = price?;
        let record = &mut self.reservation.record;
        if !record.is_chargeable() {
            return Some(Usd::ZERO);
        }
        let long_cache_write = self.meter.reported_long_cache_write();
        if long_cache_write > 0 {
            record.add_to_price("write_1h", price.long_cache_write_per_million);
        }
        let fees = self.tariff.fees(usage.input(), &self.meter);
        if fees != Usd::ZERO {
            record.add_to_price(Record::FEES, fees);
        }
        Some(price.cost_with_long_cache(usage, long_cache_write) + fees)
    }

    /// Whether the agent ran a tool for which its price may not be the whole cost.
    fn has_unpriced_tools(&self) -> bool {
        let is_unpriced = |(tool, _): &(String, u64)| self.tariff.fee_of(tool).is_none();
        self.meter.hosted_calls().iter().any(is_unpriced)
            && self.meter.reported_cost_nanos().is_none()
            && self.tariff.price_at(0).is_some_and(|price| price != Price::default())
            && !self.agent.price_includes("tools", self.reservation.record.model.as_deref())
    }

    fn close(&mut self, outcome: Outcome, mut metered: Metered) -> Charge {
        metered.estimated |= self.has_unpriced_tools();
        let record = &mut self.reservation.record;
        record.outcome = outcome;
        record.usage = metered.usage;
        record.estimated = metered.estimated;
        let cost = self.cost(&metered.usage);
        let record = &mut self.reservation.record;
        record.cost_nanos = cost.map(Usd::nanos);
        let position = match self.reservation.phase {
            // With the disk full, a record that charges nothing must not wait in memory.
            Phase::Admitted => {
                self.reservation.ledger.append(Entry::Attempt(Box::new(record.clone())))
            }
            _ => self.reservation.ledger.close(record),
        };
        self.reservation.hold.settle(Settlement { spend: record.spend(), position });
        self.reservation.phase = Phase::Settled;
        self.health.iter().for_each(|health| health.call_ended(&self.reservation.record));
        self.span.describe_call(
            self.agent,
            &self.prepared.request,
            self.endpoint,
            &self.reservation.record,
        );
        Charge { metered, cost, outcome }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        match self.reservation.phase {
            Phase::Admitted => self.close(Outcome::Unsent, Metered::default()),
            Phase::Sent => self.close(Outcome::Aborted, self.rough_estimate(Outcome::Aborted)),
            Phase::Settled => return,
        };
    }
}

fn new_record(context: Context<'_>, call: &Candidate<'_>, at: Timestamp, id: &Arc<str>) -> Record {
    let Candidate { route, prepared, .. } = call;
    let Route { kind, sender, target, .. } = route;
    let identity = &sender.identity;
    let tree = sender.tree.as_ref();
    let tags = sender.tags();
    Record {
        id: route.record_id(id),
        kind: *kind,
        root: Arc::clone(tree.map_or(id, |(root, _)| &root.id)),
        parent: match kind {
            kind if kind.is_ancillary() => Some(id.to_string()),
            _ => tree.map(|(_, parent)| parent.to_string()),
        },
        payer: sender.payer().map(Box::new),
        attempt: route.attempt,
        at_ms: at.as_millisecond(),
        caller: Arc::clone(identity.name()),
        caller_id: identity.caller.distinct_id(),
        team: identity.team.as_ref().map(|team| Arc::clone(&team.scope.name)),
        user: identity.user(route.user).map(Arc::from),
        issuer: identity.user_issuer().cloned(),
        key: identity.key.clone(),
        tags: tags.deliberate,
        metadata_tags: tags.from_metadata,
        agent: Arc::clone(&target.agent),
        model: prepared.model.name().cloned(),
        skill: target.skill.clone(),
        stage: route.stage_name(),
        score: route.score,
        outcome: Outcome::Interrupted,
        usage: Usage::default(),
        estimated: true,
        cost_nanos: None,
        price: context.snapshot.price_labels[target.agent_index].clone(),
        policy_version: Arc::clone(&context.snapshot.policy.version),
        latency_us: 0,
        note: None,
    }
}
