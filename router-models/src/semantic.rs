//! Ranks skills by meaning: the encoder behind its queue, the index, and a cache of rankings.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::catalog::Catalog;
use crate::encoder::{self, Encoder, EncoderError, Source};
use crate::index::Index;
use crate::workers::{self, Workers};
use crate::{AgentSet, Candidate, RouteError, RoutingConfig, Setup};

/// Rankings kept for repeated texts. Each holds one bounded text.
const CACHED_RANKINGS: usize = 4096;

/// A loaded model, which outlives the routers that share it.
struct Model {
    source: Source,
    encoder: Arc<dyn Encoder>,
    workers: Workers,
}

pub(crate) struct Semantic {
    model: Arc<Model>,
    index: Arc<Index>,
    rankings: Cache<(String, AgentSet), Vec<Candidate>>,
}

impl Semantic {
    pub(crate) fn build(
        config: &RoutingConfig,
        catalog: &Catalog,
        setup: &Setup<'_>,
        previous: Option<&Self>,
    ) -> Result<Self, EncoderError> {
        let source = Source::new(config, setup.base_folder);
        let model = match previous.filter(|previous| previous.model.source == source) {
            Some(previous) => Arc::clone(&previous.model),
            None => {
                let encoder = encoder::load(&source)?;
                Arc::new(Model { source, encoder, workers: Workers::start(workers::cores())? })
            }
        };
        let index = Arc::new(Index::build(catalog, &*model.encoder, setup.cache_folder)?);
        Ok(Self { model, index, rankings: Cache::new(CACHED_RANKINGS) })
    }

    pub(crate) async fn rank(
        &self,
        text: String,
        allowed: &AgentSet,
    ) -> Result<Vec<Candidate>, RouteError> {
        let key = (text, allowed.clone());
        if let Some(ranking) = self.rankings.get(&key) {
            return Ok(ranking);
        }
        let (encoder, index) = (Arc::clone(&self.model.encoder), Arc::clone(&self.index));
        let work = move || {
            let vector = encoder.embed(&[&key.0])?.pop().unwrap_or_default();
            Ok((index.nearest(&vector, &key.1), key))
        };
        let (ranking, key) = self.model.workers.run(work).await?;
        self.rankings.insert(key, ranking.clone());
        Ok(ranking)
    }
}
