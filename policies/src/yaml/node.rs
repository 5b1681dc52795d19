//! The tree, and how it is read from text.

use std::fmt;
use std::ops::Range;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Location, Spanned};

use crate::Problem;

#[derive(Debug, Clone, Copy)]
pub(super) struct Position {
    pub(super) line: u64,
    pub(super) column: u64,
}

impl From<Location> for Position {
    fn from(location: Location) -> Self {
        Self { line: location.line(), column: location.column() }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) position: Position,
    /// A scalar's bytes in the source. For an alias, they are its anchor's.
    pub(super) span: Range<usize>,
    pub(super) value: Value,
    /// Whether a scalar was written as a number or a boolean.
    pub(super) is_typed: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Value {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) position: Position,
    pub(super) key_span: Range<usize>,
    pub(super) node: Node,
}

impl Node {
    /// The position of the key or item at `path`, or of as much of the path as exists.
    pub(super) fn locate(&self, path: &[String]) -> Position {
        let mut node = self;
        let mut position = self.position;
        for step in path {
            let next = match &node.value {
                Value::Map(entries) => {
                    entries.iter().find(|e| e.key == *step).map(|e| (&e.node, e.position))
                }
                Value::List(items) => {
                    step.parse().ok().and_then(|i: usize| items.get(i)).map(|n| (n, n.position))
                }
                _ => None,
            };
            // A list may be written as its only item, and then has no index to follow.
            (node, position) = next.unwrap_or((node, position));
        }
        position
    }

    /// For the one kind of value whose types no field can tell: a JSON Schema.
    pub(super) fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar(text) => {
                let typed = self.is_typed.then(|| text.to_lowercase().parse().ok()).flatten();
                typed.unwrap_or_else(|| text.as_str().into())
            }
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => {
                entries.iter().map(|e| (e.key.clone(), e.node.to_json())).collect()
            }
        }
    }

    pub(super) fn for_each_scalar(
        &mut self,
        path: &mut Vec<String>,
        visit: &mut impl FnMut(&[String], &mut String),
    ) {
        let children: Vec<(String, &mut Node)> = match &mut self.value {
            Value::Null => return,
            Value::Scalar(text) => return visit(path, text),
            Value::List(items) => {
                items.iter_mut().enumerate().map(|(i, node)| (i.to_string(), node)).collect()
            }
            Value::Map(entries) => {
                entries.iter_mut().map(|e| (e.key.clone(), &mut e.node)).collect()
            }
        };
        for (step, child) in children {
            path.push(step);
            child.for_each_scalar(path, visit);
            path.pop();
        }
    }
}

pub(super) fn parse(text: &str) -> Result<Node, Problem> {
    // The parser's snippets could show a literal secret, and its default budget is too small for
    // tens of thousands of triggers.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_nodes: 2_000_000,
            max_events: 8_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(parsed) => Ok(with_source_text(parsed, text)),
        Err(error) => {
            let Position { line, column } =
                error.location().map_or(Position { line: 0, column: 0 }, Into::into);
            let rendered = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause = rendered.split(" at line ").next().unwrap_or_default();
            let source_line = text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
            let hint = match source_line.split_once("${") {
                Some((before, _)) if before.contains(['{', '[']) => {
                    "; inside { } or [ ], put quotes around ${VAR}"
                }
                _ if source_line.contains("{{") => "; put quotes around text that starts with {{",
                _ if source_line.starts_with('\t') => "; indent with spaces, not tabs",
                _ => "",
            };
            Err(Problem {
                line,
                column,
                path: String::new(),
                message: format!("invalid YAML: {cause}{hint}"),
            })
        }
    }
}

/// The tree as the parser types it.
enum Parsed {
    Null,
    Text(String),
    /// A number or a boolean, whose own spelling is taken from the source.
    Typed,
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

fn span_of(location: Location, source: &str) -> Range<usize> {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    let written = source.get(start..start + location.span().byte_len().unwrap_or(0) as usize);
    written.map_or(0..0, |written| start..start + written.trim_end().len())
}

fn with_source_text(parsed: Spanned<Parsed>, source: &str) -> Node {
    let span = span_of(parsed.defined, source);
    let is_typed = matches!(parsed.value, Parsed::Typed);
    let value = match parsed.value {
        Parsed::Null => Value::Null,
        Parsed::Text(text) => Value::Scalar(text),
        Parsed::Typed => Value::Scalar(source[span.clone()].to_owned()),
        Parsed::List(items) => {
            Value::List(items.into_iter().map(|item| with_source_text(item, source)).collect())
        }
        Parsed::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| Entry {
                position: key.defined.into(),
                key_span: span_of(key.defined, source),
                key: key.value,
                node: with_source_text(value, source),
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
    };
    Node { position: parsed.defined.into(), span, value, is_typed }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_i128<E>(self, _: i128) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Parsed::Map)
    }
}
