//! Finds triggers that are likely to misroute requests.

use super::ranker::Ranker;
use super::shortlist::nearest_rows;
use crate::Mistake;
use crate::vectors::dot;

/// Comparing every pair takes too long beyond this, so only the first triggers are checked.
const MAX_COMPARISONS: usize = 50_000_000;
const OVERLAP: f32 = 0.85;
const NEAR: f32 = 0.7;
const NEARER_BY: f32 = 0.1;
const STOCK_REPLY: f32 = 0.8;

/// With `has_multilingual`, another model reads the triggers that this one cannot.
pub(super) fn warnings(ranker: &Ranker, has_multilingual: bool) -> Vec<Mistake> {
    let index = &ranker.index;
    let skills = &ranker.catalog.skills;
    let mut warnings = Vec::new();
    let mut warn = |skill: usize, message: String| {
        let target = &skills[skill].target;
        warnings.push(match &target.skill {
            Some(skill) => Mistake::new(&["agents", &target.agent, "skills", skill], message),
            None => Mistake::new(&["agents", &target.agent, "description"], message),
        });
    };

    let are_rivals = |one: usize, other: usize| {
        let [a, b] = [&skills[one], &skills[other]];
        a.config.priority == b.config.priority
            && !a.target.overlaps(&b.target)
            && !a.target.is_same_skill(&b.target)
    };
    let centre = |skill: usize| index.meanings.centre(index.skills[skill].triggers.clone());
    let centres: Vec<Vec<f32>> =
        (0..skills.len().min(MAX_COMPARISONS.isqrt())).map(centre).collect();
    for (skill, centre) in centres.iter().enumerate() {
        // Different priorities say that the overlap is known, and how to settle it.
        for other in (0..skill).filter(|other| are_rivals(skill, *other)) {
            let cosine = dot(centre, &centres[other]);
            if index.above_baseline(cosine) >= OVERLAP {
                let other = &skills[other].target;
                warn(
                    skill,
                    format!(
                        "this skill overlaps {other} ({cosine:.2}); merge them, reword them, or give one a `priority`"
                    ),
                );
            }
        }
    }

    let triggers: Vec<(usize, usize)> = index
        .skills
        .iter()
        .enumerate()
        .flat_map(|(skill, rows)| rows.triggers.clone().map(move |row| (skill, row)))
        .collect();
    for &(skill, row) in triggers.iter().take(MAX_COMPARISONS / triggers.len().max(1)) {
        let meaning = &index.meanings.row(row);
        let text = &index.texts[row];
        let scaled = |nearest: Option<(usize, f32)>| {
            nearest.map_or(0.0, |(_, cosine)| index.above_baseline(cosine))
        };
        if !ranker.encoder.language_support().reads(text) {
            if !has_multilingual {
                let advice = "add its language to `routing.languages`";
                warn(skill, format!("the model cannot read {text:?}; {advice}"));
            }
            continue;
        }
        if scaled(index.nearest(meaning, index.follow_ups.clone())) >= STOCK_REPLY {
            warn(
                skill,
                format!("{text:?} could be said in any conversation, so it makes a poor trigger"),
            );
        }
        let others =
            triggers.iter().filter(|(other, _)| are_rivals(skill, *other)).map(|(_, row)| *row);
        let own = scaled(
            index.nearest(meaning, index.skills[skill].triggers.clone().filter(|own| *own != row)),
        );
        for near in nearest_rows(index, meaning, others, 1) {
            let cosine = index.cosine(meaning, near);
            if index.above_baseline(cosine) >= NEAR.max(own + NEARER_BY) {
                let other =
                    &skills[index.skills.partition_point(|rows| rows.triggers.end <= near)].target;
                let message = format!(
                    "{text:?} is nearer to {:?} of {other} ({cosine:.2}) than to any trigger of its own skill",
                    index.texts[near]
                );
                warn(skill, message);
            }
        }
    }
    warnings
}
