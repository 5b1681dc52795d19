//! How each step adds to what is known of a request, and reads it back.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use usher_agents::Usage;
use usher_agents::openai::ChatRequest;
use usher_policies::limiter::Gauges;
use usher_policies::{Identity, Usd};
use usher_router::{Decision, Target};

use super::attempt::Charge;
use super::facts::Facts;
use super::{Error, Exchange, Sender};
use crate::requests::Recording;
use crate::telemetry::Span;

/// The headers that a repeat of a request gets from the first.
const ROUTE_HEADERS: [&str; 8] = [
    "x-usher-agent",
    "x-usher-skill",
    "x-usher-stage",
    "x-usher-score",
    "x-usher-version",
    "x-usher-instead-of",
    "x-usher-task-id",
    "x-usher-task-state",
];

impl Exchange<'_> {
    fn facts(&mut self) -> &mut Facts {
        &mut self.progress.facts
    }

    pub(crate) fn span(&self) -> &Span {
        &self.progress.facts.span
    }

    pub(crate) fn id(&self) -> &Arc<str> {
        &self.progress.facts.id
    }

    pub(crate) fn cost(&self) -> Option<Usd> {
        self.progress.facts.cost()
    }

    pub(crate) fn target(&self) -> Option<&Target> {
        self.progress.facts.target.as_ref()
    }

    /// That of the last attempt.
    pub(crate) fn usage(&self) -> Usage {
        let facts = &self.progress.facts;
        facts.charge.map_or(facts.tasks_usage, |charge| charge.metered.usage)
    }

    /// How many attempts were admitted.
    pub(crate) fn attempts(&self) -> u32 {
        self.progress.facts.attempts
    }

    /// What the task that answered it has used. That is charged and logged with the task's own calls.
    pub(crate) fn note_task(&mut self, usage: Usage, cost: Option<Usd>, has_begun: bool) {
        let cost = cost.map(|cost| cost + self.cost().unwrap_or_default());
        cost.inspect(|cost| self.add_header("x-usher-cost-usd", &cost.to_string()));
        (self.facts().tasks_usage, self.facts().has_run) = (usage, has_begun);
    }

    /// The request has become the task `id`, which may run whatever becomes of the request.
    pub(crate) fn note_accepted(&mut self, id: &str) {
        self.add_header("x-usher-task-id", id);
        self.facts().has_run = true;
    }

    /// Whether an agent may have started on it.
    pub(crate) fn has_run(&self) -> bool {
        self.progress.facts.has_run
    }

    /// Adds a header to the reply, if its head has not gone out.
    pub(crate) fn add_header(&mut self, name: &str, value: &str) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            self.facts().more_headers.insert(name, value);
        }
    }

    pub(super) fn route_headers(&self) -> Vec<(String, String)> {
        let headers = self.progress.facts.headers();
        let read =
            |name: &&str| Some(((*name).to_owned(), headers.get(*name)?.to_str().ok()?.to_owned()));
        ROUTE_HEADERS.iter().filter_map(read).collect()
    }

    pub(super) fn note_repeat(&mut self, route_headers: Vec<(String, String)>) {
        route_headers.iter().for_each(|(name, value)| self.add_header(name, value));
        self.add_header("x-usher-repeat", "true");
    }

    /// An error that the caller is told of in a successful reply.
    pub(crate) fn note_error(&mut self, error: Error) {
        self.facts().error = Some(Box::new(error));
    }

    pub(super) fn note_identity(&mut self, identity: &Identity) {
        let facts = self.facts();
        facts.caller = Some(Arc::clone(identity.name()));
        facts.team = identity.team.as_ref().map(|team| Arc::clone(&team.scope.name));
        facts.user.clone_from(&identity.verified_user);
    }

    pub(super) fn note_work(&mut self) {
        self.facts().asks_for_work = true;
    }

    pub(super) fn note_sender(&mut self, sender: &Sender) {
        self.progress.deadline = sender.deadline;
        self.facts().tree =
            sender.tree.as_ref().map(|(root, parent)| (Arc::clone(&root.id), Arc::clone(parent)));
    }

    pub(super) fn note_user(&mut self, identity: &Identity, claimed: Option<&str>) {
        self.facts().user = identity.user(claimed).map(Arc::from);
    }

    pub(super) fn note_request(
        &mut self,
        identity: &Identity,
        request: &ChatRequest,
        owner: Option<&str>,
    ) {
        let context = self.context;
        self.note_user(identity, request.user.as_deref());
        let record = || Box::new(Recording::new(request, context.headers, identity, owner));
        self.facts().recording = context.snapshot.policy.is_recording.then(record);
    }

    /// `reply` runs only if the request is being recorded.
    pub(super) fn note_reply(&mut self, reply: impl FnOnce() -> String) {
        if let Some(recording) = &mut self.facts().recording {
            recording.set_reply(&reply());
        }
    }

    pub(super) fn note_gauges(&mut self, gauges: Gauges) {
        self.facts().gauges.merge(gauges);
    }

    pub(super) fn note_decision(&mut self, decision: &Decision, judge_cost: Option<Usd>) {
        let facts = self.facts();
        facts.earlier_cost = judge_cost;
        facts.target.clone_from(&decision.target);
        facts.decision = Some(decision.clone());
    }

    pub(super) fn note_takeover(&mut self, by: &Target) {
        let facts = self.facts();
        let chosen = facts.target.replace(by.clone()).map(|chosen| chosen.agent);
        facts.instead_of = facts.instead_of.take().or(chosen);
    }

    pub(super) fn note_added_cap(&mut self, cap: Option<u64>) {
        self.facts().added_cap = cap;
    }

    pub(super) fn note_endpoint(
        &mut self,
        version: Option<Arc<str>>,
        schema_version: Option<&str>,
    ) {
        self.facts().version = version;
        schema_version
            .inspect(|version| self.add_header(super::facts::SCHEMA_VERSION.as_str(), version));
    }

    pub(super) fn note_charge(&mut self, charge: Charge) {
        let facts = self.facts();
        facts.attempts += 1;
        facts.has_run |= charge.outcome.may_have_run();
        if let Some(cost) = facts.charge.replace(charge).and_then(|earlier| earlier.cost) {
            facts.earlier_cost = Some(cost + facts.earlier_cost.unwrap_or_default());
        }
    }
}
