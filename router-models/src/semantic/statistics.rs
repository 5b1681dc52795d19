//! How broad a policy's skills are, and how close together. A loose fit to a broad, isolated
//! skill is probably a paraphrase. A loose fit to a narrow skill with neighbours is probably not.

use usher_router_config::Catalog;

use super::index::Index;
use crate::vectors::dot;

/// Statistics of the skills that one request may use.
pub(super) struct SkillStatistics {
    pub(super) skills: usize,
    /// The mean of the skills' [`cohesion`].
    pub(super) cohesion: f32,
    /// The mean similarity of two skills' centres.
    pub(super) density: f32,
    /// The mean of the skills' centres.
    pub(super) centre: Vec<f32>,
}

impl SkillStatistics {
    pub(super) fn of(index: &Index, catalog: &Catalog, skills: &[usize]) -> Self {
        let mut sum = vec![0.0; index.meanings.dimensions()];
        for skill in skills {
            let centre = index.meanings.centre(index.skills[*skill].examples.clone());
            sum.iter_mut().zip(centre).for_each(|(sum, value)| *sum += value);
        }
        let cohesions: Vec<f32> =
            skills.iter().filter_map(|skill| cohesion(index, catalog, *skill)).collect();
        Self {
            skills: skills.len(),
            cohesion: cohesions.iter().sum::<f32>() / cohesions.len().max(1) as f32,
            density: mean_similarity(index, &sum, skills.len()).unwrap_or(0.0),
            centre: sum.iter().map(|value| value / skills.len().max(1) as f32).collect(),
        }
    }
}

/// The mean similarity of two triggers of `skill`, if it has two.
pub(super) fn cohesion(index: &Index, catalog: &Catalog, skill: usize) -> Option<f32> {
    let first = index.skills[skill].triggers.start;
    let count = catalog.skills[skill].config.triggers.len();
    mean_similarity(index, &index.meanings.sum(first..first + count), count)
}

/// The square of a sum of unit vectors is their count, plus the cosine of each pair twice.
fn mean_similarity(index: &Index, sum: &[f32], count: usize) -> Option<f32> {
    let count = count as f32;
    (count > 1.0).then(|| index.above_baseline((dot(sum, sum) - count) / (count * (count - 1.0))))
}
