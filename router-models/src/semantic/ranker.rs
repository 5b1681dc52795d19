//! Ranks the allowed skills for one text.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use usher_router_config::Catalog;

use super::classifier::{Classifier, SkillFit};
use super::index::{Index, Probe};
use super::learned::{Learned, Teaching};
use super::ranking::{ROUNDING, Ranked, Ranking};
use super::scoring::{COUNTERED, score};
use super::shortlist::{Shortlister, nearest_rows};
use super::statistics::{SkillStatistics, cohesion};
use super::twins::Twins;
use super::verdict_index::VerdictIndex;
use crate::encoder::{Charge, Embedding, Encoder, EncoderError, IndexMeter, Metered};
use crate::lexicon::Lexicon;
use crate::message::Transition;
use crate::vectors::dot;
use crate::verdict::VerdictSet;
use crate::{AgentSet, Candidate, Evidence, Sample, language};

/// Up to this many rows, one classifier is fitted to them all. Beyond it, each text gets a small
/// one, fitted to the skills nearest to it, so that a decision's cost stays constant.
const MAX_FITTED_ROWS: usize = 2500;
const LOCAL_EXAMPLES: usize = 11;
const LOCAL_BACKGROUND: usize = 10;
/// Classifiers kept for the different sets of agents that requests may use.
const CACHED_CLASSIFIERS: usize = 64;
const KEPT_CANDIDATES: usize = 8;
/// With no classifier, a ranking may be a search, whose whole list is wanted.
const KEPT_BY_COSINE: usize = 10;
/// A text this near to a stock reply, such as "yes, the second one", has no topic of its own.
const FOLLOW_UP: f32 = 0.62;
/// A counter-example starts to count when it is within this of the nearest trigger, and counts in
/// full when it is twice as much nearer.
const COUNTER_MARGIN: f32 = 0.05;
/// A skill that keeps less of its fit than this is ruled out.
const LEAST_KEPT_SHARE: f32 = 0.35;

/// The length that a text is taken to have when only its vectors are known.
const USUAL_BYTES: usize = 50;
const WEAKENED: &str = "a counter-example counts against it";
const UNDER_THRESHOLD: &str = "it is under the skill's own threshold";
pub(super) const UNREADABLE: &str = "the model cannot read this text";

/// Everything that a ranker is built from, besides its model.
#[derive(Clone)]
pub(super) struct RankerSpec {
    pub(super) catalog: Arc<Catalog>,
    pub(super) has_classifier: bool,
    pub(super) has_english_triggers: bool,
    /// Whether it is asked only about texts in other languages than the triggers'.
    pub(super) is_for_foreign_text: bool,
    pub(super) cache_folder: Option<PathBuf>,
}

/// A request's text, as the encoder gets it.
pub(super) struct PreparedText {
    pub(super) text: String,
    is_foreign: bool,
}

pub(super) struct Ranker {
    pub(super) index: Index,
    pub(super) catalog: Arc<Catalog>,
    pub(super) encoder: Arc<dyn Encoder>,
    pub(super) twins: Twins,
    has_classifier: bool,
    is_for_foreign_text: bool,
    /// Built from the latest verdicts that it has been given.
    verdicts: Mutex<Arc<VerdictIndex>>,
    /// Present when both the model and the triggers are English.
    lexicon: Option<Lexicon>,
    shortlister: Shortlister,
    /// Both caches are keyed by the skills that a request may use.
    classifiers: Cache<Vec<usize>, Arc<Classifier>>,
    statistics: Cache<Vec<usize>, Arc<SkillStatistics>>,
}

impl Ranker {
    pub(super) fn build(
        spec: &RankerSpec,
        model: &str,
        encoder: Arc<dyn Encoder>,
        meter: Option<IndexMeter<'_>>,
        max_new_texts: Option<usize>,
    ) -> Result<Self, EncoderError> {
        let RankerSpec { catalog, has_classifier, is_for_foreign_text, .. } = spec.clone();
        let cache = spec.cache_folder.as_deref();
        let index = Index::build(
            &catalog,
            model,
            &Metered { encoder: &*encoder, meter },
            has_classifier,
            cache,
            max_new_texts,
        )?;
        let english = encoder.language_support().english().filter(|_| spec.has_english_triggers);
        let policy_texts = || index.texts[..index.background.start].iter().map(AsRef::as_ref);
        let ranker = Self {
            shortlister: Shortlister::new(&index),
            twins: Twins::of(&catalog),
            verdicts: Mutex::default(),
            classifiers: Cache::new(CACHED_CLASSIFIERS),
            statistics: Cache::new(CACHED_CLASSIFIERS),
            lexicon: english.map(|tokenizer| Lexicon::new(Arc::clone(tokenizer), policy_texts())),
            index,
            catalog,
            encoder,
            has_classifier,
            is_for_foreign_text,
        };
        let all = ranker.twins.leaders(&AgentSet::default());
        if has_classifier && ranker.is_small(&all) {
            ranker.classifier_of(&all, cache);
        }
        Ok(ranker)
    }

