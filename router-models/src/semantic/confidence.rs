//! How likely a candidate is to be right, from a few numbers that mean the same in any policy.

/// Fitted on public intent data, over whole sets and small subsets of them. To fit them again:
/// `cargo run --release -p usher-router --example calibrate -- DATA`.
const WEIGHTS: [f32; 5] = [-2.329, 18.905, -13.120, 1.483, -0.705];

/// What a candidate's confidence is computed from.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Evidence {
    /// How well the text suits the skill, from about 0 to 1.
    pub fit: f32,
    /// The best fit among the other skills.
    pub rival: f32,
    /// How near the skill's nearest example is.
    pub nearest: f32,
    /// How many triggers it has. More of them raise any text's fit by chance.
    pub triggers: usize,
}

impl Evidence {
    /// The inputs of the logistic model.
    pub fn features(&self) -> [f32; 5] {
        // The data has at most ten triggers a skill, so the trend is not followed far beyond that.
        [1.0, self.fit, self.rival.max(0.0), self.nearest, (self.triggers.min(20) as f32).ln_1p()]
    }

    pub(super) fn confidence(&self) -> f32 {
        1.0 / (1.0 + (-crate::vectors::dot(&WEIGHTS, &self.features())).exp())
    }
}
