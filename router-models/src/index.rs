//! Every trigger's vector, and an exact scan of them.

use std::path::Path;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::encoder::{Encoder, EncoderError};
use crate::vectors::Vectors;
use crate::{AgentSet, Candidate, Target, vector_cache};

const MAX_CANDIDATES: usize = 5;

#[derive(Debug)]
pub(crate) struct Index {
    /// Each skill with its triggers, in the order of the rows of `vectors`.
    skills: Vec<(Target, Vec<Arc<str>>)>,
    vectors: Vectors,
}

impl Index {
    pub(crate) fn build(
        catalog: &Catalog,
        encoder: &dyn Encoder,
        cache: Option<&Path>,
    ) -> Result<Self, EncoderError> {
        let texts: Vec<&str> = catalog.skills.iter().flat_map(|skill| skill.triggers()).collect();
        let skills = catalog.skills.iter();
        Ok(Self {
            vectors: vector_cache::embed(encoder, &texts, cache)?,
            skills: skills
                .map(|s| (s.target.clone(), s.triggers().map(Arc::from).collect()))
                .collect(),
        })
    }

    /// The allowed skills that have a trigger nearest to `query`. Ties keep the policy's order.
    pub(crate) fn nearest(&self, query: &[f32], allowed: &AgentSet) -> Vec<Candidate> {
        let mut cosines = self.vectors.cosines(query).into_iter();
        let mut ranked = Vec::new();
        for (target, triggers) in &self.skills {
            let nearest = triggers.iter().zip(&mut cosines).max_by(|a, b| a.1.total_cmp(&b.1));
            ranked.extend(
                nearest.filter(|_| allowed.contains(target.agent_index)).map(|n| (target, n)),
            );
        }
        ranked.sort_by(|(_, a), (_, b)| b.1.total_cmp(&a.1));
        let candidate = |(target, (trigger, cosine)): (&Target, (&Arc<str>, f32))| Candidate {
            target: target.clone(),
            score: cosine.clamp(0.0, 1.0),
            nearest_trigger: Some(Arc::clone(trigger)),
        };
        ranked.into_iter().take(MAX_CANDIDATES).map(candidate).collect()
    }
}
