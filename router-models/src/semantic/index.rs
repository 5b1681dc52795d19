//! Every text that a request is compared with, in three views: meaning, detail and spelling.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use usher_router_config::{Catalog, Skill};

use super::lexical::{Sparse, Vocabulary};
use super::vector_cache::VectorCache;
use crate::Sample;
use crate::encoder::{Embedding, Encoder, EncoderError};
use crate::vectors::{Vectors, dot, normalize};

/// What people say that belongs to no skill. It teaches the classifier what to ignore, even in a
/// policy with a single skill. These lists were written by a language model.
const FOLLOW_UPS: &str = include_str!("follow_ups.txt");
const SMALL_TALK: &str = include_str!("small_talk.txt");
const REMARKS: &str = include_str!("remarks.txt");
/// Everyday subjects, also listed by a language model. A text that is nearer to one of them than to
/// its best skill is probably a lookalike, as "Book me a haircut" is for flights.
const TOPICS: &str = include_str!("topics.txt");

/// The weights of the detail's mean and maximum, whose squares add up to 1.
const DETAIL_WEIGHTS: [f32; 2] = [0.745, 0.667];

/// Texts whose vectors are held at full precision at once.
const EMBEDDED_AT_ONCE: usize = 512;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Which rows are one skill's.
#[derive(Debug, Clone)]
pub(super) struct SkillRows {
    /// Its triggers and description.
    pub(super) triggers: Range<usize>,
    /// Those, and then its name in words, from which only the classifier learns.
    pub(super) examples: Range<usize>,
    pub(super) counter_examples: Range<usize>,
}

pub(super) struct Index {
    /// The name of the model that made the vectors.
    model: Arc<str>,
    pub(super) texts: Vec<Arc<str>>,
    pub(super) skills: Vec<SkillRows>,
    /// Empty when the classifier is off, as is `follow_ups`, with which it starts.
    pub(super) background: Range<usize>,
    pub(super) follow_ups: Range<usize>,
    pub(super) meanings: Vectors<i16>,
    topics: Vectors<i16>,
    details: Vectors<i8>,
    pub(super) spellings: Vec<Sparse>,
    vocabulary: Vocabulary,
    mean_detail: Vec<f32>,
    /// The cosine of unrelated texts. It is near 0 for some models and 0.7 for others.
    baseline: f32,
}

/// One text, ready to be compared with many rows.
pub(super) struct Probe {
    pub(super) meaning: Vec<f32>,
    detail: Vec<f32>,
    /// `None` if the text is unknown.
    pub(super) spelling: Option<Sparse>,
}

/// How alike two texts are in each view, from about 0 for unrelated ones to 1.
#[derive(Debug, Clone, Copy)]
pub(super) struct Similarities {
    pub(super) meaning: f32,
    pub(super) detail: f32,
    pub(super) spelling: f32,
}

