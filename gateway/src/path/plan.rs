//! A routing decision that is stored with a task, and carried out later, under the policy of that time.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use usher_agents::Protocol;
use usher_agents::message::Part;
use usher_router::{Decision, Stage, Target};

use super::memory::Memory;
use super::prepare::prepare;
use super::{
    Context, Error, Exchange, Listener, Native, Request, Routed, Sender, Served, Work, dispatch,
    named_server,
};
use crate::ledger::Kind;
use crate::snapshot::Snapshot;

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
pub(crate) struct Plan {
    /// `agent` or `agent/skill`.
    pub(crate) target: String,
    /// The end user that the request names.
    pub(crate) user: Option<String>,
    kind: Kind,
    stage: String,
    score: f32,
    is_tool_call: bool,
    version: Option<String>,
}

/// Whether an agent could take a call now, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    Free,
    Full,
    Down,
}

impl Room {
    /// Of an agent alone, with no stand-in.
    pub(crate) fn at(snapshot: &Snapshot, target: &Target, endpoint: Option<&str>) -> Self {
        let pool = &snapshot.pools[target.agent_index];
        let is_up = match endpoint {
            // An endpoint that is gone will not return, which the call must find out.
            Some(id) => pool.member(id).map(|member| !member.health.is_out()),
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
        snapshot.protocol_of(target) != Protocol::Mcp
            && !snapshot.skills[index].skills.contains_key(*skill)
    };
    match target.skill.as_deref().filter(is_unknown) {
        Some(_) if snapshot.lacks_offer(index) => Err(Error::Out(agent.clone())),
        Some(skill) => Err(Error::NotFound(format!("agent `{agent}` has no skill `{skill}`"))),
        None => Ok(()),
    }
}

impl<'a> Routed<'a> {
    pub(crate) fn sender(&self) -> &'a Sender {
        self.work.sender
    }

    pub(crate) fn request(&self) -> &'a Request {
        self.work.request
    }

    pub(crate) fn target(&self) -> &Target {
        &self.work.target
    }

    /// The background task whose question this answers.
    pub(crate) fn answers(&self) -> Option<&'a str> {
        let (asker, place) = self.work.request.resumes.as_ref()?;
        place.kept.as_deref().filter(|_| asker.split('/').next() == Some(&self.work.target.agent))
    }

    /// Whether it is a background task's business, even if its caller waits.
    pub(crate) fn is_task(&self, context: Context<'_>) -> bool {
        context.snapshot.is_workflow(&self.work.target) || self.answers().is_some()
    }

    /// Refuses now what its agent could never take.
    pub(crate) fn plan(&self, context: Context<'a>) -> Result<Plan, Error> {
        let work = &self.work;
        match prepare(context, work) {
            Ok(_) | Err(Error::Out(_)) => Ok(Plan {
                target: work.target.to_string(),
                user: work.user.map(str::to_owned),
                kind: Kind::Call,
                stage: work.stage.name().to_owned(),
                score: work.score,
                is_tool_call: work.is_tool_call,
                version: work.version.clone(),
            }),
            Err(error) => Err(error),
        }
    }
}

impl Plan {
    /// That of one of its steps.
    pub(crate) fn for_step(&self, target: &str) -> Self {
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

    pub(crate) fn agent(&self) -> &str {
        self.target.split('/').next().unwrap_or_default()
    }

    pub(crate) fn is_step(&self) -> bool {
        self.kind == Kind::Step
    }

    pub(crate) fn stage(&self) -> Stage {
        STAGES.into_iter().find(|stage| stage.name() == self.stage).unwrap_or(Stage::Explicit)
    }

    /// Its agent, if `sender` may still use it. One that is gone may register again.
    pub(crate) fn authorise(&self, snapshot: &Snapshot, sender: &Sender) -> Result<Target, Error> {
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
    pub(crate) fn room(&self, snapshot: &Snapshot, sender: &Sender) -> Room {
        // The real request is not in memory. If a stand-in cannot take it, the call finds that out.
        let Ok(request) = Request::message(Vec::new(), None, false, Native::Ask, None) else {
            return Room::Free;
        };
        let work = match self.work(snapshot, sender, &request, 1) {
            Ok(work) => work,
            Err(Error::Out(_)) => return Room::Down,
            Err(_) => return Room::Free,
        };
        let others = work.stand_ins(snapshot).map(|other| Room::at(snapshot, &other, None));
        let mut rooms = [Room::at(snapshot, &work.target, None)].into_iter().chain(others);
        rooms.find(|room| *room != Room::Down).unwrap_or(Room::Down)
    }

    /// Makes the call as the attempt with this number. Only what was never sent is retried here.
    pub(crate) async fn carry_out<'a>(
        &'a self,
        context: Context<'a>,
        (sender, request): (&'a Sender, &'a Request),
        attempt: u32,
        listener: &mut dyn Listener,
        exchange: &mut Exchange<'_>,
    ) -> Result<Served<'a>, Error> {
        exchange.note_identity(&sender.identity);
        exchange.note_work();
        exchange.note_sender(sender);
        if self.is_step() {
            exchange.note_request(&sender.identity, &request.chat, None);
        }
        exchange.note_user(&sender.identity, self.user.as_deref());
        let work = self.work(context.snapshot, sender, request, attempt)?;
        exchange.note_decision(&Decision::given(work.stage, work.target.clone(), work.score), None);
        exchange.progress.facts.step_of = self.is_step().then(|| work.stage_name());
        let memory = Memory::new(context, &sender.identity, &request.chat);
        dispatch(context, work, Some(&memory).filter(|_| !self.is_step()), listener, exchange).await
    }

    fn work<'a>(
        &'a self,
        snapshot: &Snapshot,
        sender: &'a Sender,
        request: &'a Request,
        attempt: u32,
    ) -> Result<Work<'a>, Error> {
        let target = self.authorise(snapshot, sender)?;
        // A step's text stays text, even if it reads like a tool's arguments.
        let is_data = || request.last_parts().iter().any(|part| matches!(part, Part::Data(_)));
        let is_tool = snapshot.protocol_of(&target) == Protocol::Mcp;
        Ok(Work {
            is_tool_call: self.is_tool_call || (self.is_step() && is_tool && is_data()),
            target,
            instead_of: None,
            kind: self.kind,
            user: self.user.as_deref(),
            stage: self.stage(),
            score: self.score,
            version: self.version.clone(),
            began: Instant::now(),
            tried: Vec::new(),
            sender,
            request,
            attempt,
        })
    }
}
