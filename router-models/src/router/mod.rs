//! Builds a router from a policy.

mod stages;

use std::path::Path;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::encoder::{EncoderError, IndexMeter};
use crate::rules::{Rules, lint};
use crate::semantic::Semantic;
use crate::{AgentSkills, BuildError, Engine, Mistake, RoutingConfig, Target};

const DEFAULT_THRESHOLD: f32 = 0.75;
const DEFAULT_CONFIDENCE: f32 = 0.4;

/// Where a router finds and keeps its files.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    /// What a relative model folder is relative to. The default is the working directory.
    pub base_folder: Option<&'a Path>,
    /// Where trigger vectors and the fit are kept between runs. Without it, each build starts afresh.
    pub cache_folder: Option<&'a Path>,
    /// The router that this one replaces, whose model it shares if it needs the same one.
    pub previous: Option<&'a Router>,
    /// Whether to build a router of rules alone when a remote encoder is down, rather than none.
    pub tolerates_outage: bool,
    /// Whether a model that is not on disk is fetched in the background, so that the build need not
    /// wait. Until it is there, the previous router's model stands in.
    pub defers_downloads: bool,
    /// Whether a text waits for the encoder however long that takes, as suits a batch. Otherwise
    /// it is shed after a second, as suits a server. The same goes for the multilingual model.
    pub is_patient: bool,
    /// Is told what a remote encoder does for the triggers, even if the build then fails.
    pub meter: Option<IndexMeter<'a>>,
}

/// How sure the stages that compare texts must be.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub struct Settings {
    /// The cosine at which `similarity` decides.
    pub threshold: f32,
    /// The confidence at which `classifier` decides, or `None` when it is off.
    pub confidence: Option<f32>,
}

/// Chooses agents. It never changes: a new policy gets a new router.
pub struct Router {
    config: RoutingConfig,
    catalog: Arc<Catalog>,
    rules: Rules,
    settings: Settings,
    fallback: Option<Target>,
    /// Absent when there is nothing to embed, in which case no model is loaded, or in an outage.
    semantic: Option<Semantic>,
}

impl Router {
    /// Finds the mistakes that [`Router::build`] would, without loading a model.
    pub fn check(config: &RoutingConfig, agents: &[AgentSkills]) -> Vec<Mistake> {
        Self::without_model(config, agents).err().unwrap_or_default()
    }

    /// Loads the model, embeds the triggers and fits the classifier. This blocks, and may download.
    pub fn build(
        config: &RoutingConfig,
        agents: &[AgentSkills],
        setup: &Setup<'_>,
    ) -> Result<Self, BuildError> {
        let mut router = Self::without_model(config, agents).map_err(BuildError::Mistakes)?;
        if !router.catalog.skills.is_empty() {
            let previous = setup.previous.and_then(|router| router.semantic.as_ref());
            let has_classifier = router.settings.confidence.is_some();
            router.semantic = match Semantic::build(
                config,
                Arc::clone(&router.catalog),
                has_classifier,
                setup,
                previous,
            ) {
                Err(EncoderError::Down(_)) if setup.tolerates_outage => None,
                built => Some(built?),
            };
        }
        Ok(router)
    }

    fn without_model(config: &RoutingConfig, agents: &[AgentSkills]) -> Result<Self, Vec<Mistake>> {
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

        let is_share = |share: Option<f32>| share.is_none_or(|share| (0.0..=1.0).contains(&share));
        let is_remote = config.engine == Engine::Remote;
        let is_language = |tag: &String| {
            tag.len() >= 2 && tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        for (is_right, key, cause) in [
            (
                config.languages.0.iter().all(is_language),
                "languages",
                "give a list of language codes, such as [en, de]",
            ),
            (is_share(config.threshold), "threshold", "a threshold is from 0 to 1"),
            (is_share(config.confidence), "confidence", "a confidence is from 0 to 1"),
            (
                is_share(config.judge.as_ref().map(|judge| judge.min_score)),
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
            (
                !is_remote || config.model.is_some(),
                "engine",
                "`engine: remote` needs `routing.model`",
            ),
        ] {
            mistakes.extend((!is_right).then(|| Mistake::new(&["routing", key], cause)));
        }

        let threshold = config.threshold.unwrap_or(DEFAULT_THRESHOLD);
        // A raised threshold asks for strictness, which a classifier behind it would undo.
        let has_classifier = config.classifier.unwrap_or(threshold <= DEFAULT_THRESHOLD);
        let settings = Settings {
            threshold,
            confidence: has_classifier.then(|| config.confidence.unwrap_or(DEFAULT_CONFIDENCE)),
        };
        match rules {
            Ok(rules) if mistakes.is_empty() => Ok(Self {
                config: config.clone(),
                catalog: Arc::new(catalog),
                rules,
                settings,
                fallback,
                semantic: None,
            }),
            _ => Err(mistakes),
        }
    }

    /// The policy's settings.
    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// The embedding model, if one is loaded.
    pub fn model(&self) -> Option<&str> {
        self.semantic.as_ref().map(Semantic::model_name)
    }

    /// How many texts are waiting for the encoder.
    pub fn queued(&self) -> usize {
        self.semantic.as_ref().map_or(0, Semantic::queued)
    }

    /// Whether it was built during an outage of its remote encoder, and should be built again.
    pub fn lacks_index(&self) -> bool {
        self.semantic.is_none() && !self.catalog.skills.is_empty()
    }

    /// Every agent's name, in the order given.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        self.catalog.agents.keys().map(|agent| &**agent)
    }

    /// Every skill, in the order given.
    pub fn skills(&self) -> impl Iterator<Item = &Target> {
        self.targets().filter(|target| target.skill.is_some())
    }

    /// All that a text can be routed to by its meaning: the skills, and the described agents.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.catalog.skills.iter().map(|skill| &skill.target)
    }

    /// The agent, or `agent/skill`, of that name.
    pub fn find(&self, name: &str) -> Option<Target> {
        self.catalog.resolve(name).ok()
    }

    /// Rules that can never match, skills that overlap, and triggers that mislead. This blocks.
    pub fn warnings(&self) -> Vec<Mistake> {
        let mut warnings = lint::dead_rules(&self.config.rules);
        warnings.extend(self.semantic.iter().flat_map(Semantic::warnings));
        warnings
    }
}
