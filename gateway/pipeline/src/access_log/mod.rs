//! What is known of one request so far. Each stage adds to it, the reply's headers tell it, and it is
//! reported when the request ends.

mod kind;
mod record;

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use usher_guards::Hit;
use usher_ledger::Kind;
use usher_ledger::requests::Recording;
use usher_limiter::Gauges;
use usher_policies::{Identity, Usd};
use usher_protocol::Usage;
use usher_router::{Decision, Target};

pub use self::kind::RequestKind;
pub(crate) use self::record::{AccessRecord, Charge};
use crate::delegation::Root;
use crate::headers::SCHEMA_VERSION;
use crate::{Error, Sender};
use usher_telemetry::Span;

/// The headers that a repeat of a request gets from the first.
const ROUTE_HEADERS: [&str; 13] = [
    "x-usher-agent",
    "x-usher-skill",
    "x-usher-stage",
    "x-usher-score",
    "x-usher-version",
    "x-usher-instead-of",
    "x-usher-other-parts",
    "x-usher-parts",
    "x-usher-failed-parts",
    "x-usher-guards",
    "x-usher-context",
    "x-usher-task-id",
    "x-usher-task-state",
];

/// A handle to one request's record. A frontend and the pipeline each hold one.
#[derive(Clone)]
pub struct AccessLog(Arc<Shared>);

struct Shared {
    id: Arc<str>,
    kind: RequestKind,
    began: Instant,
    span: Span,
    record: Mutex<AccessRecord>,
    /// For a call within a request: that request's log.
    parent: Option<AccessLog>,
}

/// Reading.
impl AccessLog {
    pub(crate) fn new(id: Arc<str>, kind: RequestKind, span: Span) -> Self {
        Self(Arc::new(Shared {
            id,
            kind,
            began: Instant::now(),
            span,
            record: Mutex::default(),
            parent: None,
        }))
    }

    /// For a call that is part of this request, and is never reported by itself.
    pub(crate) fn child(&self, span: &Span) -> Self {
        Self(Arc::new(Shared {
            id: Arc::clone(self.id()),
            kind: RequestKind::OTHER,
            began: Instant::now(),
            span: span.clone(),
            record: Mutex::default(),
            parent: Some(self.root().clone()),
        }))
    }

    fn root(&self) -> &Self {
        self.0.parent.as_ref().unwrap_or(self)
    }

    pub(crate) fn record(&self) -> MutexGuard<'_, AccessRecord> {
        self.0.record.lock()
    }

    pub fn id(&self) -> &Arc<str> {
        &self.0.id
    }

    pub fn span(&self) -> &Span {
        &self.0.span
    }

    pub(crate) fn kind(&self) -> RequestKind {
        self.0.kind
    }

    pub(crate) fn began(&self) -> Instant {
        self.0.began
    }

    pub fn cost(&self) -> Option<Usd> {
        self.record().cost()
    }

    pub fn decision(&self) -> Option<Decision> {
        self.record().decision.clone()
    }

    /// The agent that has the request now.
    pub fn target(&self) -> Option<Target> {
        self.record().target.clone()
    }

    /// That of the last attempt.
    pub fn usage(&self) -> Usage {
        let record = self.record();
        record.charge.map_or(record.tasks_usage, |charge| charge.metered.usage)
    }

    pub fn is_estimated(&self) -> bool {
        self.record().charge.is_some_and(|charge| charge.metered.estimated)
    }

    /// How many attempts were admitted.
    pub fn attempts(&self) -> u32 {
        self.record().attempts
    }

    /// Whether an agent may have started on it.
    pub fn has_run(&self) -> bool {
        self.record().has_run
    }

    /// The reply's headers.
    pub fn headers(&self) -> HeaderMap {
        self.record().headers(self.id())
    }

    pub(crate) fn route_headers(&self) -> Vec<(String, String)> {
        let headers = self.headers();
        let read =
            |name: &&str| Some(((*name).to_owned(), headers.get(*name)?.to_str().ok()?.to_owned()));
        ROUTE_HEADERS.iter().filter_map(read).collect()
    }
}