impl Index {
    /// Fails with [`EncoderError::Indexing`] if more than `max_new_texts` are not in the `cache`.
    pub(super) fn build(
        catalog: &Catalog,
        model: &str,
        encoder: &dyn Encoder,
        has_classifier: bool,
        cache: Option<&Path>,
        max_new_texts: Option<usize>,
    ) -> Result<Self, EncoderError> {
        let mut texts = Vec::<Arc<str>>::new();
        let mut add = |new: &mut dyn Iterator<Item = &str>| {
            let start = texts.len();
            texts.extend(new.map(Arc::from));
            start..texts.len()
        };
        let mut skills = Vec::new();
        for skill in &catalog.skills {
            let triggers = add(&mut skill.triggers());
            let names =
                add(&mut name_texts(skill).iter().map(String::as_str).filter(|_| has_classifier));
            let counter_examples =
                add(&mut skill.config.counter_examples.iter().map(|text| text.trim()));
            skills.push(SkillRows {
                examples: triggers.start..names.end,
                triggers,
                counter_examples,
            });
        }
        let follow_ups = add(&mut FOLLOW_UPS.lines().filter(|_| has_classifier));
        let small_talk = add(&mut SMALL_TALK.lines().filter(|_| has_classifier));
        let remarks = add(&mut REMARKS.lines().filter(|_| has_classifier));
        let background = follow_ups.start..remarks.end;

        let all: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        let topic_texts: Vec<&str> = TOPICS.lines().filter(|_| has_classifier).collect();
        let mut cache = VectorCache::open(encoder, &[&all[..], &topic_texts].concat(), cache);
        if max_new_texts.is_some_and(|most| cache.missing() > most) {
            tracing::warn!(
                texts = cache.missing(),
                "embedding the triggers in the background; until the model is ready, only names and rules route"
            );
            return Err(EncoderError::Indexing);
        }
        tracing::info!(embedded = cache.missing(), cached = cache.cached(), "indexing triggers");

        let talk = cache.embed(&all[follow_ups.start..small_talk.end])?;
        let mean_detail = mean(talk.iter().map(|embedding| &embedding.detail[..]));
        let unrelated =
            talk[follow_ups.len()..].windows(4).map(|near| dot(&near[0].meaning, &near[3].meaning));
        let baseline = unrelated.clone().sum::<f32>() / unrelated.count().max(1) as f32;

        let dimensions = talk.first().map_or(0, |first| first.meaning.len());
        let mut meanings = Vectors::with_capacity(all.len(), dimensions);
        let mut details = Vectors::with_capacity(all.len(), mean_detail.len());
        let mut add_row = |Embedding { meaning, mut detail }| {
            centre(&mut detail, &mean_detail);
            meanings.push(&meaning);
            details.push(&detail);
        };
        let mut reported = Instant::now();
        for (number, texts) in all[..follow_ups.start].chunks(EMBEDDED_AT_ONCE).enumerate() {
            if reported.elapsed() >= PROGRESS_INTERVAL {
                tracing::info!(
                    done = number * EMBEDDED_AT_ONCE,
                    total = all.len(),
                    "still indexing"
                );
                reported = Instant::now();
            }
            cache.embed(texts)?.into_iter().for_each(&mut add_row);
        }
        talk.into_iter().chain(cache.embed(&all[remarks])?).for_each(add_row);
        let mut topics = Vectors::with_capacity(topic_texts.len(), dimensions);
        cache.embed(&topic_texts)?.iter().for_each(|topic| topics.push(&topic.meaning));
        cache.save();

        let vocabulary = Vocabulary::of(if has_classifier { &all } else { &[] });
        Ok(Self {
            model: model.into(),
            meanings,
            topics,
            details,
            spellings: all.iter().map(|text| vocabulary.weigh(text)).collect(),
            baseline: baseline.min(0.95),
            texts,
            skills,
            background,
            follow_ups,
            vocabulary,
            mean_detail,
        })
    }

    pub(super) fn probe(&self, text: &str, Embedding { meaning, mut detail }: Embedding) -> Probe {
        centre(&mut detail, &self.mean_detail);
        Probe { meaning, detail, spelling: Some(self.vocabulary.weigh(text)) }
    }

    /// A request whose vectors were kept, with its text if that is known.
    pub(super) fn probe_of_sample(&self, sample: &Sample, text: Option<&str>) -> Probe {
        let [meaning, detail] = [sample.meaning(), sample.detail()].map(|(values, scale)| {
            values.iter().map(|value| f32::from(*value) * scale).collect::<Vec<f32>>()
        });
        Probe { meaning, detail, spelling: text.map(|text| self.vocabulary.weigh(text)) }
    }

    pub(super) fn sample_of(&self, probe: &Probe) -> Sample {
        Sample::new(&self.model, &probe.meaning, &probe.detail)
    }

    pub(super) fn sample_of_row(&self, row: usize) -> Sample {
        Sample::new(&self.model, &self.meanings.row(row), &self.details.row(row))
    }

