//! A skill's terms, and the skills that agents offer by themselves.

use indexmap::IndexMap;
use usher_agents::Protocol;
use usher_agents::offer::{Offer, OfferedSkill};
use usher_agents::schema::Schema;
use usher_router::{AgentSkills, SkillConfig, check_name};

use crate::{Account, Agent, Price};

/// What the policy says of one skill or tool.
#[derive(Debug)]
pub struct Terms {
    /// Its rate limits, if it has any.
    pub account: Option<Account>,
    /// Its own price.
    pub price: Option<Price>,
    /// The argument of a tool that takes free text.
    pub text_argument: Option<String>,
    /// Whether it is safe to run twice, if it differs from its agent.
    pub is_idempotent: Option<bool>,
    /// Its schemas by version, the default last.
    pub schemas: IndexMap<String, Schemas>,
    /// Its description and triggers, as they were written.
    pub routing: SkillConfig,
}

/// One version of a skill's schemas.
#[derive(Debug)]
pub struct Schemas {
    /// For the request's data.
    pub input: Option<Schema>,
    /// For the answer's data.
    pub output: Option<Schema>,
}

/// What stands for a skill until its agent has described it.
pub(crate) fn name_in_words(name: &str) -> String {
    let words = name.replace(['_', '-', '.'], " ");
    if words.trim().is_empty() { name.to_owned() } else { words }
}

impl Agent {
    /// The skills that `stated` in the policy, with those of the agent's own `offer`.
    pub fn skills_with(&self, stated: &AgentSkills, offer: &Offer) -> AgentSkills {
        let mut agent = stated.clone();
        for offered in &offer.skills {
            let name =
                offered.name.replace(|c: char| c == '/' || c.is_control(), "-").trim().to_owned();
            // A tool is routed to only if the policy says so.
            let is_routed =
                self.protocol != Protocol::Mcp || stated.skills.contains_key(&offered.name);
            if is_routed && check_name(&name).is_ok() {
                let skill = describe(offered, stated.skills.get(&name), &name);
                agent.skills.insert(name, skill);
            }
        }
        agent
    }
}

/// An offered skill, extended by what the policy states of it.
fn describe(offered: &OfferedSkill, stated: Option<&SkillConfig>, name: &str) -> SkillConfig {
    let mut skill = stated.cloned().unwrap_or_default();
    let placeholder = name_in_words(name);
    let own = skill.description.take().filter(|text| *text != placeholder);
    skill.description = own.or_else(|| offered.description.clone()).or(Some(placeholder));
    let is_new = |example: &&String| !skill.triggers.contains(example);
    let examples: Vec<String> = offered.examples.iter().filter(is_new).cloned().collect();
    skill.triggers.extend(examples);
    skill
}
