//! Ranks the allowed skills for one text.

use std::path::Path;
use std::sync::Arc;

use quick_cache::sync::Cache;

use super::Evidence;
use super::classifier::{Classifier, Suitability};
use super::index::{Index, Probe};
use super::shortlist::{Shortlister, nearest_rows};
use crate::catalog::Catalog;
use crate::encoder::{Charge, Encoder, EncoderError, Metered};
use crate::{AgentSet, Candidate, Settings, Setup, language};

/// Up to this many rows, one classifier is fitted to them all. Beyond it, each text gets a small
/// one, fitted to the skills nearest to it, so that a decision's cost stays level.
const MAX_FITTED_ROWS: usize = 2500;
const LOCAL_EXAMPLES: usize = 11;
const LOCAL_BACKGROUND: usize = 10;
/// Classifiers kept for the different sets of agents that requests may use.
const CACHED_CLASSIFIERS: usize = 64;
const KEPT_CANDIDATES: usize = 8;
/// With no classifier, a ranking may be a search, whose whole list is wanted.
const KEPT_BY_COSINE: usize = 10;
/// Skills this close count as equal, so that `priority` settles between them.
const TIE: f32 = 0.05;
/// A text this near to a stock reply, such as "yes, the second one", has no topic of its own.
const FOLLOW_UP: f32 = 0.62;

/// A skill's place in a ranking.
#[derive(Debug, Clone)]
pub(crate) struct Ranked {
    pub(crate) candidate: Candidate,
    pub(crate) skill: usize,
    threshold: Option<f32>,
    priority: i32,
}

/// The best skills for a text, best first. It does not depend on the settings.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ranking {
    pub(crate) ranked: Vec<Ranked>,
    pub(crate) is_follow_up: bool,
}

impl Ranking {
    /// The `similarity` stage: the best ranked skill that passes, unless priority says otherwise.
    pub(crate) fn by_similarity(&self, settings: Settings) -> Option<&Candidate> {
        // Rounding must not keep a trigger from matching itself at a threshold of 1.
        let passes = |r: &&Ranked| {
            r.candidate.barred.is_none()
                && r.candidate.similarity + 1e-5 >= r.threshold.unwrap_or(settings.threshold)
        };
        let best = self.ranked.iter().find(passes)?;
        let tied = self
            .ranked
            .iter()
            .filter(passes)
            .filter(|r| r.candidate.similarity >= best.candidate.similarity - TIE);
        tied.min_by_key(|r| std::cmp::Reverse(r.priority)).map(|r| &r.candidate)
    }

    /// The `classifier` stage.
    pub(crate) fn by_classifier(&self, settings: Settings) -> Option<&Candidate> {
        let best = &self.ranked.first()?.candidate;
        (best.barred.is_none() && best.score >= settings.confidence?).then_some(best)
    }
}

pub(super) struct Ranker {
    pub(super) index: Index,
    pub(super) catalog: Arc<Catalog>,
    pub(super) encoder: Arc<dyn Encoder>,
    has_classifier: bool,
    /// Whether both the model and the triggers are English, so that no other language can match.
    reads_only_english: bool,
    shortlister: Shortlister,
    /// By the skills that they know.
    classifiers: Cache<Vec<usize>, Arc<Classifier>>,
}

impl Ranker {
    pub(super) fn build(
        catalog: Arc<Catalog>,
        encoder: Arc<dyn Encoder>,
        has_classifier: bool,
        is_english: bool,
        setup: &Setup<'_>,
    ) -> Result<Self, EncoderError> {
        let cache = setup.cache_folder;
        let metered = Metered { encoder: &*encoder, meter: setup.meter };
        let index = Index::build(&catalog, &metered, has_classifier, cache)?;
        let ranker = Self {
            shortlister: Shortlister::new(&index),
            classifiers: Cache::new(CACHED_CLASSIFIERS),
            reads_only_english: is_english && encoder.literacy().is_latin_only(),
            index,
            catalog,
            encoder,
            has_classifier,
        };
        let all: Vec<usize> = (0..ranker.catalog.skills.len()).collect();
        if has_classifier && ranker.is_small(&all) {
            ranker.classifier_of(&all, cache);
        }
        Ok(ranker)
    }

    /// This blocks.
    pub(super) fn rank(
        &self,
        text: &str,
        allowed: &AgentSet,
        charge: Option<Box<dyn Charge>>,
    ) -> Result<Ranking, EncoderError> {
        let (embeddings, call) = self.encoder.embed_metered(&[text]);
        if let (Some(charge), Some(call)) = (charge, call) {
            charge.settle(call);
        }
        let embedding = embeddings?.pop().unwrap_or_default();
        if embedding.meaning.len() != self.index.meanings.row(0).len() {
            return Err(EncoderError::Failed("its vectors have changed in length".to_owned()));
        }
        let probe = self.index.probe(text, embedding);
        let is_allowed =
            |skill: &usize| allowed.contains(self.catalog.skills[*skill].target.agent_index);
        let skills: Vec<usize> = (0..self.catalog.skills.len()).filter(is_allowed).collect();
        let is_readable = self.encoder.literacy().reads(text)
            && !(self.reads_only_english && language::is_foreign(text));

        let mut suited = self.suitabilities(&probe, skills);
        suited.sort_by(|a, b| b.fit.total_cmp(&a.fit));
        suited.truncate(2 * KEPT_CANDIDATES);
        let mut ranked: Vec<Ranked> =
            suited.into_iter().map(|suited| self.describe(suited, &probe, is_readable)).collect();
        // A skill that its own counter-example rules out is no rival to the others.
        ranked.sort_by_key(|r| r.candidate.barred == Some(COUNTERED));
        if self.has_classifier {
            score(&mut ranked);
        }
        if !is_readable {
            ranked.iter_mut().for_each(|r| r.candidate.score = 0.0);
        }
        let (mut position, kept) =
            (0, if self.has_classifier { KEPT_CANDIDATES } else { KEPT_BY_COSINE });
        ranked.retain(|r| {
            position += 1;
            position <= kept || r.candidate.similarity >= r.threshold.unwrap_or(0.6)
        });
        let stock_reply = self.index.nearest(&probe.meaning, self.index.follow_ups.clone());
        let is_follow_up =
            stock_reply.is_some_and(|(_, cosine)| self.index.above_baseline(cosine) >= FOLLOW_UP);
        Ok(Ranking { ranked, is_follow_up })
    }

