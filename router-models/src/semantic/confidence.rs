//! How likely a candidate is to be right, from a few numbers that mean the same in any policy.
//!
//! The model is a logistic regression with one small hidden layer, which lets a policy's shape move
//! the fit that a skill needs. `bench/calibrate.py` fits it, and writes `weights.rs`.

use super::weights::{DIRECT, HIDDEN, OUTPUT, RANGES};
use crate::vectors::dot;

/// How many numbers the model reads.
pub(super) const FEATURES: usize = 16;
/// What each unit of fit behind the best skill takes off a candidate's log odds.
const TRAILING: f32 = 20.0;

/// What a candidate's confidence is computed from. A likeness is from about 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Evidence {
    /// How well the text suits the skill.
    pub fit: f32,
    /// The best fit among the other skills.
    pub rival: f32,
    /// How much the text suits any skill at all, and not the talk that belongs to none.
    pub any_skill: f32,
    /// The text's likeness to the skill's centre.
    pub to_centre: f32,
    /// Its likeness to the skill's name or description.
    pub to_summary: f32,
    /// How much of its spelling one of the skill's examples shares. A lookalike shares much.
    pub spelling: f32,
    /// Its likeness to the policy as a whole.
    pub to_policy: f32,
    /// Its likeness to the nearest everyday subject.
    pub to_topic: f32,
    /// Its length. A long text is less like any trigger.
    pub bytes: usize,
    /// Whether it is in another language than the triggers.
    pub is_foreign: bool,
    /// How many triggers the skill has.
    pub triggers: usize,
    /// Whether the skill has a description.
    pub is_described: bool,
    /// The likeness of the skill's triggers to one another, or 0 with fewer than two.
    pub cohesion: f32,
    /// How many skills the request may use.
    pub skills: usize,
    /// The mean cohesion of those.
    pub policy_cohesion: f32,
    /// Their likeness to one another.
    pub density: f32,
}

impl Evidence {
    /// The inputs of the model.
    pub fn features(&self) -> [f32; FEATURES] {
        [
            self.fit,
            self.rival.min(self.fit).max(0.0),
            self.any_skill,
            self.to_centre,
            self.to_summary,
            self.spelling,
            self.to_policy,
            self.to_topic,
            (self.bytes.max(1) as f32).ln(),
            self.is_foreign.into(),
            (self.triggers as f32).ln_1p(),
            self.is_described.into(),
            self.cohesion,
            (self.skills.max(1) as f32).ln(),
            self.policy_cohesion,
            self.density,
        ]
    }

    /// Whether the skill has so few that it fits even its own requests loosely.
    pub(crate) fn has_few_triggers(&self) -> bool {
        self.triggers < 5
    }

    /// The same for a text of which only `share` speaks for the skill.
    pub(super) fn scaled(self, share: f32) -> Self {
        Self {
            fit: share * self.fit,
            to_centre: share * self.to_centre,
            to_summary: share * self.to_summary,
            ..self
        }
    }

    pub(super) fn confidence(&self) -> f32 {
        let mut inputs = [1.0; FEATURES + 1];
        for ((input, feature), [least, most]) in inputs.iter_mut().zip(self.features()).zip(RANGES)
        {
            // The model has seen nothing beyond these, and would only guess.
            *input = feature.clamp(least, most);
        }
        let hidden = HIDDEN.map(|weights| dot(&weights, &inputs).tanh());
        let behind = (self.rival - self.fit).max(0.0);
        chance(dot(&DIRECT, &inputs) + dot(&OUTPUT, &hidden) - TRAILING * behind)
    }
}

fn chance(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// `confidence`, with `doubt` taken off its log odds.
pub(super) fn doubted(confidence: f32, doubt: f32) -> f32 {
    chance((confidence / (1.0 - confidence)).ln() - doubt)
}
