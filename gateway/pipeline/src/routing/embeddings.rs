//! Admits each call to a remote encoder, and writes it in the ledger: on the account of the caller
//! whose request needs it, or else on the gateway's own.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use usher_ledger::{Kind, Ledger, Outcome, Record};
use usher_limiter::{Ask, Hold, Input, Limiter, Origin, Output, Refusal, Settlement};
use usher_policies::{Account, Policy, Price, Usd};
use usher_protocol::{Usage, tokens};
use usher_router::encoder::{Charge, Meter, RemoteCall, RemoteOutcome};
use usher_router::{Judge, JudgePrompt};
use uuid::Uuid;

use super::affordability::{self, Search};
use crate::snapshot::IndexSpend;
use crate::{Context, Error, Sender, Services};

/// The ledger's `agent` for an embedding.
const ENCODER: &str = "(encoder)";
/// The ledger's `caller` for a call that no caller's request needed.
pub(crate) const GATEWAY: &str = "(gateway)";
/// How long an embedding waits for other calls' holds.
const PATIENCE: Duration = Duration::from_secs(30);
/// What an encoder may add to a text, such as the marks of its start and end.
const ADDED_TOKENS: u64 = 8;

/// Meters the embeddings of one request.
pub struct EncoderMeter<'a> {
    services: &'a Services,
    price: Option<Price>,
    accounts: Vec<Account>,
    origin: Origin,
    /// What all its records share. The id is the request's.
    template: Record,
    /// For a caller: what it must be able to pay for, before anything is spent on finding that.
    purpose: Option<(Context<'a>, &'a Sender, Search<'a>)>,
    affordable: OnceCell<Result<(), Refusal>>,
    calls: AtomicU32,
    refusal: Mutex<Option<Error>>,
    cost: Arc<Mutex<Option<Usd>>>,
}

impl<'a> EncoderMeter<'a> {
    /// `None` unless the policy's encoder is remote.
    pub fn for_caller(
        context: Context<'a>,
        sender: &'a Sender,
        search: Search<'a>,
        request_id: &Arc<str>,
    ) -> Option<Box<Self>> {
        let policy = &context.snapshot.policy;
        let mut meter = Self::for_gateway(context.services, policy)?;
        let identity = &sender.identity;
        let claimed_user = match search {
            Search::Agent(request) => request.user.as_deref(),
            Search::Tool => None,
        };
        let mut accounts: Vec<_> = identity.accounts(claimed_user).collect();
        for payer in sender.roots_accounts().chain([policy.gateway.clone()]) {
            if accounts.iter().all(|own| own.scope != payer.scope) {
                accounts.push(payer);
            }
        }
        meter.accounts = accounts.iter().map(budgets_of).collect();
        let tags = sender.tags();
        meter.template = Record {
            id: request_id.to_string(),
            root: Arc::clone(sender.tree.as_ref().map_or(request_id, |(root, _)| &root.id)),
            parent: Some(request_id.to_string()),
            payer: sender.payer().map(Box::new),
            caller: Arc::clone(identity.name()),
            caller_id: identity.caller.distinct_id(),
            team: identity.team.as_ref().map(|team| Arc::clone(&team.scope.name)),
            user: identity.user(claimed_user).map(Arc::from),
            issuer: identity.user_issuer().cloned(),
            key: identity.key.clone(),
            tags: tags.deliberate,
            metadata_tags: tags.from_metadata,
            ..gateways_record(policy)
        };
        meter.origin = Origin {
            caller: Arc::clone(identity.name()),
            user: meter.template.user.clone(),
            // The call that this is nested in holds the same budgets, and must not be waited for.
            parent: sender.tree.as_ref().map(|(_, parent)| Arc::clone(parent)),
            delegating_request: None,
        };
        meter.purpose = Some((context, sender, search));
        Some(meter)
    }

    /// For an operator's trial of `policy`, which may be a draft. `None` unless its encoder is remote.
    pub fn for_gateway(services: &'a Services, policy: &Policy) -> Option<Box<Self>> {
        policy.routing.remote.as_ref()?;
        Some(Box::new(Self {
            services,
            price: policy.encoder_price,
            accounts: vec![budgets_of(&services.snapshot().policy.gateway)],
            origin: Origin { caller: GATEWAY.into(), ..Origin::default() },
            template: gateways_record(policy),
            purpose: None,
            affordable: OnceCell::new(),
            calls: AtomicU32::new(0),
            refusal: Mutex::default(),
            cost: Arc::default(),
        }))
    }

