//! Builds a router from a policy.

mod judging;
mod learning;
mod parts;
mod stages;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use usher_router_config::{Catalog, CompiledRouting, Rules, unreachable_rules};

use crate::encoder::{EncoderError, IndexMeter};
use crate::semantic::{BuildOptions, Semantic, SharedVerdicts};
use crate::{AgentSkills, BuildError, Mistake, RoutingConfig, Settings, Target};

/// Where a router finds and keeps its files.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    /// What a relative model folder is relative to. The default is the working directory.
    pub base_folder: Option<&'a Path>,
    /// Where trigger vectors and the fit are kept between runs. Without it, each build starts afresh.
    pub cache_folder: Option<&'a Path>,
    /// The router that this one replaces, whose verdicts it shares, and its model if it needs the same.
    pub previous: Option<&'a Router>,
    /// Whether the build succeeds, with rules only, when a remote encoder is down.
    pub tolerates_outage: bool,
    /// Whether a model that is not on disk is fetched in the background, so that the build need not
    /// wait. Until it is there, the previous router's model is used.
    pub defers_downloads: bool,
    /// With more texts than this to embed, a local model embeds them in the background. Until it is
    /// done, only names and rules route.
    pub max_new_texts: Option<usize>,
    /// Whether a text waits for the encoder however long that takes, as suits a batch. Otherwise
    /// it is shed after a second, as suits a server. The same goes for the multilingual model.
    pub is_patient: bool,
    /// Receives each remote encoder call that embeds triggers, even if the build then fails.
    pub meter: Option<IndexMeter<'a>>,
}

/// Chooses agents. Only its verdicts change: a new policy gets a new router.
pub struct Router {
    config: RoutingConfig,
    catalog: Arc<Catalog>,
    rules: Rules,
    settings: Settings,
    fallback: Option<Target>,
    /// Absent when there is nothing to embed, in which case no model is loaded, or in an outage.
    semantic: Option<Semantic>,
    verdicts: SharedVerdicts,
    has_shared_skills: bool,
}

impl Router {
    /// Loads the model, embeds the triggers and fits the classifier. This blocks, and may download.
    pub fn build(
        config: &RoutingConfig,
        agents: &[AgentSkills],
        setup: &Setup<'_>,
    ) -> Result<Self, BuildError> {
        let CompiledRouting { catalog, rules, settings, fallback } =
            CompiledRouting::new(config, agents).map_err(BuildError::Mistakes)?;
        let verdicts =
            setup.previous.map(|router| Arc::clone(&router.verdicts)).unwrap_or_default();
        let mut names = HashSet::new();
        let has_shared_skills = catalog
            .agents
            .values()
            .flat_map(|skills| skills.keys())
            .any(|name| !names.insert(name));
        let mut router = Self {
            config: config.clone(),
            catalog,
            rules,
            settings,
            fallback,
            semantic: None,
            verdicts,
            has_shared_skills,
        };
        if !router.catalog.skills.is_empty() {
            let options = BuildOptions {
                base_folder: setup.base_folder,
                cache_folder: setup.cache_folder,
                previous: setup.previous.and_then(|router| router.semantic.as_ref()),
                has_classifier: settings.confidence.is_some(),
                verdicts: router.learns().then_some(&router.verdicts),
                defers_downloads: setup.defers_downloads,
                max_new_texts: setup.max_new_texts,
                is_batch: setup.is_patient,
                meter: setup.meter,
            };
            router.semantic = match Semantic::build(config, Arc::clone(&router.catalog), &options) {
                Err(EncoderError::Down(_)) if setup.tolerates_outage => None,
                built => Some(built?),
            };
        }
        Ok(router)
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

    /// Whether it is still embedding what [`Setup::max_new_texts`] left to the background.
    pub fn is_indexing(&self) -> bool {
        self.semantic.as_ref().is_some_and(Semantic::is_indexing)
    }

    /// Every agent's name, in the order given.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        self.catalog.agents.keys().map(|agent| &**agent)
    }

    /// Every skill, in the order given.
    pub fn skills(&self) -> impl Iterator<Item = &Target> {
        self.targets().filter(|target| target.skill.is_some())
    }

    /// Every target of semantic routing: the skills, and the described agents.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.catalog.skills.iter().map(|skill| &skill.target)
    }

    /// Whether several agents have a skill of one name.
    pub fn has_shared_skills(&self) -> bool {
        self.has_shared_skills
    }

    /// The agent, or `agent/skill`, of that name.
    pub fn find(&self, name: &str) -> Option<Target> {
        self.catalog.resolve(name).ok()
    }

    /// Rules that can never match, skills that overlap, and triggers that mislead. This blocks.
    pub fn warnings(&self) -> Vec<Mistake> {
        let mut warnings = unreachable_rules(&self.config.rules);
        warnings.extend(self.semantic.iter().flat_map(Semantic::warnings));
        warnings
    }
}
