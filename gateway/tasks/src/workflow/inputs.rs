//! Builds what a step is sent, from the outputs that it names and nothing else.

use std::collections::HashMap;

use usher_pipeline::{Error, Failure};
use usher_policies::template::{INPUT, Reference, Template};
use usher_protocol::Answer;

use super::{Graph, links};
use crate::Content;
use crate::run::Suspended;

impl Graph<'_> {
    /// With `links`, each large value is replaced by a link to it.
    pub(super) async fn fill(
        &self,
        template: &Template,
        links: bool,
    ) -> Result<Result<Answer, Failure>, Suspended> {
        let tasks = &self.run.tasks;
        let mut outputs = HashMap::new();
        for source in template.references().into_iter().map(Reference::source) {
            let hash = self.run.with(|task| match source {
                INPUT => Some(task.request.clone()),
                step => task.steps.get(step)?.outcome.output.clone(),
            });
            if let Some(hash) = hash.filter(|_| !outputs.contains_key(source)) {
                match self.run.load::<Content>(&hash).await? {
                    Ok(content) => outputs.insert(source, (hash, content.into_answer())),
                    Err(failure) => return Ok(Err(failure)),
                };
            }
        }
        let expires_ms = self.run.with(|task| task.deadline_ms);
        let find = |reference: Reference<'_>| {
            let missing = || format!("`{}` has no output", reference.source());
            let (hash, output) = outputs.get(reference.source()).ok_or_else(missing)?;
            let value = reference.pick(output)?;
            let link =
                links::Link { hash: hash.clone(), reference: reference.0.to_owned(), expires_ms };
            let linked = links.then(|| link.stand_for(&value, template.is_sole_reference(), tasks));
            Ok(linked.flatten().unwrap_or(value))
        };
        let limit = tasks.services.snapshot().policy.edge.buffers.body;
        Ok(match template.fill(&find) {
            Ok(filled) if links::size(&filled) > limit => Err(Error::TooLarge(limit).into()),
            filled => filled.map_err(|cause| Failure::new(502, "schema_mismatch", cause)),
        })
    }
}
