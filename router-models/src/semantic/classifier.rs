//! Kernel ridge regression from a text to each skill, in closed form, so a fit is repeatable.
//!
//! Nearest neighbours ask only which trigger is closest. The regression also weighs what sets a
//! skill's triggers apart from all the others, and from talk that belongs to no skill.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::cache_file::{self, from_bytes, to_bytes};
use super::cholesky::Cholesky;
use super::index::{Index, Probe, Similarities};
use super::lexical::Postings;
use crate::encoder::threads;
use crate::vectors::dot;

/// Raise this with any change that moves a fit, so that saved ones are not used.
const VERSION: u32 = 3;
const ROWS_BETWEEN_YIELDS: usize = 512;
const REGULARISATION: f32 = 0.02;
const KERNEL_SHARPNESS: f32 = 1.5;
/// The weights in a fit of the regression, the skill's centre and its nearest example.
const MIX: [f32; 3] = [0.55, 0.33, 0.12];
/// A background text this similar to a trigger is not used as a negative example.
const CLAIMED_BACKGROUND: f32 = 0.5;

impl Similarities {
    fn kernel(self) -> f32 {
        (KERNEL_SHARPNESS * (0.4 * self.meaning + 0.45 * self.detail + 0.15 * self.spelling - 1.0))
            .exp()
    }

    fn plain(self) -> f32 {
        0.75 * self.meaning + 0.25 * self.spelling
    }
}

/// A classifier for some of the skills.
pub(super) struct Classifier {
    /// The index's rows that it learnt from: each skill's, and then the background.
    rows: Vec<usize>,
    /// Each skill, and its positions in `rows`.
    skills: Vec<(usize, Range<usize>)>,
    spellings: Postings,
    /// For each skill: the length of its examples' sum, and then a weight for each row.
    parameters: Vec<f32>,
}

/// How well a text suits one skill.
#[derive(Debug, Clone, Copy)]
pub(super) struct SkillFit {
    pub(super) skill: usize,
    pub(super) fit: f32,
    /// The regression's part of the fit.
    pub(super) regression: f32,
    /// That of the example which is spelt most like the text.
    pub(super) spelling: f32,
}

impl Classifier {
    /// Fits each skill to its rows. With a `cache` folder, a fit of the same texts is reused.
    pub(super) fn fit(
        index: &Index,
        examples: Vec<(usize, Vec<usize>)>,
        background: impl Iterator<Item = usize>,
        cache: Option<(&Path, &str)>,
    ) -> Self {
        let mut rows = Vec::new();
        let mut skills = Vec::new();
        for (skill, own) in examples {
            skills.push((skill, rows.len()..rows.len() + own.len()));
            rows.extend(own);
        }
        let is_unclaimed = |row: &usize| {
            let nearest = index.nearest(&index.meanings.row(*row), rows.iter().copied());
            nearest.is_none_or(|(_, cosine)| index.above_baseline(cosine) < CLAIMED_BACKGROUND)
        };
        let unclaimed: Vec<usize> = background.filter(is_unclaimed).collect();
        rows.extend(unclaimed);
        let spellings = Postings::of(rows.iter().map(|row| &index.spellings[*row]));
        let mut classifier = Self { rows, skills, spellings, parameters: Vec::new() };
        classifier.parameters = match cache {
            Some((folder, encoder)) => classifier.solve_or_read(index, folder, encoder),
            None => classifier.solve(index),
        };
        classifier
    }

    fn solve_or_read(&self, index: &Index, folder: &Path, encoder: &str) -> Vec<f32> {
        let inputs = Sha256::digest(format!(
            "{VERSION} {encoder} {:?} {:?} {:?}",
            index.texts, self.rows, self.skills
        ));
        let path = cache_file::path(folder, encoder, "fit");
        let mut saved = Vec::new();
        if cache_file::open(&path).is_some_and(|mut file| file.read_to_end(&mut saved).is_ok())
            && let Some(parameters) = saved.strip_prefix(&inputs[..])
        {
            return from_bytes(parameters);
        }
        let started = std::time::Instant::now();
        let parameters = self.solve(index);
        tracing::info!(
            examples = self.rows.len(),
            milliseconds = started.elapsed().as_millis() as u64,
            "fitted the classifier"
        );
        if let Err(error) =
            cache_file::write(&path, [inputs.to_vec(), to_bytes(&parameters).collect()].map(Ok))
        {
            tracing::warn!(path = %path.display(), %error, "cannot save the classifier");
        }
        parameters
    }

    fn solve(&self, index: &Index) -> Vec<f32> {
        let mut factor = Cholesky::default();
        let mut squared_lengths = vec![0.0; self.skills.len()];
        for (position, row) in self.rows.iter().enumerate() {
            let similarities = self.similarities(index, &index.probe_of(*row), position + 1);
            let own = self.skills.partition_point(|(_, rows)| rows.end <= position);
            if let Some((_, rows)) = self.skills.get(own) {
                let with_earlier: f32 = similarities[rows.start..position]
                    .iter()
                    .map(|similarity| similarity.plain())
                    .sum();
                squared_lengths[own] += 2.0 * with_earlier + similarities[position].plain();
            }
            let mut row: Vec<f32> = similarities.into_iter().map(Similarities::kernel).collect();
            row[position] += REGULARISATION;
            factor.push(row);
        }

        let mut parameters = Vec::with_capacity(self.skills.len() * (1 + self.rows.len()));
        for ((_, rows), squared_length) in self.skills.iter().zip(squared_lengths) {
            let mut weights = vec![0.0; self.rows.len()];
            weights[rows.clone()].fill(1.0);
            factor.solve(&mut weights);
            parameters.push(f32::max(squared_length, f32::EPSILON).sqrt());
            parameters.extend(weights);
        }
        parameters
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().copied()
    }

    /// How alike `probe` is to each of its first `count` rows.
    fn similarities(&self, index: &Index, probe: &Probe, count: usize) -> Vec<Similarities> {
        let spellings = probe.spelling.as_ref().map(|own| self.spellings.similarities(own, count));
        let similarity = |(position, row): (usize, &usize)| {
            if (position + 1).is_multiple_of(ROWS_BETWEEN_YIELDS) {
                threads::yield_now();
            }
            index.similarity(probe, *row, spellings.as_ref().map(|all| all[position]))
        };
        self.rows[..count].iter().enumerate().map(similarity).collect()
    }

    pub(super) fn classify(&self, index: &Index, probe: &Probe) -> Vec<SkillFit> {
        let similarities = self.similarities(index, probe, self.rows.len());
        let kernel: Vec<f32> = similarities.iter().map(|similarity| similarity.kernel()).collect();
        let skill_fit = |((skill, rows), parameters): (&(usize, Range<usize>), &[f32])| {
            let own = || similarities[rows.clone()].iter();
            let regression = dot(&kernel, &parameters[1..]);
            let centre = own().map(|similarity| similarity.plain()).sum::<f32>() / parameters[0];
            let closest = own().map(|similarity| similarity.plain()).fold(f32::MIN, f32::max);
            let fit = dot(&MIX, &[regression, centre, closest]);
            let spelling = own().map(|similarity| similarity.spelling).fold(0.0, f32::max);
            SkillFit { skill: *skill, fit, regression, spelling }
        };
        self.skills
            .iter()
            .zip(self.parameters.chunks_exact(1 + self.rows.len()))
            .map(skill_fit)
            .collect()
    }
}
