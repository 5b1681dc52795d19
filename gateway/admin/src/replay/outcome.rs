//! What a replay finds.

use std::sync::Arc;

use serde::Serialize;
use usher_policies::Usd;
use utoipa::ToSchema;

const MAX_CHANGES: usize = 500;

/// What a proposed policy would do with recorded requests.
#[derive(Default, Serialize, ToSchema)]
pub struct Replay {
    /// How many were replayed.
    pub requests: usize,
    /// Those that were too large to record whole, or that the encoder had no time for.
    pub skipped: usize,
    pub unchanged: usize,
    pub changed_agent: usize,
    pub changed_skill: usize,
    /// Their caller would be gone, or could no longer use their agent.
    pub lost_access: usize,
    pub lost_route: usize,
    pub gained_route: usize,
    /// Those that the costs leave out, because an agent before or after has no price.
    pub unpriced: usize,
    /// What the ledger has for them, after any corrections.
    #[schema(value_type = String)]
    pub spent_usd: Usd,
    /// What they would cost under the policy in force.
    #[schema(value_type = String)]
    pub cost_before_usd: Usd,
    /// The same tokens, at the prices of the agents that would take them.
    #[schema(value_type = String)]
    pub cost_after_usd: Usd,
    #[schema(value_type = String)]
    cost_change_usd: Usd,
    /// The newest 500 of those that would change.
    pub changes: Vec<Change>,
}

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub request_id: Arc<str>,
    pub caller: Arc<str>,
    pub text: String,
    pub change: Effect,
    /// `agent` or `agent/skill`.
    pub before: Option<String>,
    pub after: Option<String>,
    #[schema(value_type = Option<String>)]
    pub(super) cost_before_usd: Option<Usd>,
    #[schema(value_type = Option<String>)]
    pub(super) cost_after_usd: Option<Usd>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    ChangedAgent,
    ChangedSkill,
    LostAccess,
    LostRoute,
    GainedRoute,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::ChangedAgent => "changed_agent",
            Self::ChangedSkill => "changed_skill",
            Self::LostAccess => "lost_access",
            Self::LostRoute => "lost_route",
            Self::GainedRoute => "gained_route",
        }
    }
}

/// One request's costs. `None` is an agent with no price.
pub(super) struct Priced {
    pub(super) before: Option<Usd>,
    pub(super) after: Option<Usd>,
}

impl Replay {
    pub(super) fn add(&mut self, compared: Option<(Option<Change>, Priced)>) {
        let Some((change, priced)) = compared else { return self.skipped += 1 };
        self.requests += 1;
        *match change.as_ref().map(|change| change.change) {
            None => &mut self.unchanged,
            Some(Effect::ChangedAgent) => &mut self.changed_agent,
            Some(Effect::ChangedSkill) => &mut self.changed_skill,
            Some(Effect::LostAccess) => &mut self.lost_access,
            Some(Effect::LostRoute) => &mut self.lost_route,
            Some(Effect::GainedRoute) => &mut self.gained_route,
        } += 1;
        self.changes.extend(change.filter(|_| self.changes.len() < MAX_CHANGES));
        let Some((before, after)) = priced.before.zip(priced.after) else {
            return self.unpriced += 1;
        };
        (self.cost_before_usd, self.cost_after_usd) =
            (self.cost_before_usd + before, self.cost_after_usd + after);
        self.cost_change_usd = self.cost_after_usd - self.cost_before_usd;
    }
}
