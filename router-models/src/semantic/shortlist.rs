//! In a large policy, finds the few skills that are worth ranking.

use super::index::Index;
use crate::vectors::{Vectors, hamming_distances, quantise, signs};

/// Up to this many rows, each is compared exactly.
const MAX_SCANNED_ROWS: usize = 10_000;
/// Of more, only this many are: those whose signs are most like the text's.
const RESCORED: usize = 1000;
const NEIGHBOURS: usize = 64;
const SKILLS: usize = 10;
/// Among very many rows, the nearest few are often there by chance. A skill's centre seldom is.
const SKILLS_BY_CENTRE: usize = SKILLS / 2;

pub(super) struct Shortlister {
    signs: SignIndex,
    /// Each skill's, if there are too many rows to scan and few enough skills.
    centres: Option<Vectors<i8>>,
}

struct SignIndex {
    /// The mean of all rows. Some models' vectors are so alike that their own signs say little.
    origin: Vec<f32>,
    /// Each row in one bit a dimension, so that 50,000 fit in a processor's cache.
    signs: Vec<u64>,
}

impl SignIndex {
    fn new(meanings: &Vectors<i16>) -> Self {
        let rows = 0..meanings.len();
        let origin = meanings.sum(rows.clone()).iter().map(|sum| sum / rows.len() as f32).collect();
        let mut index = Self { origin, signs: Vec::new() };
        if rows.len() > MAX_SCANNED_ROWS {
            index.signs = rows.flat_map(|row| index.signs_of(&meanings.row(row))).collect();
        }
        index
    }

    fn signs_of(&self, meaning: &[f32]) -> Vec<u64> {
        let offset = Vec::from_iter(meaning.iter().zip(&self.origin).map(|(a, b)| a - b));
        signs(&Vec::from_iter(quantise(&offset))).collect()
    }

    /// Leaves those of `rows` that are worth comparing exactly.
    fn narrow(&self, meaning: &[f32], rows: &mut Vec<usize>) {
        if rows.len() > MAX_SCANNED_ROWS {
            let distances = hamming_distances(&self.signs_of(meaning), &self.signs);
            rows.select_nth_unstable_by_key(RESCORED, |row| distances[*row]);
            rows.truncate(RESCORED);
        }
    }
}

impl Shortlister {
    pub(super) fn new(index: &Index) -> Self {
        let has_centres =
            index.meanings.len() > MAX_SCANNED_ROWS && index.skills.len() <= MAX_SCANNED_ROWS;
        let centres = has_centres.then(|| {
            let mut centres =
                Vectors::with_capacity(index.skills.len(), index.meanings.dimensions());
            index
                .skills
                .iter()
                .for_each(|rows| centres.push(&index.meanings.centre(rows.examples.clone())));
            centres
        });
        Self { signs: SignIndex::new(&index.meanings), centres }
    }

    /// Those of `allowed` that have the examples nearest to `meaning`, in order.
    pub(super) fn skills(&self, index: &Index, meaning: &[f32], allowed: &[usize]) -> Vec<usize> {
        let mut rows = Vec::with_capacity(index.meanings.len());
        allowed.iter().for_each(|skill| rows.extend(index.skills[*skill].examples.clone()));
        let by_centre = |centres: &Vectors<i8>| {
            highest(allowed.iter().copied(), |skill| centres.dot(meaning, skill), SKILLS_BY_CENTRE)
        };
        let centres = self.centres.as_ref().filter(|_| rows.len() > MAX_SCANNED_ROWS);
        let mut skills = centres.map(by_centre).unwrap_or_default();
        self.signs.narrow(meaning, &mut rows);
        let nearest = nearest_rows(index, meaning, rows, NEIGHBOURS).into_iter();
        for skill in nearest.filter_map(|row| index.skill_of(row)) {
            if skills.len() < SKILLS && !skills.contains(&skill) {
                skills.push(skill);
            }
        }
        skills.sort_unstable();
        skills
    }
}

/// The `count` nearest of `rows` by exact cosine, nearest first.
pub(super) fn nearest_rows(
    index: &Index,
    meaning: &[f32],
    rows: impl IntoIterator<Item = usize>,
    count: usize,
) -> Vec<usize> {
    highest(rows, |row| index.cosine(meaning, row), count)
}

pub(super) fn highest(
    rows: impl IntoIterator<Item = usize>,
    cosine: impl Fn(usize) -> f32,
    count: usize,
) -> Vec<usize> {
    let mut scored: Vec<(f32, usize)> = rows.into_iter().map(|row| (cosine(row), row)).collect();
    let nearer = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if count < scored.len() {
        scored.select_nth_unstable_by(count, nearer);
        scored.truncate(count);
    }
    scored.sort_unstable_by(nearer);
    scored.into_iter().map(|(_, row)| row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vectors::normalize;

    #[test]
    fn the_signs_find_a_near_row_among_vectors_that_are_all_alike() {
        let mut random = fastrand::Rng::with_seed(21);
        let mut near = |centre: &[f32], spread: f32| {
            let mut vector =
                Vec::from_iter(centre.iter().map(|value| value + spread * (random.f32() - 0.5)));
            normalize(&mut vector);
            vector
        };
        let mut meanings = Vectors::default();
        (0..2 * MAX_SCANNED_ROWS).for_each(|_| meanings.push(&near(&[0.05; 384], 0.08)));
        let index = SignIndex::new(&meanings);
        for wanted in (0..meanings.len()).step_by(499) {
            let mut rows = Vec::from_iter(0..meanings.len());
            index.narrow(&near(&meanings.row(wanted), 0.1), &mut rows);
            assert!(rows.len() == RESCORED && rows.contains(&wanted), "{wanted}");
        }
    }
}
