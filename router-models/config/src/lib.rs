//! The `routing` section of the policy and the agents' skills, as plain data.
//!
//! [`check`] finds their mistakes without loading a model. [`CompiledRouting`] is their checked
//! form, from which `usher-router` builds a router.

mod catalog;
mod compile;
mod fold;
mod keywords;
mod mistake;
mod one_or_many;
mod rules;
mod section;

pub use catalog::{AgentSet, AgentSkills, Catalog, Skill, Target, Unresolved, check_name};
pub use compile::{CompiledRouting, Settings, check};
pub use fold::fold;
pub use keywords::is_unspaced;
pub use mistake::{Mistake, misspelt, suggestion};
pub use one_or_many::OneOrMany;
pub use rules::{Rule, RuleInput, Rules, unreachable_rules};
pub use section::{
    Abilities, Engine, JudgeConfig, RemoteConfig, RoutingConfig, RuleConfig, SkillConfig,
};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
