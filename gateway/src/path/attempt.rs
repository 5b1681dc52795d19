//! One attempt at one agent, from its admission to its settlement.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use opentelemetry::trace::SpanKind;
use tokio::sync::Semaphore;
use usher_agents::message::State;
use usher_agents::openai::ChatRequest;
use usher_agents::pool::Member;
use usher_agents::{AgentError, Meter, Metered, Protocol, Usage};
use usher_policies::limiter::{Ask, Hold, Input, Limiter, Origin, Output, Refusal, Settlement};
use usher_policies::{Agent, Policy, Price, Usd};

use super::prepare::{CALL_TOOL, Prepared, prepare};
use super::{Answer, Context, Error, Exchange, Place, Work};
use crate::ledger::{Kind, Ledger, Outcome, Record};
use crate::telemetry::{AgentHealth, LastError, Span, call_name};

/// A cap above this says nothing of what an agent wrote, and must not become a charge.
const LONGEST_ANSWER: u64 = 128 * 1024;
/// What a call that had no cap is taken to have written, if the gateway dies during it.
const USUAL_ANSWER: u64 = 4096;
/// The output held for an agent that takes no cap, unless the policy says.
const USUAL_HOLD: u64 = 1024;

/// Admitted work. It is settled exactly once: by [`Attempt::settle`], or else when it is dropped.
pub(super) struct Attempt<'a> {
    pub(super) agent: &'a Agent,
    pub(super) work: Work<'a>,
    pub(super) is_takeover: bool,
    pub(super) prepared: Prepared<'a>,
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
    /// Takes every limit for the chosen agent or, if a budget cannot pay for it, for a cheaper one.
    pub(super) async fn admit(
        context: Context<'a>,
        work: &Work<'a>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Self, Error> {
        let (policy, mut work) = (&context.snapshot.policy, work.clone());
        let (mut prepared, mut counted_input, mut is_takeover) =
            (prepare(context, &work)?, None, false);
        let (agent, price, hold) = loop {
            let (agent, request) = (work.agent(policy), &*prepared.chat);
            let (accounts, cheaper) = (work.accounts(policy), work.cheaper(context.snapshot));
            let mut price = agent.price_of(work.target.skill.as_deref());
            if let Some(price) =
                price.as_mut().filter(|_| prepared.method.is_some_and(|m| m != CALL_TOOL))
            {
                // A server's prompts and resources are not its tools.
                price.per_call = Usd::ZERO;
            }
            let mut ask = Ask {
                accounts: &accounts,
                input: counted_input
                    .map_or_else(|| Input::AtMost(request.input_ceiling()), Input::Counted),
                output: match request.output_cap.or(agent.hold_tokens) {
                    Some(cap) => Output::Capped(cap),
                    None if agent.protocol == Protocol::OpenAi => Output::Uncapped,
                    None => Output::Assumed(agent.max_output_tokens.unwrap_or(USUAL_HOLD)),
                },
                max_output: agent.hold_tokens.or(agent.max_output_tokens),
                origin: origin(&work, agent, exchange.id()),
                patience: patience(&work, policy),
                choices: request.choices,
                price: price.unwrap_or_default(),
            };
            if agent.protocol == Protocol::Workflow {
                // Each of its steps holds for itself.
                (ask.input, ask.output) = (Input::Counted(0), Output::Capped(0));
            }
            let admitted =
                exchange.wait_if_need_be(pin!(context.gateway.limiter.admit(&ask))).await?;
            match (admitted, cheaper) {
                (Ok(hold), _) => break (agent, price, hold),
                (Err(Refusal::NeedsCount), _) if counted_input.is_none() => {
                    let copy = ChatRequest::clone(request);
                    let counted = exchange.wait(with_tokenizer(move || copy.count_input())).await?;
                    counted_input = Some(counted.unwrap_or_else(|| request.input_ceiling()));
                }
                (Err(refusal), Some(cheaper)) if could_be_cheaper(&refusal, agent, &ask) => {
                    exchange.note_takeover(&cheaper);
                    work.target = cheaper;
                    (prepared, counted_input, is_takeover) = (prepare(context, &work)?, None, true);
                }
                (Err(refusal), _) => return Err(refusal.into()),
            }
        };
        exchange.note_hold(hold.gauges, hold.cap);

        let Work { kind, sender, target, attempt, .. } = &work;
        let (identity, tree) = (&sender.identity, sender.tree.as_ref());
        let record = Record {
            id: format!("{}.{attempt}", exchange.id()),
            kind: *kind,
            root: Arc::clone(tree.map_or(exchange.id(), |(root, _)| &root.id)),
            parent: match kind {
                Kind::Judge => Some(exchange.id().to_string()),
                _ => tree.map(|(_, parent)| parent.to_string()),
            },
            payer: sender.payer().map(Box::new),
            attempt: *attempt,
            at_ms: hold.at.as_millisecond(),
            caller: Arc::clone(identity.name()),
            team: identity.team.as_ref().map(|team| Arc::clone(&team.scope.name)),
            user: identity.user(work.user).map(Arc::from),
            agent: Arc::clone(&target.agent),
            skill: target.skill.clone(),
            stage: work.stage_name(),
            score: work.score,
            outcome: Outcome::Interrupted,
            usage: Usage::default(),
            estimated: true,
            cost_nanos: None,
            price: match price {
                Some(own) if price != agent.price => Some(own.to_string().into()),
                _ => context.snapshot.price_labels[target.agent_index].clone(),
            },
            policy_version: Arc::clone(&policy.version),
            latency_us: 0,
            note: None,
        };
        let (ledger, meter, started) = (&*context.gateway.ledger, Meter::default(), Instant::now());
        let span =
            exchange.span().child(SpanKind::Client, || call_name(agent, target.skill.as_deref()));
        let health =
            context.gateway.metrics.agent(agent.name()).inspect(|health| health.call_began());
        Ok(Self {
            span,
            health,
            agent,
            work,
            is_takeover,
            prepared,
            member: None,
            place: Place::default(),
            has_spoken: false,
            price,
            meter,
            ledger,
            hold,
            record,
            counted_input,
            started,
            phase: Phase::Admitted,
        })
    }

    /// The cap that the request must carry, if a budget relies on one.
    pub(super) fn cap(&self) -> Option<u64> {
        self.hold.cap.or(self.hold.output.and(self.prepared.chat.output_cap))
    }

    /// Must succeed before the request is sent. If the gateway dies, nobody will know how much the
    /// agent wrote, so this record assumes that it reached its cap.
    pub(super) fn open(&mut self) -> Result<(), Error> {
        if self.hold.fence.is_closed() {
            return Err(Error::Unavailable("this replica lost its lease before the call was sent"));
        }
        if self.agent.protocol == Protocol::Workflow {
            self.meter = Meter::of_nothing();
            self.record.estimated = false;
        } else {
            self.record.usage = self.worst_usage();
        }
        self.record.cost_nanos = self.price.map(|price| price.cost(&self.record.usage).nanos());
        self.ledger
            .open(&self.record)
            .map_err(|_| Error::Unavailable("the ledger cannot be written"))?;
        self.phase = Phase::Sent;
        Ok(())
    }

    fn worst_usage(&self) -> Usage {
        let Agent { protocol, hold_tokens, max_output_tokens, .. } = *self.agent;
        let assumed = match (protocol, self.hold.output) {
            (Protocol::OpenAi, held) => held.map(|held| held.min(USUAL_ANSWER)),
            (Protocol::A2a, None) => Some(hold_tokens.or(max_output_tokens).unwrap_or(USUAL_HOLD)),
            (_, held) => held,
        };
        let cap = self.prepared.chat.output_cap.or(assumed).unwrap_or(0);
        let cap = cap.min(max_output_tokens.unwrap_or(0).max(LONGEST_ANSWER));
        Usage::new(self.rough_input(), cap.saturating_mul(self.prepared.chat.choices))
    }

    pub(super) async fn settle(mut self, result: &Result<Answer<'_>, Error>) -> Charge {
        let error = result.as_ref().err();
        let has_failed =
            matches!(result, Ok(Answer::Ended(ending, _)) if ending.state == State::Failed);
        let agent_error = error.and_then(Error::of_agent);
        let may_have_worked =
            self.phase == Phase::Sent && agent_error.is_none_or(AgentError::may_have_worked);
        let outcome = match (error, agent_error) {
            (None, _) if has_failed => Outcome::Failed,
            (None, _) => Outcome::Ok,
            (_, Some(error)) if error.is_refusal() => Outcome::Refused,
            _ if !may_have_worked => Outcome::Unsent,
            (Some(Error::Deadline), _) | (_, Some(AgentError::TimedOut(..))) => Outcome::TimedOut,
            (Some(Error::BadOutput(..) | Error::Task(_)), _) | (_, Some(_)) => Outcome::Failed,
            (Some(_), None) => Outcome::Aborted,
        };
        self.record.latency_us = self.started.elapsed().as_micros() as u64;
        if let Some(error) = error.filter(|_| agent_error.is_some()) {
            self.blame(error);
        }
        let metered = match self.meter.reported() {
            Some(reported) => reported,
            // The task goes on at its agent after the gateway has stopped, as it would after a crash.
            None if may_have_worked
                && self.place.task.is_some()
                && matches!(error, Some(Error::Unavailable(_))) =>
            {
                Metered { usage: self.record.usage, estimated: true }
            }
            None if may_have_worked || self.meter.has_report() => self.estimate().await,
            None => Metered::default(),
        };
        self.close(outcome, metered)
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

    async fn estimate(&self) -> Metered {
        let (meter, request, counted) =
            (self.meter.clone(), ChatRequest::clone(&self.prepared.chat), self.counted_input);
        let estimate = with_tokenizer(move || {
            meter.estimate(|| counted.unwrap_or_else(|| request.count_input()))
        });
        estimate.await.unwrap_or_else(|| self.meter.rough_estimate(self.rough_input()))
    }

    fn rough_input(&self) -> u64 {
        self.counted_input.unwrap_or_else(|| self.prepared.chat.rough_input())
    }

    fn close(&mut self, outcome: Outcome, metered: Metered) -> Charge {
        let record = &mut self.record;
        (record.outcome, record.usage, record.estimated) =
            (outcome, metered.usage, metered.estimated);
        let cost = self.price.map(|price| {
            if record.is_chargeable() { price.cost(&metered.usage) } else { Usd::ZERO }
        });
        record.cost_nanos = cost.map(Usd::nanos);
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
            Phase::Sent => {
                self.close(Outcome::Aborted, self.meter.rough_estimate(self.rough_input()))
            }
            Phase::Settled => return,
        };
    }
}

