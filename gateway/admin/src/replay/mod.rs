//! Runs recorded requests through a proposed policy, and calls no agent.

mod outcome;

use std::sync::Arc;

use secrecy::ExposeSecret;
use usher_ledger::requests::{LoggedRequest, Purpose, Recording, target_name};
use usher_ledger::{CorrectedAttempt, FoundRequest, Kind, RequestStore, TextWanted};
use usher_pipeline::routing::{EncoderMeter, UserTurns, choose};
use usher_pipeline::{Error, Services, Snapshot, needs_of};
use usher_policies::{Policy, Usd};
use usher_protocol::{Request, Usage};
use usher_router::{Query, Stage};
use usher_store::Store;
use usher_store::time::ago_ms;

pub use self::outcome::{Change, Replay};
use self::outcome::{Effect, Priced};

pub const NOT_RECORDING: &str =
    "no requests are recorded; add `recording: {enabled: true}` to the policy";

/// The newest requests whose text is still kept.
pub async fn recorded(store: &Store, policy: &Policy, limit: usize) -> anyhow::Result<Vec<String>> {
    store.recorded(ago_ms(policy.retention.text), limit).await
}

/// The target of a recorded request under the policy in force. `None` if it cannot be routed again.
pub(crate) async fn route_again(
    found: &FoundRequest,
    services: &Services,
) -> Option<Result<Option<String>, Error>> {
    let snapshot = services.snapshot();
    let destination =
        Case::of(found, &snapshot.policy)?.destination_under(&snapshot, Some(services)).await;
    Some(destination.map(|to| to.name()).ok_or(Error::Unavailable("the router gave no answer")))
}

pub struct Trial<'a> {
    pub store: &'a Store,
    pub in_force: &'a Snapshot,
    pub proposed: &'a Snapshot,
    /// The running gateway, which pays a remote encoder. A command has none.
    pub services: Option<&'a Services>,
}

/// Where a request goes under one policy.
#[derive(Clone, PartialEq)]
enum Destination {
    Routed { agent: Arc<str>, skill: Option<Arc<str>> },
    Unrouted,
    Barred,
}

impl Destination {
    fn name(&self) -> Option<String> {
        let Self::Routed { agent, skill } = self else { return None };
        Some(target_name(agent, skill.as_deref()))
    }
}

/// A recorded request that can be routed again.
struct Case<'a> {
    logged: &'a LoggedRequest,
    recording: &'a Recording,
    request: Request,
    purpose: Purpose,
    call: Option<&'a CorrectedAttempt>,
}

impl Trial<'_> {
    /// One request at a time, so that live traffic keeps the encoder.
    pub async fn run(&self, ids: impl Iterator<Item = String>) -> anyhow::Result<Replay> {
        let text =
            TextWanted { since_ms: ago_ms(self.in_force.policy.retention.text), is_whole: true };
        let (mut replay, mut answers) = (Replay::default(), Answers::default());
        for id in ids {
            let found = self.store.request(id, text).await?;
            let compared =
                match found.as_ref().and_then(|found| Case::of(found, &self.in_force.policy)) {
                    Some(case) => self.compare(&case, &mut answers).await,
                    None => None,
                };
            let calls =
                found.iter().filter(|_| compared.is_some()).flat_map(|found| &found.attempts);
            replay.spent_usd =
                calls.filter_map(|call| call.cost).fold(replay.spent_usd, |sum, cost| sum + cost);
            replay.add(compared);
        }
        Ok(replay)
    }

    /// `None` if the encoder gave no answer.
    async fn compare(
        &self,
        case: &Case<'_>,
        answers: &mut Answers,
    ) -> Option<(Option<Change>, Priced)> {
        let (old, new) = (&self.in_force.policy, &self.proposed.policy);
        let (recorded, mut after) = (
            case.recorded_destination(),
            case.destination_under(self.proposed, self.services).await?,
        );
        // Once the proposal is itself in force, only the past is left to compare it with.
        let is_in_force = old.text.expose_secret() == new.text.expose_secret();
        let is_current = case.logged.policy_version == old.version
            || (case.was_judged() && case.could_recur(old));
        let before = if is_in_force || is_current {
            recorded.clone()
        } else {
            case.destination_under(self.in_force, self.services).await?
        };
        let is_barred = case.is_barred_from(&before, new) || after == Destination::Barred;
        // A judge or a cheaper agent made a choice that neither policy makes from the text alone.
        let could_stay = is_current && !is_barred && case.could_recur(new);
        if could_stay
            && after != before
            && case.destination_under(self.in_force, self.services).await? == after
        {
            after = before.clone();
        }

        let usage = case.usage(answers);
        let cost = |destination: &Destination, under: &Snapshot| match (destination, usage) {
            (Destination::Routed { .. }, Some(usage)) => {
                let agent = &under.policy.agents[agent_in(destination, &under.policy)?];
                let asked = case.call.and_then(|call| call.record.model.as_deref());
                let listed = asked.filter(|model| agent.models.contains_key(*model));
                let tariff = under.tariff(agent, None, listed.or(agent.usual_model()));
                let fees = case.call.and_then(|call| call.record.fees()).unwrap_or_default();
                Some(tariff.price_at(usage.input())?.cost(&usage) + fees)
            }
            _ => Some(Usd::ZERO),
        };
        let as_charged = case.call.filter(|_| is_in_force && !is_current).map(|call| call.cost);
        let priced = Priced {
            before: as_charged.unwrap_or_else(|| cost(&before, self.in_force)),
            after: cost(&after, self.proposed),
        };
        let change = effect(&before, &after, is_barred).map(|change| Change {
            request_id: Arc::clone(&case.logged.id),
            caller: Arc::clone(&case.logged.caller),
            text: case.recording.text.clone(),
            change,
            before: before.name(),
            after: after.name(),
            cost_before_usd: priced.before,
            cost_after_usd: priced.after,
        });
        Some((change, priced))
    }
}

