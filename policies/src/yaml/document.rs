//! Reads someone else's YAML document, such as an OpenAPI one, as JSON.

use serde_json::Value;

/// An error is the cause.
pub(crate) fn read_document(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_nodes: 4_000_000,
            max_events: 16_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_scalar_is_a_key_and_a_large_integer_keeps_its_digits() {
        let read = super::read_document("{200: -9223372036854776000, \"\\u00e9\": ~, true: no}");
        assert_eq!(
            read.unwrap().to_string(),
            r#"{"200":-9223372036854776000,"é":null,"true":"no"}"#
        );
    }
}
