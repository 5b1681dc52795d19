//! The `conversation` stage: which agent a conversation is with, from its user turns alone.
//!
//! This is the forward pass of a hidden Markov model whose state is the agent. Each turn multiplies
//! an agent's weight by how well the turn suits it, and a little weight leaks to every agent
//! between turns. So one clear request switches, a weak turn changes nothing, and several weak
//! turns that agree can put right an early mistake.

use std::sync::Arc;

use crate::message::Transition;
use crate::semantic::Ranking;
use crate::{Candidate, Settings, Target};

/// The least weight that any agent has at the start of a turn, relative to the leader's.
const LEAK: f32 = 0.002;
const SHARPNESS: f32 = 24.0;
/// A fit below this is noise.
const NOISE: f32 = 0.1;
/// The classifier's confidence at which a turn needs no history.
const SURE: f32 = 0.97;
const TOPIC_CHANGE: TopicChange = TopicChange { min_confidence: 0.5, max_similarity: 0.3 };
/// The stricter test, for a turn with a word that may refer to an earlier one.
const TOPIC_CHANGE_WITH_REFERENCE: TopicChange =
    TopicChange { min_confidence: 0.85, max_similarity: 0.25 };

/// What a turn needs in order to leave the conversation's agent.
struct TopicChange {
    /// The confidence that its new skill must reach.
    min_confidence: f32,
    /// Its cosine to the current agent's triggers must be below this.
    max_similarity: f32,
}

/// What one user turn says about the agent.
pub(crate) enum Observation {
    /// The turn went to this target, whatever came before.
    Decided(Target),
    /// The turn is ambiguous, so its ranking is weighed against the earlier turns.
    Weighed(Arc<Ranking>),
}

impl Observation {
    pub(crate) fn resets_history(&self) -> bool {
        match self {
            Self::Decided(_) => true,
            Self::Weighed(ranking) => ranking.transition == Transition::NewTopic,
        }
    }
}

/// The choice of a turn that is clear enough to make the earlier ones irrelevant.
pub(crate) fn clear_choice(ranking: &Ranking, settings: Settings) -> Option<&Candidate> {
    let is_sure = |best: &&Candidate| best.score >= SURE;
    let choice =
        ranking.by_similarity(settings).or_else(|| ranking.by_classifier(settings).filter(is_sure));
    choice.filter(|_| !ranking.is_follow_up())
}

/// The agents that a conversation may be with, each at the skill that last suited it.
#[derive(Default)]
pub(crate) struct Belief {
    weights: Vec<(Target, f32)>,
    /// Whether any turn so far would have been routed.
    pub(crate) has_begun: bool,
}

impl Belief {
    pub(crate) fn observe(&mut self, turn: &Observation, settings: Settings) {
        let ranking = match turn {
            Observation::Decided(target) => {
                return *self = Self { weights: vec![(target.clone(), 1.0)], has_begun: true };
            }
            Observation::Weighed(ranking) => ranking,
        };
        let chosen = ranking.choice(settings);
        match (chosen, self.has_begun) {
            (_, true) if ranking.is_follow_up() => return,
            (Some(chosen), false) if ranking.is_follow_up() => {
                return self.observe(&Observation::Decided(chosen.target.clone()), settings);
            }
            // With the classifier off, fits are cosines, which are no measure of odds.
            _ if settings.confidence.is_none() => return,
            (Some(chosen), true) if self.changes_topic(ranking, chosen) => {
                return self.observe(&Observation::Decided(chosen.target.clone()), settings);
            }
            _ => {}
        }

        // Until a turn is routed, earlier ones are hints and no agent has to be left.
        let entering = if self.has_begun { LEAK } else { 1.0 };
        self.weights.iter_mut().for_each(|(_, weight)| *weight = weight.max(entering));
        let mut seen = Vec::new();
        for candidate in ranking
            .ranked
            .iter()
            .map(|r| &r.candidate)
            .filter(|candidate| candidate.barred.is_none())
        {
            let agent = candidate.target.agent_index;
            if !seen.contains(&agent) {
                seen.push(agent);
                let known = self.weights.iter().position(|(target, _)| target.agent_index == agent);
                let position = known.unwrap_or(self.weights.len());
                self.weights.extend(known.is_none().then(|| (candidate.target.clone(), entering)));
                self.weights[position].1 *=
                    (SHARPNESS * (candidate.evidence.fit - NOISE).clamp(0.0, 1.5)).exp();
            }
        }
        let highest =
            self.weights.iter().map(|(_, weight)| *weight).fold(f32::MIN_POSITIVE, f32::max);
        self.weights.iter_mut().for_each(|(_, weight)| *weight /= highest);
        self.weights.retain(|(_, weight)| *weight > LEAK);
        if let Some(chosen) = chosen {
            self.has_begun = true;
            let same_agent = self
                .weights
                .iter_mut()
                .filter(|(target, _)| target.agent_index == chosen.target.agent_index);
            same_agent.for_each(|(target, _)| target.clone_from(&chosen.target));
        }
    }

    /// Whether a likely request has nothing to do with the conversation's agent. A skill with few
    /// triggers fits even its own requests too loosely to outweigh that agent.
    fn changes_topic(&self, ranking: &Ranking, chosen: &Candidate) -> bool {
        let leader = self.leader().map(|leader| leader.agent_index);
        let mut leaders_skills = ranking
            .ranked
            .iter()
            .map(|r| &r.candidate)
            .filter(|c| Some(c.target.agent_index) == leader);
        let needed = match ranking.transition {
            Transition::Addition => return leaders_skills.all(|skill| skill.score < chosen.score),
            Transition::Reference => TOPIC_CHANGE_WITH_REFERENCE,
            _ => TOPIC_CHANGE,
        };
        chosen.score >= needed.min_confidence
            && chosen.evidence.has_few_triggers()
            && leaders_skills.all(|skill| skill.similarity < needed.max_similarity)
    }

    pub(crate) fn leader(&self) -> Option<&Target> {
        self.weights.iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(target, _)| target)
    }
}