    pub(super) fn verdict_index(&self, set: &VerdictSet) -> Arc<VerdictIndex> {
        let mut known = self.verdicts.lock();
        if known.generation < set.generation {
            let verdicts = set.verdicts.iter();
            *known =
                VerdictIndex::build(set.generation, verdicts, &self.index, &self.catalog).into();
        }
        Arc::clone(&known)
    }

    /// Finds the language of `text`, and corrects its typos.
    pub(super) fn prepare(&self, text: &str) -> PreparedText {
        let is_foreign = text.contains(char::is_alphabetic)
            && (!self.encoder.language_support().reads(text)
                || self
                    .lexicon
                    .as_ref()
                    .is_some_and(|words| language::is_foreign_request(text, words)));
        let text = match &self.lexicon {
            Some(lexicon) if !is_foreign => lexicon.correct_typos(text).into_owned(),
            _ => text.replace(language::is_vowel_point, ""),
        };
        PreparedText { text, is_foreign }
    }

    pub(super) fn rank(
        &self,
        PreparedText { text, is_foreign }: PreparedText,
        embedding: Embedding,
        allowed: &AgentSet,
        teaching: Teaching<'_>,
    ) -> Result<Ranking, EncoderError> {
        if embedding.meaning.len() != self.index.meanings.dimensions() {
            return Err(EncoderError::Failed("its vectors have changed in length".to_owned()));
        }
        let probe = self.index.probe(&text, embedding);
        let ranking = self.rank_probe(&probe, Some(&text), allowed, teaching);
        Ok(match is_foreign || !text.contains(char::is_alphabetic) {
            true => Ranking { is_foreign, sample: None, ..ranking.barred(UNREADABLE) },
            false => ranking,
        })
    }

    /// Ranks a text that was embedded before.
    pub(super) fn rank_sample(
        &self,
        sample: &Sample,
        text: Option<&str>,
        allowed: &AgentSet,
        teaching: Teaching<'_>,
    ) -> Ranking {
        let probe = self.index.probe_of_sample(sample, text);
        Ranking { sample: Some(sample.clone()), ..self.rank_probe(&probe, text, allowed, teaching) }
    }

    fn rank_probe(
        &self,
        probe: &Probe,
        text: Option<&str>,
        allowed: &AgentSet,
        teaching: Teaching<'_>,
    ) -> Ranking {
        let skills = self.twins.leaders(allowed);
        let sample = self.index.sample_of(probe);
        let mut learned = Learned::find(self, &sample, allowed, teaching);
        let mut ranked = match self.has_classifier {
            true => {
                let bytes = text.map_or(USUAL_BYTES, str::len);
                self.by_classifier((probe, &sample), &skills, bytes, &mut learned)
            }
            false => self.by_cosine(probe, &skills),
        };
        let kept = if self.has_classifier { KEPT_CANDIDATES } else { KEPT_BY_COSINE };
        let mut position = 0;
        ranked.retain(|r| {
            position += 1;
            position <= kept || r.is_demoted || r.candidate.similarity >= r.threshold.unwrap_or(0.6)
        });
        let stock_reply = self.index.nearest(&probe.meaning, self.index.follow_ups.clone());
        let is_follow_up =
            stock_reply.is_some_and(|(_, cosine)| self.index.above_baseline(cosine) >= FOLLOW_UP);
        let transition = if is_follow_up { Transition::Refinement } else { Transition::None };
        let ranking = learned.apply(Ranking {
            ranked,
            text: text.map(Arc::from),
            transition,
            sample: Some(sample),
            generation: teaching.verdicts.generation,
            ..Ranking::default()
        });
        let with_twins = ranking.ranked.iter().flat_map(|leader| {
            self.twins.members(leader.skill, allowed).map(|skill| {
                let target = self.catalog.skills[skill].target.clone();
                let candidate = Candidate { target, ..leader.candidate.clone() };
                Ranked { skill, candidate, ..*leader }
            })
        });
        Ranking { ranked: with_twins.collect(), ..ranking }
    }

