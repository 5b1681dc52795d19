//! Ranks skills by meaning: the models behind their queues, the index, the classifier, and a cache
//! of rankings.

mod cache_file;
mod cholesky;
mod classifier;
mod confidence;
mod correction;
mod index;
mod learned;
mod lexical;
mod lint;
mod model;
mod ranker;
mod ranking;
mod samples;
mod scoring;
mod shortlist;
mod statistics;
mod trigger_texts;
mod twins;
mod validation;
mod vector_cache;
mod verdict_index;
mod weights;
mod workers;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::RwLock;
use quick_cache::sync::Cache;
use usher_router_config::Catalog;

use self::learned::Teaching;
use self::model::{LazyRanker, Model};
use self::ranker::RankerSpec;
pub(crate) use self::ranking::{Ranking, SHOWN_CANDIDATES};
pub use self::samples::{Cluster, HeldOutAccuracy};
use self::trigger_texts::TriggerTexts;
pub use self::validation::Validation;
use crate::encoder::{Downloads, Embedding, EncoderError, IndexMeter, Source};
use crate::language::are_mostly_english;
use crate::message::{Message, Passage, Reliance, Transition};
use crate::verdict::VerdictSet;
use crate::{AgentSet, Engine, Mistake, Query, RouteError, RoutingConfig, Settings};

/// Rankings kept for repeated texts and for a conversation's earlier turns. Each holds one bounded text.
const CACHED_RANKINGS: usize = 8192;

pub(crate) const LOADING: &str = "the multilingual model is still loading";
const NOT_LOADED: &str = "the multilingual model could not be loaded";

/// Which of a policy's rankers a ranking is from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    Main,
    Multilingual,
    Interim,
}

/// Everything that a ranking depends on, besides the verdicts' generation.
#[derive(PartialEq, Eq, Hash)]
struct RankingKey {
    origin: Origin,
    text: String,
    allowed: AgentSet,
    /// Set only for a scope that has verdicts of its own.
    scope: Option<Arc<str>>,
}

/// The verdicts in force, which successive routers share.
pub(crate) type SharedVerdicts = Arc<RwLock<Arc<VerdictSet>>>;

/// How to build a [`Semantic`]. The router's `Setup` describes the fields that the two share.
pub(crate) struct BuildOptions<'a> {
    pub(crate) base_folder: Option<&'a Path>,
    pub(crate) cache_folder: Option<&'a Path>,
    pub(crate) previous: Option<&'a Semantic>,
    pub(crate) has_classifier: bool,
    /// `None` if the router does not learn.
    pub(crate) verdicts: Option<&'a SharedVerdicts>,
    pub(crate) defers_downloads: bool,
    pub(crate) max_new_texts: Option<usize>,
    /// Whether texts wait for the encoder without a limit, instead of being shed.
    pub(crate) is_batch: bool,
    pub(crate) meter: Option<IndexMeter<'a>>,
}

pub(crate) struct Semantic {
    main: Arc<LazyRanker>,
    /// For texts that an English main model cannot read.
    multilingual: Option<Arc<LazyRanker>>,
    /// Uses the previous policy's model while the main one is being downloaded.
    interim: Option<Arc<LazyRanker>>,
    /// Those that had too many texts to embed at once.
    deferred: Vec<Arc<LazyRanker>>,
    triggers: TriggerTexts,
    verdicts: SharedVerdicts,
    rankings: Cache<RankingKey, Arc<Ranking>>,
}

