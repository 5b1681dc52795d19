//! Compiles an agent's `models`.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Compiler;
use crate::Model;
use crate::file::{AgentSection, ModelSection};

impl Compiler<'_> {
    pub(super) fn models(
        &mut self,
        agent: &str,
        section: &AgentSection,
    ) -> IndexMap<Arc<str>, Model> {
        if !section.protocol().is_model() && !section.models.is_empty() {
            self.mistake(
                &["agents", agent, "models"],
                "only a model API, such as an `openai` agent, has `models`",
            );
        }
        let compile = |(name, own): (&String, &Option<ModelSection>)| {
            let path = ["agents", agent, "models", name];
            let is_other_agent = name != agent && self.file.agents.contains_key(name);
            if name.is_empty() || name == "auto" || is_other_agent {
                let cause = "in a request's `model`, this name already means something else";
                self.mistake(&path, cause);
            }
            let model = own.as_ref().map(|own| self.model(&path, own));
            (name.as_str().into(), model.unwrap_or_default())
        };
        section.models.iter().map(compile).collect()
    }

    fn model(&mut self, path: &[&str], section: &ModelSection) -> Model {
        let price_path = [path, &["price"]].concat();
        Model {
            price: section.price.as_ref().map(|price| self.price(&price_path, price)),
            price_includes: section.price_includes.0.clone(),
            max_output_tokens: section.max_output_tokens.map(|count| count.get().into()),
        }
    }
}

impl AgentSection {
    /// Whether every model that it can be asked for has a price.
    pub(super) fn has_prices(&self) -> bool {
        let is_priced = |name: &str| {
            self.models.get(name).and_then(Option::as_ref).is_some_and(|own| own.price.is_some())
        };
        let mut names = self.models.keys().map(String::as_str).chain(self.default_model());
        self.price.is_some() || (!self.models.is_empty() && names.all(is_priced))
    }
}