    /// This blocks.
    pub(super) fn embed(
        &self,
        text: &str,
        charge: Option<Box<dyn Charge>>,
    ) -> Result<Embedding, EncoderError> {
        let (embeddings, call) = self.encoder.embed_metered(&[text]);
        if let (Some(charge), Some(call)) = (charge, call) {
            charge.settle(call);
        }
        Ok(embeddings?.pop().unwrap_or_default())
    }

    fn is_small(&self, skills: &[usize]) -> bool {
        skills.iter().map(|skill| self.index.skills[*skill].examples.len()).sum::<usize>()
            <= MAX_FITTED_ROWS
    }

    /// All of `skills` if they are few, and otherwise those nearest to `meaning`.
    pub(super) fn shortlist(&self, meaning: &[f32], skills: &[usize]) -> Vec<usize> {
        match self.is_small(skills) {
            true => skills.to_vec(),
            false => self.shortlister.skills(&self.index, meaning, skills),
        }
    }

    /// A request that may use only some agents is ranked as if the others did not exist.
    fn classifier_of(&self, skills: &[usize], cache: Option<&Path>) -> Arc<Classifier> {
        let fit = || {
            let examples = skills
                .iter()
                .map(|skill| (*skill, self.index.skills[*skill].examples.clone().collect()));
            let cache = cache.map(|folder| (folder, self.encoder.fingerprint()));
            let background = self.index.background.clone();
            Ok(Arc::new(Classifier::fit(&self.index, examples.collect(), background, cache)))
        };
        let Ok::<_, Infallible>(classifier) = self.classifiers.get_or_insert_with(skills, fit);
        classifier
    }

    /// A classifier of only the skills and rows that are nearest to `probe`.
    fn local_classifier(
        &self,
        probe: &Probe,
        skills: &[usize],
        learned: &Learned<'_>,
    ) -> Classifier {
        let index = &self.index;
        let nearest = |rows, count| nearest_rows(index, &probe.meaning, rows, count);
        let mut shortlist = self.shortlist(&probe.meaning, skills);
        shortlist.extend(learned.likely_skills());
        shortlist.sort_unstable();
        shortlist.dedup();
        let examples = (shortlist.into_iter())
            .map(|skill| (skill, nearest(index.skills[skill].examples.clone(), LOCAL_EXAMPLES)));
        let background = nearest(index.background.clone(), LOCAL_BACKGROUND).into_iter();
        Classifier::fit(index, examples.collect(), background, None)
    }

    fn by_cosine(&self, probe: &Probe, skills: &[usize]) -> Vec<Ranked> {
        let skills = self.shortlist(&probe.meaning, skills);
        let mut ranked: Vec<Ranked> =
            skills.into_iter().map(|skill| self.describe(skill, probe)).collect();
        ranked.sort_by(|a, b| b.candidate.similarity.total_cmp(&a.candidate.similarity));
        ranked.truncate(2 * KEPT_CANDIDATES);
        // With nothing to weigh it against, a nearer counter-example rules its skill out.
        for (position, r) in ranked.iter_mut().enumerate().filter(|(_, r)| r.is_contested) {
            r.candidate.barred = Some(COUNTERED);
            r.is_demoted = position < KEPT_CANDIDATES;
        }
        ranked.sort_by_key(|r| r.is_contested);
        ranked
    }

    fn by_classifier(
        &self,
        (probe, sample): (&Probe, &Sample),
        skills: &[usize],
        bytes: usize,
        learned: &mut Learned<'_>,
    ) -> Vec<Ranked> {
        let index = &self.index;
        let classifier = match self.is_small(skills) {
            true => self.classifier_of(skills, None),
            false => Arc::new(self.local_classifier(probe, skills, learned)),
        };
        let statistics = || Ok(Arc::new(SkillStatistics::of(index, &self.catalog, skills)));
        let Ok::<_, Infallible>(statistics) =
            self.statistics.get_or_insert_with(skills, statistics);
        let mut suited = classifier.classify(index, probe);
        learned.correct(self, &classifier, (sample, &probe.meaning), &mut suited);
        let of_text = Evidence {
            any_skill: suited.iter().map(|suited| suited.regression).sum(),
            to_policy: index.above_baseline(dot(&probe.meaning, &statistics.centre)),
            to_topic: index.nearest_topic(&probe.meaning).map_or(0.0, |(_, near)| near),
            bytes,
            is_foreign: self.is_for_foreign_text,
            skills: statistics.skills,
            policy_cohesion: statistics.cohesion,
            density: statistics.density,
            ..Evidence::default()
        };
        suited.sort_by(|a, b| b.fit.total_cmp(&a.fit));
        suited.truncate(2 * KEPT_CANDIDATES);

        let mut ranked = Vec::with_capacity(suited.len());
        for (position, suited) in suited.into_iter().enumerate() {
            let mut r = self.describe(suited.skill, probe);
            let share = self.share_left_by_counter_examples(&classifier, suited, probe, &r);
            r.candidate.evidence = self.evidence(suited, probe, of_text).scaled(share);
            if share < LEAST_KEPT_SHARE {
                r.candidate.barred = Some(COUNTERED);
            } else if share < 1.0 || r.is_contested {
                r.candidate.weakened = Some(WEAKENED);
            }
            r.is_demoted = share < 1.0 && position < KEPT_CANDIDATES;
            ranked.push(r);
        }
        let is_countered = |r: &Ranked| r.candidate.barred == Some(COUNTERED);
        let fit = |r: &Ranked| r.candidate.evidence.fit;
        ranked
            .sort_by(|a, b| is_countered(a).cmp(&is_countered(b)).then(fit(b).total_cmp(&fit(a))));
        score(&mut ranked);
        ranked
    }

