//! Checks the routing section against the agents, and compiles it.

use std::sync::Arc;

use crate::{AgentSkills, Catalog, Engine, Mistake, RoutingConfig, Rules, Target};

const DEFAULT_THRESHOLD: f32 = 0.75;
const DEFAULT_CONFIDENCE: f32 = 0.4;

/// How sure the stages that compare texts must be.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub struct Settings {
    /// The cosine at which `similarity` decides.
    pub threshold: f32,
    /// The confidence at which `classifier` decides, or `None` when it is off.
    pub confidence: Option<f32>,
}

impl Settings {
    fn new(config: &RoutingConfig) -> Self {
        let threshold = config.threshold.unwrap_or(DEFAULT_THRESHOLD);
        // A raised threshold asks for strictness, which a classifier behind it would undo.
        let has_classifier = config.classifier.unwrap_or(threshold <= DEFAULT_THRESHOLD);
        Self {
            threshold,
            confidence: has_classifier.then(|| config.confidence.unwrap_or(DEFAULT_CONFIDENCE)),
        }
    }
}

/// Finds every mistake that would keep a router from being built, without loading a model.
pub fn check(config: &RoutingConfig, agents: &[AgentSkills]) -> Vec<Mistake> {
    CompiledRouting::new(config, agents).err().unwrap_or_default()
}

/// The parts of a router that need no model.
#[derive(Debug)]
pub struct CompiledRouting {
    /// The agents and their skills.
    pub catalog: Arc<Catalog>,
    /// The rules, ready to match.
    pub rules: Rules,
    /// The thresholds, with their defaults filled in.
    pub settings: Settings,
    /// Where a request goes when no stage decides.
    pub fallback: Option<Target>,
}

impl CompiledRouting {
    /// Compiles `config` for these agents, or returns all the mistakes found.
    pub fn new(config: &RoutingConfig, agents: &[AgentSkills]) -> Result<Self, Vec<Mistake>> {
        let mut mistakes = Vec::new();
        let catalog = Catalog::new(agents, &mut mistakes);
        let rules = Rules::new(&config.rules, &catalog).map_err(|found| mistakes.extend(found));
        let mut reference = |name: &str, path: &[&str]| {
            catalog.reference(name, path).map_err(|found| mistakes.push(found)).ok()
        };
        let fallback =
            config.fallback.as_ref().and_then(|name| reference(name, &["routing", "fallback"]));
        let judge = config
            .judge
            .as_ref()
            .and_then(|judge| reference(&judge.agent, &["routing", "judge", "agent"]));
        check_values(config, judge, &mut mistakes);
        match rules {
            Ok(rules) if mistakes.is_empty() => Ok(Self {
                catalog: Arc::new(catalog),
                rules,
                settings: Settings::new(config),
                fallback,
            }),
            _ => Err(mistakes),
        }
    }
}

/// Checks the ranges of numbers, and the keys that depend on one another.
fn check_values(config: &RoutingConfig, judge: Option<Target>, mistakes: &mut Vec<Mistake>) {
    let is_fraction = |value: Option<f32>| value.is_none_or(|value| (0.0..=1.0).contains(&value));
    let is_remote = config.engine == Engine::Remote;
    let is_language = |tag: &String| {
        tag.len() >= 2 && tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    for (is_valid, key, cause) in [
        (
            config.languages.0.iter().all(is_language),
            "languages",
            "give a list of language codes, such as [en, de]",
        ),
        (is_fraction(config.threshold), "threshold", "a threshold is from 0 to 1"),
        (is_fraction(config.confidence), "confidence", "a confidence is from 0 to 1"),
        (
            is_fraction(config.judge.as_ref().map(|judge| judge.min_score)),
            "judge",
            "`min_score` is from 0 to 1",
        ),
        (
            judge.is_none_or(|judge| judge.skill.is_none()),
            "judge",
            "the judge is an agent, not a skill",
        ),
        (
            is_remote == config.remote.is_some(),
            "engine",
            "`engine: remote` and `routing.remote` go together",
        ),
        (!is_remote || config.model.is_some(), "engine", "`engine: remote` needs `routing.model`"),
    ] {
        mistakes.extend((!is_valid).then(|| Mistake::new(&["routing", key], cause)));
    }
}