/// Writing.
impl AccessLog {
    /// Adds a header to the reply, if its head has not gone out.
    pub fn add_header(&self, name: &str, value: &str) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            self.record().more_headers.insert(name, value);
        }
    }

    /// Adds the headers that say which limit `error` met, and whether to try again.
    pub fn add_advice(&self, error: &Error) {
        let mut record = self.record();
        record.gauges.merge(error.gauges());
        let mut advice = HeaderMap::new();
        error.add_headers(record.has_run, &mut advice);
        advice.extend(std::mem::take(&mut record.more_headers));
        record.more_headers = advice;
    }

    /// What the task that answered it has used. That is charged and logged with the task's own calls.
    pub fn note_task(&self, usage: Usage, cost: Option<Usd>, has_begun: bool) {
        let cost = cost.map(|cost| cost + self.cost().unwrap_or_default());
        cost.inspect(|cost| self.add_header("x-usher-cost-usd", &cost.to_string()));
        let mut record = self.record();
        record.tasks_usage = usage;
        record.has_run = has_begun;
    }

    /// The request has become the task `id`, which may run whatever becomes of the request.
    pub fn note_accepted(&self, id: &str) {
        self.add_header("x-usher-task-id", id);
        self.note_running();
    }

    /// Its work has begun, and goes on without its caller.
    pub fn note_running(&self) {
        self.record().has_run = true;
    }

    pub(crate) fn note_repeat(&self, route_headers: Vec<(String, String)>) {
        route_headers.iter().for_each(|(name, value)| self.add_header(name, value));
        self.add_header("x-usher-repeat", "true");
    }

    /// An error that the caller is told of in a successful reply.
    pub fn note_error(&self, error: Error) {
        self.record().error = Some(Box::new(error));
    }

    pub(crate) fn note_identity(&self, identity: &Identity) {
        let mut record = self.record();
        record.caller = Some(Arc::clone(identity.name()));
        record.team = identity.team.as_ref().map(|team| Arc::clone(&team.scope.name));
        record.user.clone_from(&identity.verified_user);
        record.key.clone_from(&identity.key);
        record.tags.deliberate = identity.caller.tags.clone();
    }

    pub(crate) fn note_work(&self) {
        self.record().asks_for_work = true;
    }

    pub(crate) fn note_sender(&self, sender: &Sender) {
        let ids =
            |(root, parent): &(Arc<Root>, Arc<str>)| (Arc::clone(&root.id), Arc::clone(parent));
        let mut record = self.record();
        record.tree = sender.tree.as_ref().map(ids);
        record.tags = sender.tags();
    }

    pub(crate) fn note_user(&self, identity: &Identity, claimed: Option<&str>) {
        self.record().user = identity.user(claimed).map(Arc::from);
    }

    pub(crate) fn note_recording(&self, recording: Recording) {
        self.record().recording = Some(Box::new(recording));
    }

    /// `reply` runs only if the request is being recorded.
    pub(crate) fn note_reply(&self, reply: impl FnOnce() -> String) {
        if let Some(recording) = &mut self.record().recording {
            recording.set_reply(&reply());
        }
    }

    pub(crate) fn note_gauges(&self, gauges: Gauges) {
        self.record().gauges.merge(gauges);
    }

    /// Has `edit` change the recording, if there is one, or drop it by returning false.
    pub(crate) fn edit_recording(&self, edit: impl FnOnce(&mut Recording) -> bool) {
        self.record().recording.take_if(|recording| !edit(recording));
    }

    /// Adds the cost of an encoder, or of a call of Usher's own.
    pub(crate) fn add_cost(&self, cost: Option<Usd>) {
        let sum = &mut self.root().record().earlier_cost;
        *sum = cost.into_iter().chain(*sum).reduce(|cost, sum| cost + sum);
    }

    /// Numbers a request's own calls of one kind, from 0.
    pub(crate) fn next_number(&self, kind: Kind) -> u32 {
        let kinds = &mut self.root().record().ancillary_calls;
        let earlier = kinds.iter().filter(|own| **own == kind).count();
        kinds.push(kind);
        earlier as u32
    }

    /// Returns whether the request had no such hit before.
    pub(crate) fn note_hit(&self, hit: &Hit) -> bool {
        let hits = &mut self.root().record().guard_hits;
        let is_new = !hits.contains(hit);
        hits.extend(is_new.then(|| hit.clone()));
        is_new
    }

    pub(crate) fn note_cached(&self) {
        self.record().is_cached = true;
    }

    pub(crate) fn note_summarised(&self) {
        self.root().record().is_summarised = true;
    }

    pub(crate) fn note_decision(&self, decision: Decision) {
        let mut record = self.record();
        record.target.clone_from(&decision.target);
        record.decision = Some(decision);
    }

    /// Each part of its message goes to its own agent.
    pub(crate) fn note_split(&self, is_streamed: bool) {
        let mut record = self.record();
        record.is_split = true;
        record.is_cost_partial = is_streamed;
    }

    /// Adds what one part of a split message has used.
    pub(crate) fn note_part(&self, part: &Self) {
        let part = std::mem::take(&mut *part.record());
        let Some(mut charge) = part.charge else { return };
        if let Some(earlier) = self.record().charge {
            charge.metered.usage = charge.metered.usage.plus(earlier.metered.usage);
            charge.metered.estimated |= earlier.metered.estimated;
        }
        charge.cost = part.cost();
        self.note_charge(charge);
        let mut record = self.record();
        record.attempts += part.attempts - 1;
        record.has_run |= part.has_run;
        record.gauges.merge(part.gauges);
    }

    pub(crate) fn note_takeover(&self, by: &Target) {
        let mut record = self.record();
        let chosen = record.target.replace(by.clone()).map(|chosen| chosen.agent);
        record.instead_of = record.instead_of.take().or(chosen);
    }

    pub(crate) fn note_added_cap(&self, cap: Option<u64>) {
        self.record().added_cap = cap;
    }

    pub(crate) fn note_endpoint(&self, version: Option<Arc<str>>, schema_version: Option<&str>) {
        self.record().version = version;
        schema_version.inspect(|version| self.add_header(SCHEMA_VERSION.as_str(), version));
    }

    pub(crate) fn note_charge(&self, charge: Charge) {
        let mut record = self.record();
        record.attempts += 1;
        record.has_run |= charge.outcome.may_have_run();
        if let Some(cost) = record.charge.replace(charge).and_then(|earlier| earlier.cost) {
            record.earlier_cost = Some(cost + record.earlier_cost.unwrap_or_default());
        }
    }
}
