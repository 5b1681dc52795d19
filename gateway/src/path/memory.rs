//! One request's conversation, with the choices that were remembered for it.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use usher_agents::openai::{ChatRequest, Role};
use usher_policies::Identity;
use usher_router::{Conversation, Stage, Target};

use super::attempt::Attempt;
use super::forward::reply_text;
use super::{Answer, Context, Turns};
use crate::owner::Owner;

/// This much of a turn's start is enough to tell conversations apart.
const KEYED_BYTES: usize = 2048;

pub(super) struct Memory<'a> {
    context: Context<'a>,
    identity: &'a Identity,
    turns: Turns<'a>,
    was_recalled: AtomicBool,
    has_learned: AtomicBool,
}

impl<'a> Memory<'a> {
    pub(super) fn new(
        context: Context<'a>,
        identity: &'a Identity,
        request: &'a ChatRequest,
    ) -> Self {
        let [was_recalled, has_learned] = Default::default();
        Self { context, identity, turns: Turns(request), was_recalled, has_learned }
    }

    pub(super) fn has_learned(&self) -> bool {
        self.has_learned.load(Relaxed)
    }

    fn remember(&self, key: String, choice: String) {
        self.has_learned.store(true, Relaxed);
        self.context.gateway.choices.remember(key, choice);
    }

    pub(super) fn request(&self) -> &'a ChatRequest {
        self.turns.0
    }

    /// The agent whose tool call this request answers.
    pub(super) async fn tool_call_owner(&self) -> Option<String> {
        let mut since_the_agent =
            self.request().messages().rev().take_while(|message| message.role != Role::Assistant);
        let id = since_the_agent.find_map(|message| message.tool_call_id())?;
        Some(self.context.gateway.choices.recall(self.tool_call_keys(&id).into()).await?.1)
    }

    /// The version of its agent that a conversation with no id began on.
    pub(super) async fn version(&self, target: &Target) -> Option<String> {
        if !self.context.snapshot.pools[target.agent_index].has_versions() {
            return None;
        }
        let keys = self.version_keys(&target.agent, &self.first_reply()?);
        Some(self.context.gateway.choices.recall(keys.into()).await?.1)
    }

    fn first_reply(&self) -> Option<String> {
        let reply = self.request().messages().find(|message| message.role == Role::Assistant)?;
        Some(reply.texts().collect())
    }

    /// Many conversations open with the same words, so the first key adds the reply to them. The
    /// second serves clients that rewrite their history.
    fn version_keys(&self, agent: &str, first_reply: &str) -> [String; 2] {
        let (opening, reply) = (self.start_of(self.turns().saturating_sub(1)), first_reply.trim());
        let reply = &reply[..reply.floor_char_boundary(KEYED_BYTES)];
        [self.key(&["version", agent, &opening, reply]), self.key(&["version", agent, &opening])]
    }

    pub(super) fn learn_from(&self, attempt: &Attempt<'_>, answer: Option<&Answer<'_>>) {
        let target = &attempt.work.target;
        if let Some(version) = attempt.place.version.as_ref().filter(|version| {
            answer.is_some()
                && attempt.work.version.as_ref() != Some(version)
                && self.context.snapshot.pools[target.agent_index].has_versions()
        }) {
            let reply = self.first_reply().unwrap_or_else(|| reply_text(answer, &attempt.meter));
            for key in self.version_keys(&target.agent, &reply) {
                self.remember(key, version.clone());
            }
        }
        let remember = |key| self.remember(key, target.to_string());
        // A recalled choice is renewed, so that it never falls out of the turns that are read.
        let is_renewed =
            attempt.work.stage == Stage::Conversation && self.was_recalled.load(Relaxed);
        if attempt.work.stage == Stage::Judge || attempt.is_takeover || is_renewed {
            remember(self.turn_key(0, &self.start_of(self.turns().saturating_sub(1))));
        }
        attempt.meter.tool_calls().iter().flat_map(|id| self.tool_call_keys(id)).for_each(remember);
    }

    /// Some agents number their calls from `call_0` each time, so the first key adds the question.
    /// The second serves clients that rewrite their history.
    fn tool_call_keys(&self, id: &str) -> [String; 2] {
        [self.key(&["tool", id, &self.start_of(0)]), self.key(&["tool", id])]
    }

    fn turn_key(&self, back: usize, opening: &str) -> String {
        self.key(&[
            "turn",
            &self.turns().saturating_sub(back).to_string(),
            opening,
            &self.start_of(back),
        ])
    }

    /// No caller or end user can reach another's choices.
    fn key(&self, parts: &[&str]) -> String {
        Owner::new(self.identity, self.request().user.as_deref()).choice_key(parts)
    }

    fn start_of(&self, back: usize) -> String {
        let texts = self.turns.texts(back);
        texts.iter().take(4).map(|text| &text[..text.floor_char_boundary(KEYED_BYTES)]).collect()
    }
}

#[async_trait]
impl Conversation for Memory<'_> {
    fn turns(&self) -> usize {
        self.turns.turns()
    }

    fn user_turn(&self, back: usize) -> Vec<Cow<'_, str>> {
        self.turns.texts(back)
    }

    async fn remembered(&self, within: usize) -> Option<(usize, String)> {
        let policy = &self.context.snapshot.policy;
        if policy.routing.judge.is_none()
            && policy.agents.iter().all(|agent| agent.cheaper.is_none())
        {
            return None;
        }
        let earliest = self.turns().checked_sub(1)?;
        let opening = self.start_of(earliest);
        let keys = (1..=earliest.min(within)).map(|back| self.turn_key(back, &opening)).collect();
        let (position, target) = self.context.gateway.choices.recall(keys).await?;
        self.was_recalled.store(true, Relaxed);
        Some((position + 1, target))
    }
}
