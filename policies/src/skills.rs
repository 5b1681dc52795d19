//! Merges the skills that an agent declares with those that the policy states.

use usher_protocol::{DeclaredSkill, Manifest};
use usher_router_config::{AgentSkills, SkillConfig, check_name};

use crate::Agent;

/// A placeholder description, used until the skill's agent has described it.
pub(crate) fn name_in_words(name: &str) -> String {
    let words = name.replace(['_', '-', '.'], " ");
    if words.trim().is_empty() { name.to_owned() } else { words }
}

impl Agent {
    /// The skills `stated` in the policy, merged with those in the agent's own `manifest`.
    pub fn skills_with(&self, stated: &AgentSkills, manifest: &Manifest) -> AgentSkills {
        let mut agent = stated.clone();
        for offered in &manifest.skills {
            let name =
                offered.name.replace(|c: char| c == '/' || c.is_control(), "-").trim().to_owned();
            // A tool is routed to only if the policy says so.
            let is_routed =
                !self.protocol.offers_tools() || stated.skills.contains_key(&offered.name);
            if is_routed && check_name(&name).is_ok() {
                let skill = describe(offered, stated.skills.get(&name), &name);
                agent.skills.insert(name, skill);
            }
        }
        agent
    }
}

/// An offered skill, extended by what the policy states of it.
fn describe(offered: &DeclaredSkill, stated: Option<&SkillConfig>, name: &str) -> SkillConfig {
    let mut skill = stated.cloned().unwrap_or_default();
    let placeholder = name_in_words(name);
    let own = skill.description.take().filter(|text| *text != placeholder);
    skill.description = own.or_else(|| offered.description.clone()).or(Some(placeholder));
    let is_new = |example: &&String| !skill.triggers.contains(example);
    let examples: Vec<String> = offered.examples.iter().filter(is_new).cloned().collect();
    skill.triggers.extend(examples);
    skill
}