impl Semantic {
    pub(crate) fn build(
        config: &RoutingConfig,
        catalog: Arc<Catalog>,
        options: &BuildOptions<'_>,
    ) -> Result<Self, EncoderError> {
        let has_english_triggers = config.expects_other_languages() == Some(false)
            || are_mostly_english(catalog.skills.iter().map(|skill| skill.triggers().collect()));
        let spec = RankerSpec {
            catalog: Arc::clone(&catalog),
            has_classifier: options.has_classifier,
            has_english_triggers,
            is_for_foreign_text: false,
            cache_folder: options.cache_folder.map(Into::into),
        };
        let model = |source: Source| {
            let mut known = options.previous.iter().flat_map(|previous| previous.rankers());
            known.find(|known| known.model.source == source).map_or_else(
                || Model::new(source.clone(), config.remote.clone(), options.is_batch),
                |known| Arc::clone(&known.model),
            )
        };
        let downloads =
            if options.defers_downloads { Downloads::Refused } else { Downloads::Allowed };
        // The background thread has no meter, so a paid encoder's work is never left to it.
        let max_new_texts = options.max_new_texts.filter(|_| config.engine != Engine::Remote);
        let mut deferred = Vec::new();
        let mut build =
            |lazy: &Arc<LazyRanker>| match lazy.build(downloads, options.meter, max_new_texts) {
                Err(cause @ (EncoderError::NotOnDisk | EncoderError::Indexing)) => {
                    deferred
                        .extend(matches!(cause, EncoderError::Indexing).then(|| Arc::clone(lazy)));
                    lazy.build_in_background();
                    Ok(())
                }
                built => built,
            };

        let source = Source::new(config, options.base_folder, has_english_triggers);
        let main = LazyRanker::new(model(source), spec.clone());
        if config.model.is_none() && !has_english_triggers && !main.model.is_in_use() {
            tracing::warn!(
                model = main.model.source.model,
                "the triggers are not English, so the multilingual model is used; set `routing.model` to choose"
            );
        }
        build(&main)?;
        let last_model = options.previous.filter(|_| main.get().is_none()).and_then(Self::ready);
        let last_model = last_model.filter(|(_, last)| !last.model.source.is_remote());
        let interim =
            last_model.map(|(_, last)| LazyRanker::new(Arc::clone(&last.model), spec.clone()));
        interim.iter().try_for_each(&mut build)?;

        let source = Source::multilingual(config, options.base_folder);
        let reads_more = main
            .model
            .loaded()
            .is_some_and(|main| main.encoder.language_support().english().is_none());
        // A policy that names its model may run offline, so a second model needs `languages`.
        let is_wanted = config.expects_other_languages().unwrap_or(config.model.is_none());
        let is_of_use =
            config.engine != Engine::Remote && source != main.model.source && !reads_more;
        let multilingual = (is_wanted && is_of_use).then(|| {
            let is_for_foreign_text = has_english_triggers;
            LazyRanker::new(model(source), RankerSpec { is_for_foreign_text, ..spec })
        });
        let is_listed = config.expects_other_languages().is_some();
        multilingual
            .iter()
            .filter(|lazy| is_listed || lazy.model.is_in_use())
            .try_for_each(build)?;

        let triggers = TriggerTexts::of(&catalog);
        let verdicts = options.verdicts.cloned().unwrap_or_default();
        let rankings = Cache::new(CACHED_RANKINGS);
        let semantic = Self { main, multilingual, interim, deferred, triggers, verdicts, rankings };
        semantic.index_verdicts();
        Ok(semantic)
    }

    fn verdicts(&self) -> Arc<VerdictSet> {
        Arc::clone(&self.verdicts.read())
    }

    fn rankers(&self) -> impl Iterator<Item = &Arc<LazyRanker>> {
        [&self.main].into_iter().chain(&self.multilingual).chain(&self.interim)
    }

    /// The ranker that every text goes to first.
    fn ready(&self) -> Option<(Origin, &Arc<LazyRanker>)> {
        let interim = self.interim.iter().map(|lazy| (Origin::Interim, lazy));
        [(Origin::Main, &self.main)]
            .into_iter()
            .chain(interim)
            .find(|(_, lazy)| lazy.get().is_some())
    }

    pub(crate) fn is_indexing(&self) -> bool {
        self.deferred.iter().any(|lazy| lazy.get().is_none() && lazy.model.is_busy())
    }

    pub(crate) fn model_name(&self) -> &str {
        &self.main.model.source.model
    }

    pub(crate) fn queued(&self) -> usize {
        self.rankers().filter_map(|lazy| lazy.get()).map(|(_, workers)| workers.queued()).sum()
    }

    pub(crate) fn warnings(&self) -> Vec<Mistake> {
        let warnings =
            |(ranker, _): (&Arc<_>, _)| lint::warnings(ranker, self.multilingual.is_some());
        self.main.get().map(warnings).unwrap_or_default()
    }

