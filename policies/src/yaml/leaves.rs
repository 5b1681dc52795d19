//! A document as a flat list of values, each with its place in the text, for editing that text.

use std::ops::Range;

use super::Document;
use super::node::{Entry, Node, Position, Value};
use crate::Problem;

/// One scalar, with no variable expanded.
#[derive(Debug, Clone)]
pub(crate) struct Leaf {
    /// The keys that lead to it. List positions are left out, since any edit can shift them.
    pub(crate) path: Vec<String>,
    pub(crate) value: String,
    pub(crate) span: Range<usize>,
    position: Position,
}

impl Leaf {
    pub(crate) fn keys(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    /// What it says, wherever in the text that is.
    pub(crate) fn content(&self) -> (&[String], &str) {
        (&self.path, &self.value)
    }

    pub(crate) fn problem(&self, message: impl Into<String>) -> Problem {
        let Position { line, column } = self.position;
        Problem { line, column, path: self.path.join("."), message: message.into() }
    }
}

impl Document {
    pub(crate) fn leaves(&self) -> Vec<Leaf> {
        let mut leaves = Vec::new();
        collect(&self.root, &mut Vec::new(), &mut leaves);
        leaves
    }

    /// Every key, also one with nothing under it, as a value at the path that leads to it.
    pub(crate) fn names(&self) -> Vec<Leaf> {
        let mut names = Vec::new();
        collect_names(&self.root, &mut Vec::new(), &mut names);
        names
    }

    /// The keys whose paths are `wanted`, in a form that is the same however they were written.
    pub(crate) fn meaning(&self, wanted: fn(&[&str]) -> bool) -> serde_json::Value {
        meaning(&self.root, &[], wanted)
    }

    /// The whole document, in which every scalar is text.
    pub(crate) fn to_json(&self) -> serde_json::Value {
        to_json(&self.root)
    }

    /// How many keys of `path` exist, the span of the last of them, and of the first key under it.
    pub(crate) fn follow(&self, path: &[&str]) -> (usize, Range<usize>, Option<Range<usize>>) {
        let mut node = &self.root;
        let mut depth = 0;
        let mut span = 0..0;
        while let Value::Map(entries) = &node.value {
            match entries.iter().find(|entry| Some(&entry.key.as_str()) == path.get(depth)) {
                Some(entry) => {
                    (node, depth, span) = (&entry.node, depth + 1, entry.key_span.clone())
                }
                None => return (depth, span, entries.first().map(|first| first.key_span.clone())),
            }
        }
        (depth, span, None)
    }
}

fn meaning(node: &Node, path: &[&str], wanted: fn(&[&str]) -> bool) -> serde_json::Value {
    match &node.value {
        Value::Null => serde_json::Value::Null,
        Value::Scalar(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(|item| meaning(item, path, wanted)).collect(),
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            // The order of a workflow's steps is part of what it means.
            if path.last() != Some(&"steps") {
                entries.sort_by_key(|entry| &entry.key);
            }
            let pair = |Entry { key, node, .. }: &Entry| {
                let path = [path, &[key.as_str()]].concat();
                wanted(&path).then(|| serde_json::json!({key: meaning(node, &path, wanted)}))
            };
            entries.into_iter().filter_map(pair).collect()
        }
    }
}

fn to_json(node: &Node) -> serde_json::Value {
    match &node.value {
        Value::Null => serde_json::Value::Null,
        Value::Scalar(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => {
            entries.iter().map(|entry| (&entry.key, to_json(&entry.node))).collect()
        }
    }
}

fn collect(node: &Node, path: &mut Vec<String>, leaves: &mut Vec<Leaf>) {
    match &node.value {
        Value::Null => {}
        Value::Scalar(value) => leaves.push(Leaf {
            path: path.clone(),
            value: value.clone(),
            span: node.span.clone(),
            position: node.position,
        }),
        Value::List(items) => items.iter().for_each(|item| collect(item, path, leaves)),
        Value::Map(entries) => {
            for entry in entries {
                path.push(entry.key.clone());
                collect(&entry.node, path, leaves);
                path.pop();
            }
        }
    }
}

fn collect_names(node: &Node, path: &mut Vec<String>, names: &mut Vec<Leaf>) {
    match &node.value {
        Value::Null | Value::Scalar(_) => {}
        Value::List(items) => items.iter().for_each(|item| collect_names(item, path, names)),
        Value::Map(entries) => {
            for Entry { key, position, key_span, node } in entries {
                names.push(Leaf {
                    path: path.clone(),
                    value: key.clone(),
                    span: key_span.clone(),
                    position: *position,
                });
                path.push(key.clone());
                collect_names(node, path, names);
                path.pop();
            }
        }
    }
}
