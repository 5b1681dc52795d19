//! How likely a candidate is to be right, from a few numbers that mean the same in any policy.
//!
//! The model is a logistic regression with one small hidden layer, which lets the fit that a skill needs
//! depend on how broad and how close together the policy's skills are.
//! `bench/calibrate.py` fits it, and writes `weights.rs`.

use super::weights::{DIRECT, HIDDEN, OUTPUT, RANGES};
use crate::Evidence;
use crate::vectors::dot;

/// How many numbers the model reads.
pub(super) const FEATURES: usize = 16;
/// The log odds that a candidate loses for each unit by which its fit trails the best skill's.
const TRAILING_PENALTY: f32 = 20.0;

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

    pub(super) fn confidence(&self) -> f32 {
        let mut inputs = [1.0; FEATURES + 1];
        for ((input, feature), [least, most]) in inputs.iter_mut().zip(self.features()).zip(RANGES)
        {
            // The model was not trained on values outside these ranges.
            *input = feature.clamp(least, most);
        }
        let hidden = HIDDEN.map(|weights| dot(&weights, &inputs).tanh());
        let behind = (self.rival - self.fit).max(0.0);
        sigmoid(dot(&DIRECT, &inputs) + dot(&OUTPUT, &hidden) - TRAILING_PENALTY * behind)
    }
}

fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// `confidence`, with `penalty` taken off its log odds.
pub(super) fn penalised(confidence: f32, penalty: f32) -> f32 {
    sigmoid((confidence / (1.0 - confidence)).ln() - penalty)
}