    pub(crate) fn read(&self, parts: &[std::borrow::Cow<'_, str>]) -> Message {
        self.triggers.read(parts)
    }

    /// The ranking of whichever of the user's own passages is most clearly a request for some skill.
    /// If those passages say too little, the quoted or pasted text may decide.
    pub(crate) async fn rank(
        &self,
        message: &Message,
        query: &Query<'_>,
        allowed: &AgentSet,
        settings: Settings,
    ) -> Result<Arc<Ranking>, RouteError> {
        let mut best = self.clearest(&message.passages, query, allowed, settings).await?;
        let is_too_little = match message.reliance {
            Reliance::None => false,
            Reliance::Partial => best.choice(settings).is_none(),
            Reliance::Whole => true,
        };
        if is_too_little {
            let other = self.clearest(&message.other_passages(), query, allowed, settings).await?;
            let score = |ranking: &Ranking| ranking.choice(settings).map(|chosen| chosen.score);
            if score(&other) > score(&best) {
                best = other;
            }
        }
        if let Some(passage) =
            message.last_resort.as_ref().filter(|_| best.choice(settings).is_none())
        {
            let last = self.rank_text(&passage.text, query, allowed).await?;
            if last.choice(settings).is_some() {
                best = last;
            }
        }
        // A stock reply remains a follow-up, unless it explicitly starts a new topic.
        let is_settled = best.is_follow_up() && message.transition != Transition::NewTopic;
        if !is_settled && message.transition != best.transition {
            Arc::make_mut(&mut best).transition = message.transition;
        }
        Ok(best)
    }

    async fn clearest(
        &self,
        passages: &[Passage],
        query: &Query<'_>,
        allowed: &AgentSet,
        settings: Settings,
    ) -> Result<Arc<Ranking>, RouteError> {
        let rank = async |passage: &Passage| {
            let ranking = self.rank_text(&passage.text, query, allowed).await?;
            Ok::<_, RouteError>(match passage.penalty > 0.0 && settings.confidence.is_some() {
                true => Arc::new(Ranking::clone(&ranking).penalised(passage.penalty)),
                false => ranking,
            })
        };
        let rankings = try_join_all(passages.iter().map(rank)).await?;
        let clarity = |ranking: &Ranking| {
            let score = ranking.ranked.first().map_or(0.0, |best| best.candidate.score);
            (!ranking.is_follow_up(), ranking.choice(settings).is_some(), (score * 1e6) as u32)
        };
        Ok(rankings.into_iter().rev().max_by_key(|ranking| clarity(ranking)).unwrap_or_default())
    }

    async fn rank_text(
        &self,
        text: &str,
        query: &Query<'_>,
        allowed: &AgentSet,
    ) -> Result<Arc<Ranking>, RouteError> {
        self.main.request().await;
        let unready =
            if self.deferred.is_empty() { EncoderError::NotOnDisk } else { EncoderError::Indexing };
        let (origin, first) = self.ready().ok_or(unready)?;
        let verdicts = self.verdicts();
        let key = |origin| RankingKey {
            origin,
            text: text.to_owned(),
            allowed: allowed.clone(),
            scope: verdicts.known_scope(query.verdict_scope),
        };
        let ranking = self.rank_with(first, key(origin), &verdicts, query).await?;
        let Some(multilingual) = self.multilingual.as_ref().filter(|_| ranking.is_foreign) else {
            return Ok(ranking);
        };
        multilingual.request().await;
        if multilingual.get().is_none() {
            let cause = if multilingual.model.has_failed() { NOT_LOADED } else { LOADING };
            return Ok(Arc::new(Ranking::clone(&ranking).barred(cause)));
        }
        self.rank_with(multilingual, key(Origin::Multilingual), &verdicts, query).await
    }

    async fn rank_with(
        &self,
        lazy: &LazyRanker,
        key: RankingKey,
        verdicts: &Arc<VerdictSet>,
        query: &Query<'_>,
    ) -> Result<Arc<Ranking>, RouteError> {
        // A text that was ranked before the verdicts changed is ranked again, but not embedded again.
        let earlier = match self.rankings.get(&key) {
            Some(known) if known.generation >= verdicts.generation => return Ok(known),
            Some(known) => match known.sample.clone() {
                Some(sample) => Some((sample, known.text.clone())),
                None => return Ok(known),
            },
            None => None,
        };
        let (ranker, workers) = lazy.get().ok_or(EncoderError::NotOnDisk)?;
        let is_paid = earlier.is_none() && lazy.model.source.is_remote();
        let charge = match query.meter.filter(|_| is_paid) {
            Some(meter) => Some(meter.admit(&key.text).await.ok_or(EncoderError::Refused)?),
            None => None,
        };
        let ranker = Arc::clone(ranker);
        let verdicts = Arc::clone(verdicts);
        let bytes = key.text.len();
        let prepare = move || {
            let prepared = ranker.prepare(&key.text);
            let text = earlier.is_none().then(|| prepared.text.clone());
            let finish = move |embedding: Option<Embedding>| {
                let verdicts = &ranker.verdict_index(&verdicts);
                let teaching = Teaching { verdicts, scope: key.scope.as_deref(), holds_out: false };
                let ranking = match earlier {
                    Some((sample, text)) => {
                        ranker.rank_sample(&sample, text.as_deref(), &key.allowed, teaching)
                    }
                    None => {
                        let embedding =
                            embedding.map_or_else(|| ranker.embed(&prepared.text, charge), Ok)?;
                        ranker.rank(prepared, embedding, &key.allowed, teaching)?
                    }
                };
                Ok((Arc::new(ranking), key))
            };
            (text, finish)
        };
        let (ranking, key) = workers.run(query.caller.unwrap_or_default(), bytes, prepare).await?;
        self.rankings.insert(key, Arc::clone(&ranking));
        Ok(ranking)
    }
}
