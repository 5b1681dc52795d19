//! The stages of routing, in order.

use std::path::Path;
use std::sync::Arc;

use crate::catalog::{Catalog, Unresolved};
use crate::config::DEFAULT_THRESHOLD;
use crate::rules::Rules;
use crate::semantic::Semantic;
use crate::{
    AgentSkills, BuildError, Candidate, Decision, Mistake, Query, RouteError, RoutingConfig, Stage,
    Target, text,
};

/// The most text that is embedded, which is about as much as the encoder reads.
const MAX_EMBEDDED_BYTES: usize = 1000;

/// Where a router finds and keeps its files.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    /// What a relative model folder is relative to. The default is the working directory.
    pub base_folder: Option<&'a Path>,
    /// Where trigger vectors are kept between runs. Without it, every build embeds them all.
    pub cache_folder: Option<&'a Path>,
    /// The router that this one replaces, whose model it shares if it needs the same one.
    pub previous: Option<&'a Router>,
}

/// Chooses agents. It never changes: a new policy gets a new router.
pub struct Router {
    catalog: Catalog,
    rules: Rules,
    threshold: f32,
    fallback: Option<Target>,
    /// Absent when there is nothing to embed, in which case no model is loaded.
    semantic: Option<Semantic>,
}

impl Router {
    /// Finds the mistakes that [`Router::build`] would, without loading a model.
    pub fn check(config: &RoutingConfig, agents: &[AgentSkills]) -> Vec<Mistake> {
        Self::without_model(config, agents).err().unwrap_or_default()
    }

    /// Loads the model and embeds the triggers. This blocks, and may download.
    pub fn build(
        config: &RoutingConfig,
        agents: &[AgentSkills],
        setup: &Setup<'_>,
    ) -> Result<Self, BuildError> {
        let mut router = Self::without_model(config, agents).map_err(BuildError::Mistakes)?;
        if !router.catalog.skills.is_empty() {
            let previous = setup.previous.and_then(|router| router.semantic.as_ref());
            router.semantic = Some(Semantic::build(config, &router.catalog, setup, previous)?);
        }
        Ok(router)
    }

    fn without_model(config: &RoutingConfig, agents: &[AgentSkills]) -> Result<Self, Vec<Mistake>> {
        let mut mistakes = Vec::new();
        let catalog = Catalog::new(agents, &mut mistakes);
        let rules = Rules::new(&config.rules, &catalog).map_err(|found| mistakes.extend(found));
        let threshold = config.threshold.unwrap_or(DEFAULT_THRESHOLD);
        if !(0.0..=1.0).contains(&threshold) {
            mistakes.push(Mistake::new(&["routing", "threshold"], "a threshold is from 0 to 1"));
        }
        let fallback = config.fallback.as_ref().and_then(|name| {
            catalog
                .reference(name, &["routing", "fallback"])
                .map_err(|found| mistakes.push(found))
                .ok()
        });
        match rules {
            Ok(rules) if mistakes.is_empty() => {
                Ok(Self { catalog, rules, threshold, fallback, semantic: None })
            }
            _ => Err(mistakes),
        }
    }

    /// The cosine at which the `similarity` stage decides.
    pub fn threshold(&self) -> f32 {
        self.threshold
    }

    /// Every skill, in the order given.
    pub fn skills(&self) -> impl Iterator<Item = &Target> {
        self.catalog.skills.iter().map(|skill| &skill.target)
    }

    /// Decides where a request goes. The first stage that decides wins.
    pub async fn route(&self, query: &Query<'_>) -> Result<Decision, RouteError> {
        if let Some(target) = self.named_target(query)? {
            return Ok(Decision::certain(Stage::Explicit, target, None));
        }
        if let Some(rule) = self.rules.first_match(query) {
            let name = Some(Arc::clone(&rule.name));
            return Ok(Decision::certain(Stage::Rule, rule.target.clone(), name));
        }

        let (candidates, trimmed) = self.rank(query).await?;
        let score = candidates.first().map_or(0.0, |best| best.score);
        let fallback = self.fallback.as_ref().filter(|to| query.allowed.contains(to.agent_index));
        let (stage, target) = match (candidates.first(), fallback) {
            // Rounding must not keep a trigger from matching itself at a threshold of 1.
            (Some(best), _) if score + 1e-6 >= self.threshold => {
                (Stage::Similarity, Some(&best.target))
            }
            (_, Some(fallback)) => (Stage::Fallback, Some(fallback)),
            _ => (Stage::NoRoute, None),
        };
        Ok(Decision { target: target.cloned(), stage, score, rule: None, candidates, trimmed })
    }

    /// Like [`Router::route`], but ranks the skills even when an earlier stage decides.
    pub async fn explain(&self, query: &Query<'_>) -> Result<Decision, RouteError> {
        let mut decision = self.route(query).await?;
        if matches!(decision.stage, Stage::Explicit | Stage::Rule) {
            let (others, _) = self.rank(query).await?;
            let chosen = decision.target.as_ref();
            decision.candidates.extend(others.into_iter().filter(|c| Some(&c.target) != chosen));
        }
        Ok(decision)
    }

    fn named_target(&self, query: &Query<'_>) -> Result<Option<Target>, RouteError> {
        let Some(model) = query.model else { return Ok(None) };
        let (agent_index, found) = match self.catalog.resolve(model) {
            Ok(target) => (target.agent_index, Ok(Some(target))),
            Err(Unresolved::Skill { agent_index, message }) => {
                (agent_index, Err(RouteError::UnknownSkill(message)))
            }
            // Any other model name is routed, so that a chat client needs only a new base URL.
            Err(Unresolved::Agent) => return Ok(None),
        };
        if query.allowed.contains(agent_index) {
            found
        } else {
            Err(RouteError::Forbidden(model.split('/').next().unwrap_or(model).to_owned()))
        }
    }

    async fn rank(&self, query: &Query<'_>) -> Result<(Vec<Candidate>, bool), RouteError> {
        let Some(semantic) = &self.semantic else { return Ok((Vec::new(), false)) };
        let whole = text::joined(query.conversation.latest_user_turn());
        let whole = whole.trim();
        let text = text::ends(whole, MAX_EMBEDDED_BYTES).into_owned();
        Ok((semantic.rank(text, &query.allowed).await?, whole.len() > MAX_EMBEDDED_BYTES))
    }
}
