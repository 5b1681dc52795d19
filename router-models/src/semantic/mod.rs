//! Ranks skills by meaning: the encoder behind its queue, the index, the classifier, and a cache
//! of rankings.

mod classifier;
mod confidence;
mod index;
mod lexical;
mod lint;
mod ranker;
mod shortlist;
mod turns;
mod vector_cache;
pub(crate) mod workers;

use std::sync::Arc;

use futures_util::future::try_join_all;
use quick_cache::sync::Cache;

pub use self::confidence::Evidence;
use self::ranker::Ranker;
pub(crate) use self::ranker::Ranking;
use self::workers::Workers;
use crate::catalog::Catalog;
use crate::encoder::{Encoder, EncoderError, Source};
use crate::{AgentSet, Mistake, Query, RouteError, RoutingConfig, Settings, Setup, language};

/// Rankings kept for repeated texts and for a conversation's earlier turns. Each holds one bounded text.
const CACHED_RANKINGS: usize = 8192;

/// A loaded model, which outlives the routers that share it.
struct Model {
    source: Source,
    encoder: Arc<dyn Encoder>,
    workers: Workers,
}

pub(crate) struct Semantic {
    model: Arc<Model>,
    ranker: Arc<Ranker>,
    rankings: Cache<(String, AgentSet), Arc<Ranking>>,
}

impl Semantic {
    pub(crate) fn build(
        config: &RoutingConfig,
        catalog: Arc<Catalog>,
        has_classifier: bool,
        setup: &Setup<'_>,
        previous: Option<&Self>,
    ) -> Result<Self, EncoderError> {
        let is_english =
            language::are_english(catalog.skills.iter().map(|skill| skill.triggers().collect()));
        let source = Source::new(config, setup.base_folder, is_english);
        let model = match previous.filter(|previous| previous.model.source == source) {
            Some(previous) => Arc::clone(&previous.model),
            None => {
                if config.model.is_none() && !is_english {
                    tracing::warn!(
                        model = source.model,
                        "the triggers are not English, so the multilingual model is used; set `routing.model` to choose"
                    );
                }
                let encoder = source.load(config)?;
                Arc::new(Model {
                    workers: Workers::start(encoder.concurrency(), setup.is_patient)?,
                    source,
                    encoder,
                })
            }
        };
        let ranker =
            Ranker::build(catalog, Arc::clone(&model.encoder), has_classifier, is_english, setup)?;
        Ok(Self { model, ranker: Arc::new(ranker), rankings: Cache::new(CACHED_RANKINGS) })
    }

    pub(crate) fn model_name(&self) -> &str {
        &self.model.source.model
    }

    pub(crate) fn queued(&self) -> usize {
        self.model.workers.queued()
    }

    pub(crate) fn warnings(&self) -> Vec<Mistake> {
        lint::warnings(&self.ranker)
    }

    /// The ranking of whichever passage is most clearly a request for some skill.
    pub(crate) async fn rank(
        &self,
        passages: Vec<String>,
        query: &Query<'_>,
        allowed: &AgentSet,
        settings: Settings,
    ) -> Result<Arc<Ranking>, RouteError> {
        let rankings =
            try_join_all(passages.into_iter().map(|text| self.rank_one(text, query, allowed)))
                .await?;
        let clarity = |ranking: &Ranking| {
            let score = ranking.ranked.first().map_or(0.0, |best| best.candidate.score);
            (!ranking.is_follow_up, ranking.by_similarity(settings).is_some(), (score * 1e6) as u32)
        };
        Ok(rankings.into_iter().rev().max_by_key(|ranking| clarity(ranking)).unwrap_or_default())
    }

    async fn rank_one(
        &self,
        text: String,
        query: &Query<'_>,
        allowed: &AgentSet,
    ) -> Result<Arc<Ranking>, RouteError> {
        let key = (text, allowed.clone());
        if let Some(ranking) = self.rankings.get(&key) {
            return Ok(ranking);
        }
        let charge = match query.meter.filter(|_| self.model.source.is_remote()) {
            Some(meter) => Some(meter.admit(&key.0).await.ok_or(EncoderError::Refused)?),
            None => None,
        };
        let ranker = Arc::clone(&self.ranker);
        let work = move || Ok((Arc::new(ranker.rank(&key.0, &key.1, charge)?), key));
        let (ranking, key) = self.model.workers.run(query.caller.unwrap_or_default(), work).await?;
        self.rankings.insert(key, Arc::clone(&ranking));
        Ok(ranking)
    }
}
