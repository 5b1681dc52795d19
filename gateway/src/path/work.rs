//! A call that is about to be admitted: who pays for it, what is sent, and who could stand in.

use std::borrow::Cow;
use std::sync::Arc;

use usher_agents::openai::ChatRequest;
use usher_policies::{Account, Identity, Policy};
use usher_router::{Decision, Stage, Target};

use super::{Error, needs_of};
use crate::ledger::Kind;

pub(super) struct Work<'a> {
    pub(super) kind: Kind,
    pub(super) identity: &'a Identity,
    /// The end user that the caller's request names.
    pub(super) user: Option<&'a str>,
    pub(super) request: &'a ChatRequest,
    pub(super) target: Target,
    pub(super) stage: Stage,
    pub(super) score: f32,
}

impl<'a> Work<'a> {
    pub(super) fn for_caller(
        identity: &'a Identity,
        request: &'a ChatRequest,
        decision: &Decision,
    ) -> Result<Self, Error> {
        let target =
            decision.target.clone().ok_or_else(|| Error::NoRoute(decision.candidates.clone()))?;
        let Decision { stage, score, .. } = *decision;
        Ok(Self {
            kind: Kind::Call,
            identity,
            user: request.user.as_deref(),
            request,
            target,
            stage,
            score,
        })
    }

    /// Everyone who pays. The agent comes first, so that a refusal names it whenever a cheaper one could help.
    pub(super) fn accounts(&self, policy: &Policy) -> Vec<Account> {
        let payers = self.identity.accounts(self.user).chain([policy.gateway.clone()]);
        // The judge works within its request's slot, and is no further request.
        let payers = payers
            .map(|account| Account { paced: account.paced || self.kind == Kind::Judge, ..account });
        [policy.agents[self.target.agent_index].account.clone()].into_iter().chain(payers).collect()
    }

    /// The request with its skill's instructions, which are thus held and charged like any input.
    pub(super) fn instructed(&self, policy: &Policy) -> Result<Cow<'a, ChatRequest>, Error> {
        let skill = self
            .target
            .skill
            .as_deref()
            .and_then(|skill| policy.skills[self.target.agent_index].skills.get(skill));
        Ok(match skill.and_then(|skill| skill.instructions.as_deref()) {
            Some(instructions) => Cow::Owned(self.request.with_instructions(instructions)?),
            None => Cow::Borrowed(self.request),
        })
    }

    /// The cheaper agent that could take this over, at its skill of the same name if it has one.
    pub(super) fn cheaper(&self, policy: &Policy) -> Option<Target> {
        let agent_index = policy.agents[self.target.agent_index].cheaper?;
        let cheaper = &policy.skills[agent_index];
        let is_allowed =
            self.kind == Kind::Judge || self.identity.caller.agents.contains(agent_index);
        (is_allowed && cheaper.accepts.lacks(needs_of(self.request)).is_none()).then(|| Target {
            agent_index,
            agent: Arc::clone(policy.agents[agent_index].name()),
            skill: self.target.skill.clone().filter(|skill| cheaper.skills.contains_key(&**skill)),
        })
    }
}
