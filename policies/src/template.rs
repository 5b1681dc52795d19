//! Any JSON value whose text may refer to other values: a step's input, or an `http` agent's request.

use std::convert::Infallible;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use usher_protocol::{Answer, Part, text_of};

/// The name of the request in a reference.
pub const INPUT: &str = "input";

/// Braces around anything else, as in a sample of JSON, are plain text.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{\s*([\w-]+(?:\.[\w-]+)*)\s*\}\}").unwrap());

/// Text or data, in which each `{{name}}` or `{{name.field}}` is filled in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template(pub Value);

/// What stands between a pair of braces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference<'a>(pub &'a str);

impl<'a> Reference<'a> {
    /// [`INPUT`], or a step's name.
    pub fn source(self) -> &'a str {
        self.0.split('.').next().unwrap_or_default()
    }

    fn path(self) -> Vec<&'a str> {
        self.0.split('.').skip(1).collect()
    }

    pub(crate) fn is_well_formed(self) -> bool {
        matches!(self.path()[..], [] | ["text"] | ["data", ..])
    }

    /// What it stands for among `values`, or `null`.
    pub fn look_up(self, values: &Value) -> &Value {
        descend(values, self.0.split('.')).unwrap_or(&Value::Null)
    }

    /// What it stands for, given the output of its source.
    pub fn pick(self, output: &Answer) -> Result<Answer, String> {
        let path = self.path();
        let ["data", keys @ ..] = &path[..] else {
            let text = || Answer::of(vec![Part::Text(text_of(&output.parts))]);
            return Ok(if path.is_empty() { output.clone() } else { text() });
        };
        let data = output.read_data().ok_or_else(|| format!("`{}` is not JSON", self.source()))?;
        let found = descend(&data, keys.iter().copied());
        Ok(whole(found.ok_or_else(|| format!("there is no `{}`", self.0))?.clone()))
    }
}

/// A negative position counts from a list's end.
fn descend<'v, 'k>(value: &'v Value, mut keys: impl Iterator<Item = &'k str>) -> Option<&'v Value> {
    keys.try_fold(value, |holder, key| match (holder, key.strip_prefix('-')) {
        (Value::Array(items), Some(back)) => {
            items.get(items.len().checked_sub(back.parse().ok()?)?)
        }
        (Value::Array(items), None) => items.get(key.parse::<usize>().ok()?),
        _ => holder.get(key),
    })
}

fn whole(value: Value) -> Answer {
    Answer::of(vec![match value {
        Value::String(text) => Part::Text(text),
        data => Part::Data(data),
    }])
}

fn reference<'a>(found: &Captures<'a>) -> Reference<'a> {
    Reference(found.get(1).map_or("", |name| name.as_str()))
}

fn sole_reference(value: &Value) -> Option<Reference<'_>> {
    let text = value.as_str()?.trim();
    let found = REFERENCE.captures(text).filter(|found| found.get_match().len() == text.len())?;
    Some(reference(&found))
}

impl Template {
    /// Whether it is one reference and nothing else.
    pub fn is_sole_reference(&self) -> bool {
        sole_reference(&self.0).is_some()
    }

    /// All that it refers to.
    pub fn references(&self) -> Vec<Reference<'_>> {
        let mut unread = vec![&self.0];
        let mut found = Vec::new();
        while let Some(value) = unread.pop() {
            match value {
                Value::String(text) => {
                    found.extend(REFERENCE.captures_iter(text).map(|found| reference(&found)));
                }
                Value::Array(items) => unread.extend(items),
                Value::Object(fields) => unread.extend(fields.values()),
                _ => {}
            }
        }
        found
    }

    /// This, with what `find` gives in place of each reference.
    pub fn fill(&self, find: &Find<'_>) -> Result<Answer, String> {
        sole_reference(&self.0).map_or_else(|| fill(&self.0, find).map(whole), find)
    }
}

/// Filling from plain values. What is filled in is never read for references again.
impl Template {
    /// A sole reference becomes its value, and a field is left out if that is `null`.
    pub fn fill_from(&self, values: &Value) -> Value {
        fill_from(&self.0, values)
    }

