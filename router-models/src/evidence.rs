//! The measurements behind a candidate's score.

/// What a candidate's confidence is computed from. A similarity is from about 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Evidence {
    /// How well the text suits the skill.
    pub fit: f32,
    /// The best fit among the other skills.
    pub rival: f32,
    /// How much the text suits any skill at all, rather than out-of-scope talk.
    pub any_skill: f32,
    /// The text's similarity to the skill's centre.
    pub to_centre: f32,
    /// Its similarity to the skill's name or description.
    pub to_summary: f32,
    /// How much of its spelling one of the skill's examples shares. A lookalike shares much.
    pub spelling: f32,
    /// Its similarity to the policy as a whole.
    pub to_policy: f32,
    /// Its similarity to the nearest everyday subject.
    pub to_topic: f32,
    /// Its length. A long text is less like any trigger.
    pub bytes: usize,
    /// Whether it is in another language than the triggers.
    pub is_foreign: bool,
    /// How many triggers the skill has.
    pub triggers: usize,
    /// Whether the skill has a description.
    pub is_described: bool,
    /// The similarity of the skill's triggers to one another, or 0 with fewer than two.
    pub cohesion: f32,
    /// How many skills the request may use.
    pub skills: usize,
    /// The mean cohesion of those skills.
    pub policy_cohesion: f32,
    /// The mean similarity of those skills to one another.
    pub density: f32,
}

impl Evidence {
    /// Whether the skill has so few triggers that even its own requests fit it loosely.
    pub(crate) fn has_few_triggers(&self) -> bool {
        self.triggers < 5
    }

    /// This evidence with its support for the skill multiplied by `share`.
    pub(crate) fn scaled(self, share: f32) -> Self {
        Self {
            fit: share * self.fit,
            to_centre: share * self.to_centre,
            to_summary: share * self.to_summary,
            ..self
        }
    }
}