    /// Refuses a caller whose budgets could pay for no agent, unless the encoder is free.
    pub async fn check_budgets(&self) -> Result<(), Error> {
        let is_free = self.price == Some(Price::default());
        let Some((context, sender, search)) = self.purpose.filter(|_| !is_free) else {
            return Ok(());
        };
        let check =
            || affordability::check(context, &sender.identity.caller, &self.accounts, search);
        Ok(self.affordable.get_or_init(check).await.clone()?)
    }

    /// What the embeddings so far cost, if there were any and the encoder has a price.
    pub fn cost(&self) -> Option<Usd> {
        *self.cost.lock()
    }

    /// For a query's `meter`.
    pub fn for_router(meter: &Option<Box<Self>>) -> Option<&dyn Meter> {
        meter.as_deref().map(|meter| meter as &dyn Meter)
    }

    /// Ends a request's use of the encoder. If the meter refused, that outranks the router's `result`.
    pub async fn finish<T>(
        meter: &Option<Box<Self>>,
        result: Result<T, impl Into<Error>>,
    ) -> Result<T, Error> {
        let result = result.map_err(Into::into);
        let Some(meter) = meter else { return result };
        if meter.services.peers.are_possible() && meter.calls.load(Relaxed) > 0 {
            Box::pin(meter.services.limiter.local.share_settlements(&meter.accounts)).await;
        }
        meter.refusal.lock().take().map_or(result, Err)
    }

    fn keep_refusal<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|refusal| *self.refusal.lock() = Some(refusal)).ok()
    }

    async fn open(&self, text: &str) -> Result<Embedding, Error> {
        self.check_budgets().await?;
        // An unknown price is not nothing, so a budget must have something left.
        let unknown = Price { per_call: Usd::from_nanos(1), ..Price::default() };
        let ask = Ask {
            origin: self.origin.clone(),
            input: Input::Counted(text.len() as u64 + ADDED_TOKENS),
            price: self.price.unwrap_or(unknown),
            patience: PATIENCE,
            ..empty_ask(&self.accounts)
        };
        let hold = self.services.limiter.admit(&ask).await?;
        if hold.fence.is_closed() {
            return Err(Error::Unavailable("this replica lost its lease before the call was sent"));
        }
        let mut record = Record {
            id: record_id(&self.template.id, self.calls.fetch_add(1, Relaxed) + 1),
            at_ms: hold.at.as_millisecond(),
            ..self.template.clone()
        };
        let estimate = estimate(&[text]);
        set_usage(&mut record, Outcome::Interrupted, None, estimate, self.price);
        let ledger = Arc::clone(&self.services.ledger);
        ledger.open(&record).map_err(|_| Error::Unavailable("the ledger cannot be written"))?;
        Ok(Embedding {
            ledger,
            hold,
            record,
            price: self.price,
            estimate,
            call: RemoteCall { outcome: RemoteOutcome::Unsent, tokens: None },
            started: Instant::now(),
            cost: Arc::clone(&self.cost),
        })
    }
}

#[async_trait]
impl Meter for EncoderMeter<'_> {
    async fn admit(&self, text: &str) -> Option<Box<dyn Charge>> {
        Some(Box::new(self.keep_refusal(self.open(text).await)?))
    }
}

/// A judge that a spent caller cannot reach with a text whose embedding is cached.
pub(crate) struct CheckedJudge<'a> {
    pub(crate) judge: &'a dyn Judge,
    pub(crate) meter: Option<&'a EncoderMeter<'a>>,
}

#[async_trait]
impl Judge for CheckedJudge<'_> {
    async fn ask(&self, prompt: JudgePrompt) -> Option<String> {
        if let Some(meter) = self.meter {
            meter.keep_refusal(meter.check_budgets().await)?;
        }
        self.judge.ask(prompt).await
    }
}

/// One admitted call. It is settled when it is dropped.
struct Embedding {
    ledger: Arc<Ledger>,
    hold: Hold,
    record: Record,
    price: Option<Price>,
    estimate: u64,
    call: RemoteCall,
    started: Instant,
    /// That of all its request's embeddings.
    cost: Arc<Mutex<Option<Usd>>>,
}

impl Charge for Embedding {
    fn settle(mut self: Box<Self>, call: RemoteCall) {
        self.call = call;
    }
}

