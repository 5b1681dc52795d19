//! One request on its way through the stages.

use usher_agents::{Affinity, Backend, Cancellation, FrameSender, Response};
use usher_protocol::memory::{RequestMemory, request_footprint};
use usher_protocol::{AgentError, AnswerState, text_of};
use usher_router::Target;

use crate::attempt::Attempt;
use crate::route::Route;
use crate::{AccessLog, Context, Error, Sender, Turn};

/// For a stage that is missing from the chain, or out of its order.
pub(crate) const OUT_OF_ORDER: Error = Error::Unavailable("the pipeline's stages are out of order");

pub struct Exchange<'a> {
    pub context: Context<'a>,
    pub sender: &'a Sender,
    pub turn: &'a Turn,
    pub log: AccessLog,
    pub cancellation: Cancellation<'a>,
    pub memory: RequestMemory,
    /// Takes all of the answer but its end.
    pub frames: FrameSender,
    /// Runs the steps, if the agent is a workflow. Only a background task has one.
    pub workflow: Option<&'a dyn Backend>,
    /// Once it has been answered: where its agent has the conversation.
    pub affinity: Affinity,
    /// Set by routing, or from a task's plan.
    pub(crate) route: Option<Route<'a>>,
    /// Set by admission, until the retry stage has learned how it went.
    pub(crate) attempt: Option<Attempt<'a>>,
}

impl<'a> Exchange<'a> {
    pub fn new(
        context: Context<'a>,
        sender: &'a Sender,
        turn: &'a Turn,
        log: AccessLog,
        mut cancellation: Cancellation<'a>,
    ) -> Self {
        cancellation.deadline = sender.deadline;
        sender.note_metadata(&turn.request, &context.snapshot.policy);
        log.record().tags = sender.tags();
        let memory = context.new_memory();
        memory.set_caller(sender.identity.name());
        Self {
            context,
            sender,
            turn,
            log,
            cancellation,
            memory,
            frames: FrameSender::default(),
            workflow: None,
            affinity: Affinity::default(),
            route: None,
            attempt: None,
        }
    }

    pub(crate) fn route(&self) -> Result<&Route<'a>, Error> {
        self.route.as_ref().ok_or(OUT_OF_ORDER)
    }

    /// Has the later stages send this version of the turn.
    pub(crate) fn set_turn(&mut self, turn: &'a Turn) {
        self.turn = turn;
        if let Some(route) = &mut self.route {
            route.turn = turn;
        }
    }

    /// The end user that the caller's request names.
    pub(crate) fn user(&self) -> Option<&'a str> {
        self.route.as_ref().map_or(self.turn.request.user.as_deref(), |route| route.user)
    }

    /// Counts the copies that translating or storing a model request makes. Any other request was
    /// counted when it was decoded.
    pub fn reserve_for_copies(&self) -> Result<(), Error> {
        let footprint = self.turn.request.body().map_or(0, |body| request_footprint(body.bytes()));
        Ok(self.memory.reserve_for_request(footprint)?)
    }

    /// The agent that was chosen and, once the request has been answered, the one that answered.
    pub fn target(&self) -> Result<&Target, Error> {
        Ok(&self.route()?.target)
    }

    /// The background task whose question this answers.
    pub fn answered_task(&self) -> Option<&'a str> {
        let (asker, affinity) = self.turn.resumes.as_ref()?;
        let agent = &self.route.as_ref()?.target.agent;
        affinity.background_task.as_deref().filter(|_| asker.split('/').next() == Some(agent))
    }

    /// Whether a background task must serve it, even if its caller waits.
    pub fn needs_task(&self) -> bool {
        let is_workflow = |route: &Route<'_>| self.context.snapshot.is_workflow(&route.target);
        !self.sender.is_task
            && (self.route.as_ref().is_some_and(is_workflow) || self.answered_task().is_some())
    }

    /// Makes an error of a failed answer, for a caller whose protocol has no such state.
    pub fn unless_failed(&self, response: Response) -> Result<Response, Error> {
        let Some(answer) = response.answer().filter(|answer| answer.state == AnswerState::Failed)
        else {
            return Ok(response);
        };
        let agent = self.route()?.agent(&self.context.snapshot.policy);
        Err(Error::of_call(agent, AgentError::Reported(text_of(&answer.parts)).into()))
    }
}
