//! A routing decision that is stored with a task, and carried out later, under the policy of that time.

use serde::{Deserialize, Serialize};
use usher_ledger::Kind;
use usher_ledger::requests::Recording;
use usher_protocol::Part;
use usher_router::{Decision, Stage, Target};

use crate::attempt::prepare;
use crate::route::Route;
use crate::routing::{check_route, named_server};
use crate::{AccessLog, Context, Error, Exchange, RequestKind, Sender, Snapshot, Turn};

const STAGES: [Stage; 7] = [
    Stage::Explicit,
    Stage::Rule,
    Stage::Similarity,
    Stage::Classifier,
    Stage::Conversation,
    Stage::Judge,
    Stage::Fallback,
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// `agent` or `agent/skill`.
    pub target: String,
    /// The end user that the request names.
    pub user: Option<String>,
    kind: Kind,
    stage: String,
    score: f32,
    is_tool_call: bool,
    version: Option<String>,
}

/// Whether an agent could take a call now, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    Free,
    Full,
    Down,
}

impl Room {
    /// Of an agent alone, with no stand-in.
    pub fn at(snapshot: &Snapshot, target: &Target, endpoint: Option<&str>) -> Self {
        let pool = &snapshot.pools[target.agent_index];
        let is_up = match endpoint {
            // An endpoint that is gone will not return, which the call must find out.
            Some(id) => pool.endpoint(id).map(|endpoint| !endpoint.health.is_out()),
            None => Some(pool.has_untried(&[]) && !snapshot.is_unheard(target.agent_index)),
        };
        match is_up.filter(|_| !snapshot.is_workflow(target)) {
            Some(false) => Self::Down,
            Some(true) if !pool.has_room(endpoint) => Self::Full,
            _ => Self::Free,
        }
    }
}

/// An A2A agent's skills are on its card, so a policy that misnames one cannot be refused at load.
fn check_skill(snapshot: &Snapshot, target: &Target) -> Result<(), Error> {
    let (index, agent) = (target.agent_index, &target.agent);
    let is_unknown = |skill: &&str| {
        !snapshot.protocol_of(target).offers_tools()
            && !snapshot.skills[index].skills.contains_key(*skill)
    };
    match target.skill.as_deref().filter(is_unknown) {
        Some(_) if snapshot.lacks_manifest(index) => Err(Error::Out(agent.clone())),
        Some(skill) => Err(Error::NotFound(format!("agent `{agent}` has no skill `{skill}`"))),
        None => Ok(()),
    }
}

impl Plan {
    /// That of a request that has been routed. What its agent could never take is refused now.
    pub fn of(exchange: &Exchange<'_>) -> Result<Self, Error> {
        let route = exchange.route()?;
        match prepare(exchange.context, route) {
            Ok(_) | Err(Error::Out(_)) => Ok(Self {
                target: route.target.to_string(),
                user: route.user.map(str::to_owned),
                kind: Kind::Call,
                stage: route.stage.name().to_owned(),
                score: route.score,
                is_tool_call: route.is_tool_call,
                version: route.version.clone(),
            }),
            Err(error) => Err(error),
        }
    }

    /// Refuses a routed request that its caller's budgets could never pay for.
    pub async fn check_budgets(exchange: &Exchange<'_>) -> Result<(), Error> {
        Ok(check_route(exchange.context, exchange.route()?).await?)
    }

    /// That of one of its steps.
    pub fn for_step(&self, target: &str) -> Self {
        Self {
            target: target.to_owned(),
            user: self.user.clone(),
            kind: Kind::Step,
            stage: Stage::Explicit.name().to_owned(),
            score: 1.0,
            is_tool_call: false,
            version: None,
        }
    }

    pub fn agent(&self) -> &str {
        self.target.split('/').next().unwrap_or_default()
    }

    pub fn is_step(&self) -> bool {
        self.kind == Kind::Step
    }