    /// The fraction of a skill's fit that remains after its counter-examples. A counter-example
    /// should have a fit of zero, so a text near one loses the fit that the classifier gives it.
    fn share_left_by_counter_examples(
        &self,
        classifier: &Classifier,
        suited: SkillFit,
        probe: &Probe,
        ranked: &Ranked,
    ) -> f32 {
        let rows = self.index.skills[suited.skill].counter_examples.clone();
        let Some((row, cosine)) = self.index.nearest(&probe.meaning, rows) else { return 1.0 };
        let nearness = self.index.above_baseline(cosine);
        let lead = nearness - self.index.above_baseline(ranked.candidate.similarity);
        // Two texts that are far apart say nothing of each other, however far the triggers are.
        let weight = ((lead + COUNTER_MARGIN) / (3.0 * COUNTER_MARGIN)).clamp(0.0, 1.0)
            * (2.0 * nearness).clamp(0.0, 1.0);
        if weight == 0.0 || suited.fit <= 0.0 {
            return 1.0;
        }
        let counter = classifier.classify(&self.index, &self.index.probe_of(row));
        let undeserved =
            counter.iter().find(|of| of.skill == suited.skill).map_or(0.0, |of| of.fit);
        (1.0 - weight * undeserved / suited.fit).clamp(0.0, 1.0)
    }

    fn evidence(&self, suited: SkillFit, probe: &Probe, of_text: Evidence) -> Evidence {
        let index = &self.index;
        let config = &self.catalog.skills[suited.skill].config;
        let examples = index.skills[suited.skill].examples.clone();
        let summaries = examples.start + config.triggers.len()..examples.end;
        let to_summary = index.nearest(&probe.meaning, summaries).map(|(_, cosine)| cosine);
        let to_centre = dot(&probe.meaning, &index.meanings.centre(examples));
        Evidence {
            fit: suited.fit,
            to_centre: index.above_baseline(to_centre),
            to_summary: index.above_baseline(to_summary.unwrap_or(to_centre)),
            spelling: suited.spelling,
            triggers: config.triggers.len(),
            is_described: config.description.is_some(),
            cohesion: cohesion(index, &self.catalog, suited.skill).unwrap_or(0.0),
            ..of_text
        }
    }

    /// Scores a skill by cosine similarity alone.
    fn describe(&self, position: usize, probe: &Probe) -> Ranked {
        let skill = &self.catalog.skills[position];
        let rows = &self.index.skills[position];
        let (trigger, cosine) =
            self.index.nearest(&probe.meaning, rows.triggers.clone()).unwrap_or_default();
        let counter = self.index.nearest(&probe.meaning, rows.counter_examples.clone());
        let is_under = skill.config.threshold.is_some_and(|floor| cosine + ROUNDING < floor);
        let similarity = cosine.clamp(0.0, 1.0);
        let candidate = Candidate {
            similarity,
            nearest_trigger: Some(Arc::clone(&self.index.texts[trigger])),
            barred: is_under.then_some(UNDER_THRESHOLD),
            evidence: Evidence { fit: cosine, ..Evidence::default() },
            ..Candidate::given(skill.target.clone(), similarity)
        };
        Ranked {
            candidate,
            skill: position,
            threshold: skill.config.threshold,
            priority: skill.config.priority,
            is_contested: counter.is_some_and(|(_, counter)| counter >= cosine),
            is_demoted: false,
            shift: 0.0,
        }
    }
}
