//! Splices Usher's few changes into the caller's bytes. Everything else goes as it came.

use std::ops::Range;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::request::Field;
use super::{CapField, ChatRequest, InvalidRequest};

/// What to change on the way to one agent.
#[derive(Debug, Default)]
pub(super) struct Changes<'a> {
    pub(super) model: Option<&'a str>,
    pub(super) output_cap: Option<(CapField, u64)>,
    pub(super) ask_for_usage: bool,
}

impl ChatRequest {
    /// This request with a system message before its others.
    pub fn with_instructions(&self, instructions: &str) -> Result<Self, InvalidRequest> {
        #[derive(Deserialize)]
        struct Body<'a> {
            #[serde(borrow)]
            messages: &'a RawValue,
        }

        let invalid =
            |error: serde_json::Error| InvalidRequest { message: error.to_string(), param: None };
        let Body { messages } = serde_json::from_slice(&self.body).map_err(invalid)?;
        let (before, after) = self.body.split_at(crate::json::span(&self.body, messages).start + 1);
        let message = format!("{},", json!({"role": "system", "content": instructions}));
        Self::decode([before, message.as_bytes(), after].concat().into())
    }

    /// The body to send, in pieces.
    pub(super) fn rewrite(&self, changes: &Changes<'_>) -> Vec<Bytes> {
        let mut values = Vec::new();
        if let Some(model) = changes.model.filter(|model| Some(*model) != self.model.as_deref()) {
            values.push((Field::Model, Value::from(model)));
        }
        values.extend(changes.output_cap.map(|(field, cap)| (field.field(), cap.into())));
        if changes.ask_for_usage && self.stream && !self.wants_usage {
            let given = self.span(Field::StreamOptions).map(|span| &self.body[span]);
            let mut options: Map<String, Value> =
                given.and_then(|given| serde_json::from_slice(given).ok()).unwrap_or_default();
            options.insert("include_usage".to_owned(), true.into());
            values.push((Field::StreamOptions, options.into()));
        }

        // New fields go last. The object is never empty, since it holds `messages`.
        let closing_brace = self.body.trim_ascii_end().len() - 1;
        let mut edits: Vec<_> = values
            .into_iter()
            .map(|(field, value)| match self.span(field) {
                Some(span) => (span, value.to_string()),
                None => (closing_brace..closing_brace, format!(",\"{}\":{value}", field.name())),
            })
            .collect();
        // A cap is sent once, since agents differ on which name wins, and some refuse the other.
        let other_cap =
            changes.output_cap.and_then(|(field, _)| self.member(field.other().field()));
        edits.extend(other_cap.map(|member| (self.with_comma(member), String::new())));
        edits.sort_by_key(|(span, _)| span.start);

        let mut pieces = Vec::with_capacity(2 * edits.len() + 1);
        let mut kept_from = 0;
        for (span, replacement) in edits {
            if kept_from < span.start {
                pieces.push(self.body.slice(kept_from..span.start));
            }
            pieces.push(replacement.into());
            kept_from = span.end;
        }
        pieces.push(self.body.slice(kept_from..));
        pieces.retain(|piece| !piece.is_empty());
        pieces
    }

    /// A member of the top-level object, with the comma that parts it from a neighbour.
    fn with_comma(&self, member: Range<usize>) -> Range<usize> {
        let before = self.body[..member.start].trim_ascii_end();
        if before.ends_with(b",") {
            return before.len() - 1..member.end;
        }
        let after = self.body[member.end..].trim_ascii_start();
        member.start..self.body.len() - after.len() + 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rewritten(body: &str, changes: &Changes<'_>) -> String {
        let request = ChatRequest::decode(body.to_owned().into()).unwrap();
        String::from_utf8(request.rewrite(changes).concat()).unwrap()
    }

    #[test]
    fn touches_only_what_it_must() {
        let body = r#"{ "seed": 12345678901234567890123, "model" : "auto", "t": 1.50,
            "messages": [{"content": "\u00e9"}], "max_tokens": null }"#;
        assert_eq!(rewritten(body, &Changes::default()), body);

        let output_cap = Some((CapField::MaxTokens, 7));
        let changes = Changes { model: Some("m\""), output_cap, ask_for_usage: true };
        let expected = body.replace(r#""auto""#, r#""m\"""#).replace("null", "7");
        assert_eq!(rewritten(body, &changes), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cap_is_sent_once_wherever_it_stood(
            fields in prop::sample::subsequence(vec![r#""max_tokens": 5"#, r#""max_completion_tokens":null"#, r#""model":"a""#], 0..=3),
            position in 0..4_usize,
            is_old_name: bool,
        ) {
            let mut fields = fields;
            fields.insert(position.min(fields.len()), r#""messages":[{}]"#);
            let field = if is_old_name { CapField::MaxTokens } else { CapField::MaxCompletionTokens };
            let changes = Changes { model: Some("m"), output_cap: Some((field, 7)), ask_for_usage: false };
            let sent = rewritten(&format!("{{ {} }}", fields.join(" ,\n")), &changes);
            let expected = json!({"messages": [{}], "model": "m", field.field().name(): 7});
            prop_assert_eq!(serde_json::from_str::<Value>(&sent).unwrap(), expected);
        }

        #[test]
        fn equals_the_same_edit_on_a_tree(
            text: String,
            model: String,
            has_model: bool,
            has_options: bool,
            cap in 1..5000u64,
        ) {
            let mut body = json!({"stream": true, "messages": [{"content": text}], "x": {"model": 1}});
            if has_model {
                body["model"] = json!("auto");
            }
            if has_options {
                body["stream_options"] = json!({"include_usage": false, "vendor": 1});
            }
            let output_cap = Some((CapField::MaxCompletionTokens, cap));
            let changes = Changes { model: Some(&model), output_cap, ask_for_usage: true };
            let sent = rewritten(&format!("{body:#}\r\n"), &changes);

            body["model"] = json!(model);
            body["max_completion_tokens"] = json!(cap);
            body["stream_options"]["include_usage"] = json!(true);
            prop_assert_eq!(serde_json::from_str::<Value>(&sent).unwrap(), body);
        }
    }
}
