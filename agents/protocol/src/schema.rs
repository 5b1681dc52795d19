//! Checks data against a JSON Schema.

use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use crate::error::shortened;

/// A compiled JSON Schema. It never fetches what a `$ref` names.
#[derive(Debug)]
pub struct Schema(Validator);

/// The first place where data breaks its schema. It quotes none of the data's values.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", if field.is_empty() { String::new() } else { format!("`{field}`: ") })]
pub struct Mismatch {
    /// The keys and positions that lead there, joined by dots. Empty for the data as a whole.
    pub field: String,
    /// What is wrong.
    pub cause: String,
}

impl Schema {
    /// Compiles `schema`, or says what is wrong with it.
    pub fn new(schema: &Value) -> Result<Self, String> {
        let built = jsonschema::options().offline().build(schema);
        built.map(Self).map_err(|error| shortened(error.to_string()))
    }

    /// Checks `data`, which is `None` where only free text was given.
    pub fn check(&self, data: Option<&Value>) -> Result<(), Mismatch> {
        let whole = || Mismatch { field: String::new(), cause: "it is not JSON".to_owned() };
        self.0.validate(data.ok_or_else(whole)?).map_err(|error| {
            let steps = error.instance_path().iter().map(|step| step.to_string());
            let named = match error.kind() {
                ValidationErrorKind::Required { property } => property.as_str().map(str::to_owned),
                ValidationErrorKind::AdditionalProperties { unexpected } => {
                    unexpected.first().cloned()
                }
                _ => None,
            };
            let field = shortened(steps.chain(named).collect::<Vec<_>>().join("."));
            Mismatch { field, cause: shortened(error.masked().to_string()) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Value {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn a_number_is_checked_by_its_value_however_it_is_written() {
        let passes =
            |schema, data| Schema::new(&read(schema)).unwrap().check(Some(&read(data))).is_ok();
        assert!(passes(r#"{"const": 1.5}"#, "1.50"));
        assert!(passes(r#"{"type": "integer"}"#, "340282366920938463463374607431768211457"));
        assert!(passes(r#"{"maximum": 1e400}"#, "5"));
        assert!(!passes(r#"{"maximum": 10}"#, "1e400"));
        assert!(!passes(r#"{"minimum": 0}"#, "-1e400"));
        assert!(!passes(r#"{"enum": [1, 2]}"#, "1e400"));
        assert!(!passes(r#"{"uniqueItems": true}"#, "[1e400, 1.0, 1.00]"));
    }
}
