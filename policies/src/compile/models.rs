//! Compiles an agent's `models`, and the catalogue of their prices.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Compiler;
use crate::file::{AgentSection, ModelSection};
use crate::{Catalogue, CatalogueSource, Model};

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

    pub(super) fn catalogue(&mut self) -> Option<CatalogueSource> {
        let name = self.file.price_catalogue.as_deref()?;
        let source = if name.contains("://") {
            name.parse().map(CatalogueSource::Url).map_err(str::to_owned)
        } else {
            let path = self.folder.join(name);
            let text = self.inputs.read(&path).map_err(|error| error.to_string());
            let read = text.and_then(|text| Catalogue::read(&text));
            read.map(Arc::new)
                .map(CatalogueSource::File)
                .map_err(|cause| format!("{}: {cause}", path.display()))
        };
        source.map_err(|cause| self.mistake(&["price_catalogue"], cause)).ok()
    }

    fn model(&mut self, path: &[&str], section: &ModelSection) -> Model {
        let price_path = [path, &["price"]].concat();
        Model {
            price: section.price.as_ref().map(|price| self.price(&price_path, price)),
            priced_as: section.priced_as.clone(),
            price_includes: section.price_includes.0.clone(),
            max_output_tokens: section.max_output_tokens.map(|count| count.get().into()),
        }
    }
}

impl AgentSection {
    /// Whether every model that it can be asked for has a price.
    pub(super) fn has_prices(&self, catalogue: Option<&CatalogueSource>) -> bool {
        let names_models = !self.models.is_empty() || self.default_model().is_some();
        self.price.is_some() || (names_models && self.unpriced_model(catalogue).is_none())
    }

    /// The catalogue's name for the first model that has no price. What a URL lists is known only later.
    pub(super) fn unpriced_model(&self, catalogue: Option<&CatalogueSource>) -> Option<&str> {
        let mut names = self.models.keys().map(String::as_str).chain(self.default_model());
        names.find_map(|name| {
            let own = self.models.get(name).and_then(Option::as_ref);
            let name = own.and_then(|own| own.priced_as.as_deref()).unwrap_or(name);
            let is_listed = match catalogue {
                Some(CatalogueSource::File(catalogue)) => catalogue.get(name).is_some(),
                Some(CatalogueSource::Url(_)) => true,
                None => false,
            };
            (!is_listed && own.is_none_or(|own| own.price.is_none())).then_some(name)
        })
    }
}