    /// The skill that `row` is a text of. The background belongs to none.
    pub(super) fn skill_of(&self, row: usize) -> Option<usize> {
        let skill = self.skills.partition_point(|rows| rows.counter_examples.end <= row);
        (skill < self.skills.len()).then_some(skill)
    }

    pub(super) fn is_trigger(&self, row: usize) -> bool {
        self.skill_of(row).is_some_and(|skill| self.skills[skill].triggers.contains(&row))
    }

    /// The text of `row`, as if it were a request.
    pub(super) fn probe_of(&self, row: usize) -> Probe {
        let spelling = Some(self.spellings[row].clone());
        Probe { meaning: self.meanings.row(row), detail: self.details.row(row), spelling }
    }

    /// The everyday subject that is nearest to `meaning`, and how near.
    pub(super) fn nearest_topic(&self, meaning: &[f32]) -> Option<(&'static str, f32)> {
        let cosines = (0..self.topics.len()).map(|row| (row, self.topics.dot(meaning, row)));
        let (position, cosine) = cosines.max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some((TOPICS.lines().nth(position)?, self.above_baseline(cosine.max(0.0))))
    }

    pub(super) fn cosine(&self, meaning: &[f32], row: usize) -> f32 {
        self.meanings.dot(meaning, row)
    }

    /// The row nearest to `meaning`, and its cosine.
    pub(super) fn nearest(
        &self,
        meaning: &[f32],
        rows: impl Iterator<Item = usize>,
    ) -> Option<(usize, f32)> {
        rows.map(|row| (row, self.cosine(meaning, row))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// A cosine on a scale that means the same for every model.
    pub(super) fn above_baseline(&self, cosine: f32) -> f32 {
        (cosine - self.baseline) / (1.0 - self.baseline)
    }

    /// `spelling` is how alike the two are spelt, if the probe's text is known.
    pub(super) fn similarity(
        &self,
        probe: &Probe,
        row: usize,
        spelling: Option<f32>,
    ) -> Similarities {
        let meaning = self.above_baseline(self.cosine(&probe.meaning, row));
        let detail = match probe.detail.is_empty() {
            true => meaning,
            false => self.details.dot(&probe.detail, row),
        };
        // Near the triggers, this is the best estimate of a spelling that was not kept.
        let spelling = spelling.unwrap_or_else(|| detail.max(0.0).powi(2));
        Similarities { meaning, detail, spelling }
    }
}

/// A skill's name often says more than its one trigger does.
fn name_texts(skill: &Skill) -> Vec<String> {
    let name: Vec<char> = skill.name().chars().collect();
    let mut words = String::new();
    for (index, c) in name.iter().enumerate() {
        let before = name[..index].last();
        let after = name.get(index + 1);
        let starts_word =
            before.is_some_and(|b| !b.is_uppercase() || after.is_some_and(|a| a.is_lowercase()));
        words.extend((c.is_uppercase() && starts_word).then_some(' '));
        words.push(if c.is_alphanumeric() { *c } else { ' ' });
    }
    let words = words.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let described = skill
        .config
        .description
        .iter()
        .map(|description| format!("{words}: {}", description.trim()));
    described.chain([words.clone()]).filter(|_| !words.is_empty()).collect()
}

fn mean<'a>(vectors: impl ExactSizeIterator<Item = &'a [f32]>) -> Vec<f32> {
    let count = vectors.len() as f32;
    let mut sum = Vec::new();
    for vector in vectors {
        sum.resize(vector.len(), 0.0);
        sum.iter_mut().zip(vector).for_each(|(sum, value)| *sum += value / count);
    }
    sum
}

/// Inner layers' states share a large common part, which would make all texts look alike.
fn centre(detail: &mut Vec<f32>, usual: &[f32]) {
    detail.truncate(usual.len());
    detail.iter_mut().zip(usual).for_each(|(value, usual)| *value -= usual);
    for (half, weight) in detail.chunks_mut((usual.len() / 2).max(1)).zip(DETAIL_WEIGHTS) {
        normalize(half);
        half.iter_mut().for_each(|value| *value *= weight);
    }
}