impl Drop for Embedding {
    fn drop(&mut self) {
        let record = &mut self.record;
        set_usage(record, outcome_of(self.call), self.call.tokens, self.estimate, self.price);
        record.latency_us = self.started.elapsed().as_micros() as u64;
        let position = self.ledger.close(record);
        self.hold.settle(Settlement { spend: record.spend(), position });
        let mut sum = self.cost.lock();
        *sum = record.cost().map(|cost| cost + sum.unwrap_or_default());
    }
}

/// For a gateway that is starting, and so has read no budget yet.
impl IndexSpend for Ledger {
    fn record(&self, policy: &Policy, texts: &[&str], call: RemoteCall) {
        self.close(&index_record(policy, texts, call));
    }
}

impl IndexSpend for Services {
    fn record(&self, policy: &Policy, texts: &[&str], call: RemoteCall) {
        // An empty hold always fits, and settling it keeps the budget's counter in step.
        let accounts = [budgets_of(&self.snapshot().policy.gateway)];
        let hold = Handle::current().block_on(self.limiter.admit(&empty_ask(&accounts)));
        let record = index_record(policy, texts, call);
        let position = self.ledger.close(&record);
        if let Ok(mut hold) = hold {
            hold.settle(Settlement { spend: record.spend(), position });
        }
    }
}

fn index_record(policy: &Policy, texts: &[&str], call: RemoteCall) -> Record {
    let mut record = gateways_record(policy);
    record.id = record_id(&record.id, 1);
    set_usage(&mut record, outcome_of(call), call.tokens, estimate(texts), policy.encoder_price);
    record
}

/// An embedding is part of its request, and so draws on no rate.
fn budgets_of(account: &Account) -> Account {
    let without_rates = account.with(|limits| {
        limits.requests = None;
        limits.tokens = None;
        limits.concurrent = None;
    });
    Account { paced: true, ..without_rates }
}

fn empty_ask(accounts: &[Account]) -> Ask<'_> {
    Ask {
        accounts,
        origin: Origin::default(),
        input: Input::Counted(0),
        output: Output::Capped(0),
        max_output: None,
        choices: 1,
        price: Price::default(),
        patience: Duration::ZERO,
    }
}

/// These sort before the request's attempts, the last of which its id stands for.
fn record_id(request_id: &str, number: u32) -> String {
    format!("{request_id}.0e{number}")
}

/// A record of the gateway's own spend, with a new request id and no usage.
fn gateways_record(policy: &Policy) -> Record {
    let id = Uuid::now_v7().to_string();
    Record {
        root: id.as_str().into(),
        id,
        kind: Kind::Embedding,
        parent: None,
        payer: None,
        attempt: 0,
        at_ms: Timestamp::now().as_millisecond(),
        caller: GATEWAY.into(),
        caller_id: None,
        team: None,
        user: None,
        issuer: None,
        key: None,
        tags: Default::default(),
        metadata_tags: Default::default(),
        agent: ENCODER.into(),
        model: policy.routing.model.as_deref().map(Arc::from),
        skill: None,
        stage: Kind::Embedding.name().to_owned(),
        score: 1.0,
        outcome: Outcome::Unsent,
        usage: Usage::default(),
        estimated: false,
        cost_nanos: None,
        price: policy.encoder_price.map(|price| price.to_string().into()),
        policy_version: Arc::clone(&policy.version),
        latency_us: 0,
        note: None,
    }
}

fn estimate(texts: &[&str]) -> u64 {
    texts.iter().map(|text| tokens::rough(text.len() as u64).max(1)).sum()
}

fn outcome_of(call: RemoteCall) -> Outcome {
    match call.outcome {
        RemoteOutcome::Answered => Outcome::Ok,
        RemoteOutcome::Unsent => Outcome::Unsent,
        RemoteOutcome::Refused => Outcome::Refused,
        RemoteOutcome::TimedOut => Outcome::TimedOut,
        RemoteOutcome::Failed => Outcome::Failed,
    }
}

fn set_usage(
    record: &mut Record,
    outcome: Outcome,
    reported: Option<u64>,
    estimate: u64,
    price: Option<Price>,
) {
    let is_billed = outcome.is_billed();
    record.outcome = outcome;
    record.usage = Usage::new(if is_billed { reported.unwrap_or(estimate) } else { 0 }, 0);
    record.estimated = is_billed && reported.is_none();
    let cost = |price: Price| if is_billed { price.cost(&record.usage) } else { Usd::ZERO };
    record.cost_nanos = price.map(cost).map(Usd::nanos);
}