    fn is_small(&self, skills: &[usize]) -> bool {
        skills.iter().map(|skill| self.index.skills[*skill].examples.len()).sum::<usize>()
            <= MAX_FITTED_ROWS
    }

    /// A request that may use only some agents is ranked as if the others did not exist.
    fn classifier_of(&self, skills: &[usize], cache: Option<&Path>) -> Arc<Classifier> {
        let fit = || {
            let examples = skills
                .iter()
                .map(|skill| (*skill, self.index.skills[*skill].examples.clone().collect()));
            let cache = cache.map(|folder| (folder, self.encoder.fingerprint()));
            Ok(Arc::new(Classifier::fit(
                &self.index,
                examples.collect(),
                self.index.background.clone(),
                cache,
            )))
        };
        let Ok::<_, std::convert::Infallible>(classifier) =
            self.classifiers.get_or_insert_with(skills, fit);
        classifier
    }

    fn suitabilities(&self, probe: &Probe, mut skills: Vec<usize>) -> Vec<Suitability> {
        let (index, is_small) = (&self.index, self.is_small(&skills));
        if !is_small {
            skills = self.shortlister.skills(index, &probe.meaning, &skills);
        }
        if !self.has_classifier {
            let by_cosine = |skill: usize| {
                let (_, nearest) =
                    index.nearest(&probe.meaning, index.skills[skill].triggers.clone())?;
                Some(Suitability { skill, fit: nearest, nearest })
            };
            return skills.into_iter().filter_map(by_cosine).collect();
        }
        if is_small {
            return self.classifier_of(&skills, None).classify(index, probe);
        }
        let nearest = |rows, count| nearest_rows(index, &probe.meaning, rows, count);
        let examples = skills
            .into_iter()
            .map(|skill| (skill, nearest(index.skills[skill].examples.clone(), LOCAL_EXAMPLES)));
        let background = nearest(index.background.clone(), LOCAL_BACKGROUND).into_iter();
        Classifier::fit(index, examples.collect(), background, None).classify(index, probe)
    }

    fn describe(&self, suited: Suitability, probe: &Probe, is_readable: bool) -> Ranked {
        let (skill, rows) = (&self.catalog.skills[suited.skill], &self.index.skills[suited.skill]);
        let (trigger, cosine) =
            self.index.nearest(&probe.meaning, rows.triggers.clone()).unwrap_or_default();
        let counter = self.index.nearest(&probe.meaning, rows.counter_examples.clone());
        let bars = [
            (!is_readable, "the model cannot read this text"),
            (counter.is_some_and(|(_, counter)| counter >= cosine), COUNTERED),
            (
                skill.config.threshold.is_some_and(|floor| cosine + 1e-5 < floor),
                "it is under the skill's own threshold",
            ),
        ];
        let similarity = cosine.clamp(0.0, 1.0);
        let candidate = Candidate {
            target: skill.target.clone(),
            score: similarity,
            similarity,
            nearest_trigger: Some(Arc::clone(&self.index.texts[trigger])),
            barred: bars.into_iter().find_map(|(applies, cause)| applies.then_some(cause)),
            evidence: Evidence {
                fit: suited.fit,
                rival: 0.0,
                nearest: suited.nearest,
                triggers: skill.config.triggers.len(),
            },
        };
        Ranked {
            candidate,
            skill: suited.skill,
            threshold: skill.config.threshold,
            priority: skill.config.priority,
        }
    }
}

const COUNTERED: &str = "it is nearer to a counter-example";

/// Lets priority settle a tie for first place, and gives each candidate its confidence.
fn score(ranked: &mut [Ranked]) {
    let fit = |r: &Ranked| r.candidate.evidence.fit;
    let Some(best_fit) = ranked.first().map(fit) else { return };
    let tied = ranked
        .iter()
        .take_while(|r| best_fit - fit(r) <= TIE)
        .enumerate()
        .filter(|(_, r)| r.candidate.barred.is_none());
    let winner =
        tied.min_by_key(|(_, r)| std::cmp::Reverse(r.priority)).map_or(0, |(position, _)| position);
    ranked[..=winner].rotate_right(1);

    let is_rival = |r: &&Ranked| {
        let lost_the_tie = r.priority < ranked[0].priority && best_fit - fit(r) <= TIE;
        r.candidate.barred != Some(COUNTERED) && !lost_the_tie
    };
    let runner_up = ranked[1..].iter().find(is_rival).map_or(0.0, fit);
    let mut ceiling = 1.0_f32;
    for (position, Ranked { candidate, .. }) in ranked.iter_mut().enumerate() {
        candidate.evidence.rival = if position == 0 { runner_up } else { best_fit };
        ceiling = ceiling.min(if candidate.barred == Some(COUNTERED) {
            0.0
        } else {
            candidate.evidence.confidence()
        });
        candidate.score = ceiling;
    }
}
