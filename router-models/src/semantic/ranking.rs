//! The best skills for one text, and which of them each stage would choose.

use std::sync::Arc;

use super::confidence::penalised;
use crate::message::Transition;
use crate::{Candidate, Settings};

/// Skills this close count as equal, so that `priority` settles between them.
pub(super) const TIE: f32 = 0.05;

/// A skill's place in a ranking.
#[derive(Debug, Clone)]
pub(crate) struct Ranked {
    pub(crate) candidate: Candidate,
    pub(crate) skill: usize,
    pub(super) threshold: Option<f32>,
    pub(super) priority: i32,
    /// Whether the text is nearer to one of its counter-examples than to any of its triggers.
    pub(super) is_contested: bool,
    /// Whether it would be among the first few, if no counter-example counted against it.
    pub(crate) is_demoted: bool,
}

/// The best skills for a text, best first. It does not depend on the settings.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ranking {
    pub(crate) ranked: Vec<Ranked>,
    /// The text as it was compared, with its typos corrected.
    pub(crate) text: Option<Arc<str>>,
    pub(crate) transition: Transition,
    /// Whether the text is in a language that the model does not read.
    pub(super) is_foreign: bool,
}

impl Ranking {
    /// Whether the text has no topic of its own, as "yes, the second one" has none.
    pub(crate) fn is_follow_up(&self) -> bool {
        self.transition == Transition::Refinement
    }

    /// Rules out every skill, for the reason given.
    pub(super) fn barred(mut self, cause: &'static str) -> Self {
        for Ranked { candidate, .. } in &mut self.ranked {
            candidate.score = 0.0;
            candidate.barred = Some(cause);
        }
        self
    }

    /// Lowers every score, for a passage that may be only a remark.
    pub(super) fn penalised(mut self, penalty: f32) -> Self {
        for Ranked { candidate, .. } in &mut self.ranked {
            candidate.score = penalised(candidate.score, penalty);
        }
        self
    }

    /// Whether any stage would choose one of its skills.
    pub(crate) fn choice(&self, settings: Settings) -> Option<&Candidate> {
        self.by_similarity(settings).or_else(|| self.by_classifier(settings))
    }

    /// The `similarity` stage: the best ranked skill that passes, unless priority says otherwise.
    pub(crate) fn by_similarity(&self, settings: Settings) -> Option<&Candidate> {
        // Rounding must not keep a trigger from matching itself at a threshold of 1.
        let passes = |r: &&Ranked| {
            r.candidate.barred.is_none()
                && !r.is_contested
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