fn effect(before: &Destination, after: &Destination, is_barred: bool) -> Option<Effect> {
    match (before, after) {
        (Destination::Routed { .. }, _) if is_barred => Some(Effect::LostAccess),
        (Destination::Routed { agent: old, .. }, Destination::Routed { agent: new, .. })
            if old != new =>
        {
            Some(Effect::ChangedAgent)
        }
        (Destination::Routed { .. }, Destination::Routed { .. }) => {
            (before != after).then_some(Effect::ChangedSkill)
        }
        (Destination::Routed { .. }, _) => Some(Effect::LostRoute),
        (_, Destination::Routed { .. }) => Some(Effect::GainedRoute),
        _ => None,
    }
}

/// The position in `policy` of the agent that takes the request.
fn agent_in(destination: &Destination, policy: &Policy) -> Option<usize> {
    let Destination::Routed { agent, .. } = destination else { return None };
    policy.agents.iter().position(|known| known.name() == agent)
}

/// The answers seen so far, which stand in for the one that an unrouted request never got.
#[derive(Default)]
struct Answers {
    count: u64,
    tokens: u64,
}

impl<'a> Case<'a> {
    fn of(found: &'a FoundRequest, policy: &Policy) -> Option<Self> {
        let recording = found.recording.as_ref()?;
        let purpose = recording.purpose(&found.request, policy);
        // A step goes where its workflow says.
        let request = recording.request(&found.request).filter(|_| purpose != Purpose::Step)?;
        let call = found.attempts.iter().rfind(|call| call.record.kind == Kind::Call);
        Some(Self { logged: &found.request, recording, request, purpose, call })
    }

    fn recorded_destination(&self) -> Destination {
        let routed = |agent| Destination::Routed { agent, skill: self.logged.skill.clone() };
        self.logged.agent.clone().map_or(Destination::Unrouted, routed)
    }

    fn was_judged(&self) -> bool {
        self.logged.stage.as_deref() == Some(Stage::Judge.name())
    }

    /// Whether `policy` still has the agent that took it, and any judge or `cheaper` that led there.
    fn could_recur(&self, policy: &Policy) -> bool {
        let Some(taker) = agent_in(&self.recorded_destination(), policy) else { return false };
        let hands_over = |chosen: &Arc<str>| {
            policy.agents.iter().any(|agent| agent.name() == chosen && agent.cheaper.is_some())
        };
        let stands_in = || policy.agents.iter().any(|agent| agent.cheaper == Some(taker));
        (!self.was_judged() || policy.routing.judge.is_some())
            && self
                .logged
                .reasons
                .instead_of
                .as_ref()
                .is_none_or(|chosen| hands_over(chosen) && stands_in())
    }

    async fn destination_under(
        &self,
        snapshot: &Snapshot,
        services: Option<&Services>,
    ) -> Option<Destination> {
        let Ok(sender) = self.recording.sender(self.logged, &snapshot.policy) else {
            return Some(Destination::Barred);
        };
        let turns = UserTurns(&self.request);
        let headers = self.recording.headers(&snapshot.policy);
        let meter =
            services.and_then(|services| EncoderMeter::for_gateway(services, &snapshot.policy));
        let query = Query {
            meter: EncoderMeter::for_router(&meter),
            model: self.request.model.as_deref(),
            owner: self.recording.context.owner.as_deref(),
            is_aside: self.recording.context.is_aside,
            headers: Some(&headers),
            needs: needs_of(&self.request),
            ..Query::new(&turns)
        };
        let chosen = choose(snapshot, Some(&sender), query).await;
        match EncoderMeter::finish(&meter, chosen).await.map(|decision| decision.target) {
            Ok(Some(target)) => {
                Some(Destination::Routed { agent: target.agent, skill: target.skill })
            }
            Err(Error::Forbidden(_)) => Some(Destination::Barred),
            Err(Error::Unavailable(_) | Error::Limit(_)) => None,
            Ok(None) | Err(_) => Some(Destination::Unrouted),
        }
    }

    /// Whether that agent or tool is still in `policy`, but no longer for this caller.
    fn is_barred_from(&self, destination: &Destination, policy: &Policy) -> bool {
        let caller = policy.callers.get(&*self.logged.caller);
        let (Destination::Routed { agent, skill }, Some(index), Some(caller)) =
            (destination, agent_in(destination, policy), caller)
        else {
            return false;
        };
        let tool = skill.as_deref().filter(|_| policy.agents[index].protocol.offers_tools());
        !caller.agents.contains(index) || tool.is_some_and(|tool| !caller.allows_tool(agent, tool))
    }

    /// What it uses wherever it goes, or `None` if it would not be charged.
    fn usage(&self, answers: &mut Answers) -> Option<Usage> {
        if let Some(CorrectedAttempt { record, .. }) = self.call {
            *answers = Answers {
                count: answers.count + 1,
                tokens: answers.tokens.saturating_add(record.usage.output),
            };
            return record.is_chargeable().then_some(record.usage);
        }
        let wanted_an_agent = self.logged.agent.is_none() && self.purpose != Purpose::Route;
        wanted_an_agent.then(|| {
            Usage::new(self.request.index.rough_input(), answers.tokens / answers.count.max(1))
        })
    }
}