/// A nested call counts as its root's, so that no caller gets more turns by going through an agent.
fn origin(work: &Work<'_>, agent: &Agent, request: &Arc<str>) -> Origin {
    let sender = work.sender;
    let (caller, user) = match sender.payer() {
        Some(payer) => (payer.caller, payer.user),
        None => {
            (Arc::clone(sender.identity.name()), sender.identity.user(work.user).map(Arc::from))
        }
    };
    // A background task outlasts the request that it came from.
    let tree = sender.tree.as_ref().filter(|_| !sender.is_task);
    Origin {
        caller,
        user,
        parent: tree.map(|(_, parent)| Arc::clone(parent)),
        delegating_request: agent.calls_others.then(|| Arc::clone(request)),
    }
}

/// How long a call may wait for other calls' holds: half of its time, so that it can still run.
fn patience(work: &Work<'_>, policy: &Policy) -> Duration {
    // A background task waits by itself, without its request in memory.
    if work.sender.is_task {
        return Duration::ZERO;
    }
    let until_deadline = work.sender.deadline.map(|end| end - tokio::time::Instant::now());
    work.time_left(policy).min(until_deadline.unwrap_or(Duration::MAX)) / 2
}

/// Whether another agent could get past this refusal. Holds are waited for first.
fn could_be_cheaper(refusal: &Refusal, agent: &Agent, ask: &Ask<'_>) -> bool {
    match refusal {
        Refusal::OverBudget(short) => short.scope == agent.account.scope || short.lacks_dollars(),
        Refusal::Held(short) => short.scope == agent.account.scope && !ask.patience.is_zero(),
        _ => false,
    }
}

/// Runs `count` off the I/O threads, a core's worth at a time. `None` if it crashed.
async fn with_tokenizer<T: Send + 'static>(
    count: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))
    });
    let turn = TURNS.acquire().await.ok()?;
    tokio::task::spawn_blocking(move || (count(), turn).0).await.ok()
}
