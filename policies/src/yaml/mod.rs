//! YAML as a tree that remembers positions, so that any mistake can be shown in place.
//!
//! Scalars stay text until the field that reads them says what they are. So `key: 0123` keeps its
//! zero, `usd: 0.1` is never a float, and `${VAR}` can stand for a number.

mod de;
mod document;
mod leaves;
mod node;
mod variables;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use usher_router_config::Mistake;

pub(crate) use self::document::read_document;
pub(crate) use self::leaves::Leaf;
use self::node::{Node, Value};
pub(crate) use self::variables::{has_reference, without_references};
use crate::Problem;

pub(crate) struct Document {
    root: Node,
    /// The variables that were expanded, by name.
    expanded: BTreeMap<String, String>,
}

impl Document {
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let root = node::parse(text.strip_prefix('\u{feff}').unwrap_or(text))?;
        match root.value {
            Value::Map(_) => Ok(Self { root, expanded: BTreeMap::new() }),
            _ => Err(Problem::with_file("this is not a policy, which starts with `version: 1`")),
        }
    }

    /// A copy with only these top-level keys, for a command that needs no secrets.
    pub(crate) fn only(&self, keys: &[&str]) -> Self {
        let mut root = self.root.clone();
        if let Value::Map(entries) = &mut root.value {
            entries.retain(|entry| keys.contains(&entry.key.as_str()));
        }
        Self { root, expanded: BTreeMap::new() }
    }

    /// Expands `${VAR}` in every value, and reads the result as a `T`.
    pub(crate) fn read<T: DeserializeOwned>(
        &mut self,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<T, Vec<Problem>> {
        let mut mistakes = Vec::new();
        self.root.for_each_scalar(&mut Vec::new(), &mut |path, text| {
            if let Err(message) = variables::expand(text, variable, &mut self.expanded) {
                mistakes.push(Mistake { path: path.to_vec(), message });
            }
        });
        if !mistakes.is_empty() {
            return Err(self.place_all(mistakes));
        }
        T::deserialize(&self.root).map_err(|error| {
            let mut problem = self.place(&error.mistake);
            if error.is_about_key {
                // A missing space, as in `key:secret`, makes the secret part of the key.
                problem.path = error
                    .mistake
                    .path
                    .split_last()
                    .map_or_else(String::new, |(_, rest)| rest.join("."));
            }
            vec![problem]
        })
    }

    pub(crate) fn place_all(&self, mistakes: Vec<Mistake>) -> Vec<Problem> {
        let mut problems: Vec<Problem> =
            mistakes.iter().map(|mistake| self.place(mistake)).collect();
        problems.sort_by_key(|problem| (problem.line, problem.column));
        problems
    }

    fn place(&self, mistake: &Mistake) -> Problem {
        let position = self.root.locate(&mistake.path);
        let hide = |message: String, (name, value): (&String, &String)| {
            // Messages quote names in backticks; a short value elsewhere is just a word.
            let quoted = [value.as_str()].into_iter().chain(value.split('/'));
            let message = quoted.fold(message, |text, part| {
                text.replace(&format!("`{part}`"), &format!("`${{{name}}}`"))
            });
            if value.len() < 12 { message } else { message.replace(value, &format!("${{{name}}}")) }
        };
        Problem {
            line: position.line,
            column: position.column,
            path: mistake.path.join("."),
            message: self.expanded.iter().fold(mistake.message.clone(), hide),
        }
    }
}