    /// `text` with each reference replaced by what `encode` makes of its value's text.
    pub fn fill_text<E>(
        text: &str,
        values: &Value,
        encode: impl Fn(&str) -> Result<String, E>,
    ) -> Result<String, E> {
        replace_references(text, |found| match found.look_up(values) {
            Value::Null => encode(""),
            Value::String(text) => encode(text),
            data => encode(&data.to_string()),
        })
    }
}

fn fill_from(template: &Value, values: &Value) -> Value {
    match template {
        _ if let Some(found) = sole_reference(template) => found.look_up(values).clone(),
        Value::String(text) => {
            let Ok(filled) =
                Template::fill_text(text, values, |text| Ok::<_, Infallible>(text.to_owned()));
            filled.into()
        }
        Value::Array(items) => items.iter().map(|item| fill_from(item, values)).collect(),
        Value::Object(fields) => {
            let fill = |(key, field): (&String, &Value)| {
                let filled = fill_from(field, values);
                (field.is_null() || !filled.is_null()).then(|| (key.clone(), filled))
            };
            fields.iter().filter_map(fill).collect()
        }
        _ => template.clone(),
    }
}

fn replace_references<E>(
    text: &str,
    replacement: impl Fn(Reference<'_>) -> Result<String, E>,
) -> Result<String, E> {
    let mut filled = String::new();
    let mut copied = 0;
    for found in REFERENCE.captures_iter(text) {
        filled.push_str(&text[copied..found.get_match().start()]);
        filled.push_str(&replacement(reference(&found))?);
        copied = found.get_match().end();
    }
    Ok(filled + &text[copied..])
}

type Find<'a> = dyn Fn(Reference<'_>) -> Result<Answer, String> + 'a;

fn fill(value: &Value, find: &Find<'_>) -> Result<Value, String> {
    if let Some(found) = sole_reference(value).map(find).transpose()? {
        return Ok(found.given_data().cloned().unwrap_or_else(|| text_of(&found.parts).into()));
    }
    match value {
        Value::String(text) => {
            replace_references(text, |found| Ok(text_of(&find(found)?.parts))).map(Value::from)
        }
        Value::Array(items) => items.iter().map(|item| fill(item, find)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| Ok((key.clone(), fill(field, find)?))).collect()
        }
        _ => Ok(value.clone()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn filled(template: Value, output: Value) -> Result<Vec<Part>, String> {
        let output = whole(output);
        Ok(Template(template).fill(&|reference| reference.pick(&output))?.parts)
    }

    #[test]
    fn a_sole_reference_keeps_its_type_and_any_other_is_text() {
        let template = json!({"n": "{{a.data.n}}", "say": "n is {{ a.data.n }}", "all": ["{{a}}"]});
        let expected = json!({"n": 7, "say": "n is 7", "all": [{"n": 7}]});
        assert_eq!(filled(template, json!({"n": 7})), Ok(vec![Part::Data(expected)]));
        assert_eq!(filled(json!("{{a.text}}"), json!([1])), Ok(vec![Part::Text("[1]".into())]));
    }

    #[test]
    fn data_is_found_in_a_code_fence_and_a_missing_field_is_named() {
        let fenced = json!("Here it is:\n```json\n{\"条款\": [{\"n\": 1}]}\n```\nDone.");
        assert_eq!(
            filled(json!("{{a.data.条款.0.n}}"), fenced.clone()),
            Ok(vec![Part::Data(1.into())])
        );
        assert_eq!(filled(json!("{{a.data.x}}"), fenced), Err("there is no `a.data.x`".into()));
        assert_eq!(filled(json!("{{a.data}}"), json!("words")), Err("`a` is not JSON".into()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_brought_in_stays_text(output in r"(\{\{|\}\}|a|\.|\$1|\PC){0,12}") {
            let expected = Part::Data(json!({"x": output, "y": format!("<{output}>")}));
            let template = json!({"x": "{{a}}", "y": "<{{a}}>"});
            prop_assert_eq!(filled(template, output.into()), Ok(vec![expected]));
        }

        #[test]
        fn text_with_no_reference_is_unchanged(text in r#"(\{|\}|"|:| |\.|é){0,16}"#) {
            prop_assume!(Template(text.as_str().into()).references().is_empty());
            prop_assert_eq!(filled(text.as_str().into(), Value::Null), Ok(vec![Part::Text(text)]));
        }
    }
}