    pub fn stage(&self) -> Stage {
        STAGES.into_iter().find(|stage| stage.name() == self.stage).unwrap_or(Stage::Explicit)
    }

    /// Its agent, if `sender` may still use it. One that is gone may register again.
    pub fn authorise(&self, snapshot: &Snapshot, sender: &Sender) -> Result<Target, Error> {
        let target =
            snapshot.target(&self.target).ok_or_else(|| Error::Out(self.agent().into()))?;
        if !self.is_step() || snapshot.policy.open_agents.contains(target.agent_index) {
            Error::unless_allowed(&sender.identity, &target)?;
            named_server(snapshot, &sender.identity, Some(&self.target))?;
        }
        if self.is_step() {
            check_skill(snapshot, &target)?;
        }
        Ok(target)
    }

    /// At its agent or, while that is down, at one that could stand in.
    pub fn room(&self, snapshot: &Snapshot, sender: &Sender) -> Room {
        // The real request is not in memory. If a stand-in cannot take it, the call finds that out.
        let turn = Turn::internal(Vec::new(), None);
        let route = match self.route(snapshot, sender, &turn, 1) {
            Ok(route) => route,
            Err(Error::Out(_)) => return Room::Down,
            Err(_) => return Room::Free,
        };
        let others = route.stand_ins(snapshot).map(|other| Room::at(snapshot, &other, None));
        let mut rooms = [Room::at(snapshot, &route.target, None)].into_iter().chain(others);
        rooms.find(|room| *room != Room::Down).unwrap_or(Room::Down)
    }

    /// Gives `exchange` its route, as the attempt with this number.
    pub fn apply_to<'a>(&'a self, exchange: &mut Exchange<'a>, attempt: u32) -> Result<(), Error> {
        let Exchange { context, sender, turn, log, .. } = &*exchange;
        let identity = &sender.identity;
        self.introduce(sender, log);
        if self.is_step() && context.snapshot.policy.is_recording {
            log.note_recording(Recording::new(&turn.request, context.headers, identity, None));
        }
        let route = self.route(context.snapshot, sender, turn, attempt)?;
        log.note_decision(Decision::given(route.stage, route.target.clone(), route.score));
        log.record().step_of = self.is_step().then(|| route.stage_name());
        exchange.route = Some(route);
        Ok(())
    }

    /// Reports a call that failed while it waited, so that it counts among its agent's failures.
    pub fn report_unsent(&self, context: Context<'_>, sender: &Sender, error: &Error) {
        let log = context.begin(self.request_kind());
        self.introduce(sender, &log);
        log.record().target = context.snapshot.target(&self.target);
        context.report(&log, None, Some(error));
    }

    /// The kind of request that each of its calls is.
    pub fn request_kind(&self) -> RequestKind {
        if self.is_step() { RequestKind::STEP } else { RequestKind::TASK }
    }

    fn introduce(&self, sender: &Sender, log: &AccessLog) {
        log.note_identity(&sender.identity);
        log.note_work();
        log.note_sender(sender);
        log.note_user(&sender.identity, self.user.as_deref());
    }

    fn route<'a>(
        &'a self,
        snapshot: &Snapshot,
        sender: &'a Sender,
        turn: &'a Turn,
        attempt: u32,
    ) -> Result<Route<'a>, Error> {
        let target = self.authorise(snapshot, sender)?;
        // A step's text stays text, even if it reads like a tool's arguments.
        let is_data = || turn.request.last_parts().iter().any(|part| matches!(part, Part::Data(_)));
        let is_tool = snapshot.protocol_of(&target).offers_tools();
        Ok(Route {
            is_tool_call: self.is_tool_call || (self.is_step() && is_tool && is_data()),
            kind: self.kind,
            user: self.user.as_deref(),
            version: self.version.clone(),
            attempt,
            ..Route::new(sender, turn, target, self.stage(), self.score)
        })
    }
}
