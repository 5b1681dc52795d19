//! A chat request's bytes: what Usher reads of them, and what it splices in.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Chat;
use super::message::{WireMessage, speaker_of};
use crate::json_body::{must_be, without_byte_order_mark};
use crate::{CapField, Index, InvalidRequest, JsonBody, Overrides, Request, Speaker, Wire, json};

/// As at OpenAI.
const MAX_CHOICES: u64 = 128;
const MAX_USER_BYTES: usize = 256;
const MAX_OPTIONS_BYTES: usize = 4096;
/// The top-level fields that Usher reads or rewrites, besides `messages`.
const FIELDS: [&str; 12] = [
    "model",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "n",
    "user",
    "safety_identifier",
    "tools",
    "functions",
    "response_format",
    "prediction",
];

pub(super) fn decode(bytes: Bytes) -> Result<Request, InvalidRequest> {
    let bytes = without_byte_order_mark(bytes);
    let (body, messages) = JsonBody::read::<WireMessage<'_>>(&bytes, &FIELDS, "chat")?;
    let mut index = Index::new(bytes.clone());
    for message in &messages {
        message.add_to(&mut index, &bytes);
        index.check_size()?;
    }
    index.add_fields(&body, &["tools", "functions"], &["response_format", "prediction"]);
    index.set_prediction(body.value("prediction").map_or(0, <[u8]>::len));

    let choices = body.count("n")?.unwrap_or(1);
    if choices > MAX_CHOICES {
        return Err(must_be("n", format_args!("at most {MAX_CHOICES}")));
    }
    Ok(Request {
        model: body.text("model")?,
        stream: body.parsed("stream", "true or false")?.unwrap_or(false),
        wants_usage: wants_usage(&body)?,
        // Agents differ on which of the two wins, so plan for the larger.
        output_cap: body.count("max_tokens")?.max(body.count("max_completion_tokens")?),
        choices,
        user: read_user(&body)?,
        index,
        wire: Wire::Model(&Chat, body),
        messages: Vec::new(),
    })
}

pub(super) fn read_user(body: &JsonBody) -> Result<Option<String>, InvalidRequest> {
    let user = body.text("safety_identifier")?.or(body.text("user")?);
    if user.as_ref().is_some_and(|user| user.len() > MAX_USER_BYTES) {
        return Err(must_be("user", format_args!("at most {MAX_USER_BYTES} bytes long")));
    }
    Ok(user.filter(|user| !user.is_empty()))
}

fn wants_usage(body: &JsonBody) -> Result<bool, InvalidRequest> {
    #[derive(Deserialize)]
    struct Options {
        include_usage: Option<bool>,
    }

    let expected = "an object whose `include_usage` is true or false";
    let options = body.read_field("stream_options", expected, |value| {
        let is_object = value.starts_with(b"{") && value.len() <= MAX_OPTIONS_BYTES;
        serde_json::from_slice::<Options>(value).ok().filter(|_| is_object)
    })?;
    Ok(options.and_then(|options| options.include_usage).unwrap_or(false))
}

/// The body with `instructions` at the start of its system message. Many chat templates refuse a
/// second one.
pub(super) fn with_instructions(body: &[u8], instructions: &str) -> Result<Bytes, InvalidRequest> {
    #[derive(Deserialize)]
    struct Body<'a> {
        #[serde(borrow)]
        messages: Vec<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Opening<'a> {
        role: String,
        #[serde(borrow)]
        content: &'a RawValue,
    }
    let Body { messages } = serde_json::from_slice(body).map_err(InvalidRequest::new)?;
    let first = messages.first().copied().ok_or_else(|| must_be("messages", "a list"))?;
    let system = json::parsed::<Opening<'_>>(Some(first))
        .filter(|first| speaker_of(&first.role) == Speaker::System);
    let (at, added) = match system.map(|system| system.content) {
        Some(text) if text.get().starts_with('"') => {
            let quoted = Value::from(format!("{instructions}\n\n")).to_string();
            (json::span(body, text).start + 1, quoted[1..quoted.len() - 1].to_owned())
        }
        Some(parts) if parts.get().starts_with('[') && parts.get().contains('{') => {
            let part = json!({"type": "text", "text": instructions});
            (json::span(body, parts).start + 1, format!("{part},"))
        }
        _ => {
            let message = json!({"role": "system", "content": instructions});
            (json::span(body, first).start, format!("{message},"))
        }
    };
    Ok([&body[..at], added.as_bytes(), &body[at..]].concat().into())
}

pub(super) fn rewrite(request: &Request, body: &JsonBody, overrides: Overrides<'_>) -> Vec<Bytes> {
    let mut set = overrides.fields(request);
    if overrides.asks_for_usage && request.stream && !request.wants_usage {
        let given =
            body.value("stream_options").and_then(|given| serde_json::from_slice(given).ok());
        let mut options: Map<String, Value> = given.unwrap_or_default();
        options.insert("include_usage".to_owned(), true.into());
        set.push(("stream_options", options.into()));
    }
    // A cap is sent once, since agents differ on which name wins, and some refuse the other.
    body.splice(set, overrides.cap.and_then(|cap| cap.field.other()).map(CapField::key))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;

    use super::*;
    use crate::{Cap, CapField, IndexedMessage, Speaker};

    fn decode(fields: &str) -> Result<Request, InvalidRequest> {
        let body = format!(r#"{{"messages":[{{"role":"user","content":"hi"}}],{fields}}}"#);
        super::decode(body.into())
    }

    #[test]
    fn lifts_out_what_metering_needs() {
        let request = decode(
            r#""max_tokens":5,"max_completion_tokens":9.0,"n":2,"stream":true,"user":"u1",
               "stream_options":{"include_usage":true},"model":"\u9000\u6b3e""#,
        )
        .unwrap();
        assert_eq!((request.output_cap, request.choices), (Some(9), 2));
        assert!(request.stream && request.wants_usage);
        assert_eq!((request.model.as_deref(), request.user.as_deref()), (Some("退款"), Some("u1")));
    }

    #[test]
    fn refuses_what_an_agent_might_read_differently() {
        for (fields, cause) in [
            (r#""max_tokens":1,"max_tokens":9999"#, "duplicate field `max_tokens`"),
            (r#""max_tokens":1,"max_tok\u0065ns":9999"#, "duplicate field `max_tokens`"),
            (r#""MAX_TOKENS":9999"#, "write `MAX_TOKENS` as `max_tokens`"),
            (r#""max_tokenſ":9999"#, "as `max_tokens`"),
            (r#""max_tokens":-1"#, "`max_tokens` must be a whole number"),
            (r#""n":129"#, "`n` must be at most 128"),
            (r#""n":"3""#, "`n` must be a whole number"),
            (r#""stream":"yes""#, "`stream` must be true or false"),
            (r#""stream_options":[true]"#, "`stream_options` must be an object"),
        ] {
            let message = decode(fields).unwrap_err().message;
            assert!(message.contains(cause), "{fields}: {message}");
        }
    }

    #[test]
    fn reads_text_from_strings_and_parts() {
        let body = r#"{"messages":[
            {"role":"system","content":"half an emoji \ud83d"},
            {"role":"assistant","content":null,"tool_calls":[]},
            {"role":"user","content":[{"type":"text","text":"a\nb"},
                {"type":"image_url","image_url":{"url":"x"}},{"type":"text","text":"c"}]}]}"#;
        let request = super::decode(body.into()).unwrap();
        let messages: Vec<_> =
            request.index.messages().map(|m| (m.speaker(), m.texts().count())).collect();
        assert_eq!(messages, [(Speaker::System, 1), (Speaker::Agent, 0), (Speaker::User, 2)]);
        assert!(request.index.messages().next_back().unwrap().texts().eq(["a\nb", "c"]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_comes_back(text: String) {
            let request = Request::of_text(&text);
            prop_assert!(request.index.messages().flat_map(IndexedMessage::texts).eq([text]));
        }

        #[test]
        fn any_escapes_come_back(text in r#"[\\"/\n\r\tnu\x01é]{0,8}"#) {
            let request = Request::of_text(&text);
            prop_assert!(request.index.messages().flat_map(IndexedMessage::texts).eq([text]));
        }

        #[test]
        fn a_damaged_body_is_refused_or_still_json(at in 0..80usize, byte: u8) {
            let mut body = br#"{"model":"a","messages":[{"role":"user","content":[{"type":"text","text":"x"}]}],"n":1}"#.to_vec();
            body[at] = byte;
            let is_json = serde_json::from_slice::<IgnoredAny>(&body).is_ok();
            prop_assert!(super::decode(body.into()).is_err() || is_json);
        }
    }

    fn rewritten(body: &str, overrides: Overrides<'_>) -> String {
        let request = super::decode(body.to_owned().into()).unwrap();
        String::from_utf8(rewrite(&request, request.body().unwrap(), overrides).concat()).unwrap()
    }

    #[test]
    fn touches_only_what_it_must() {
        let body = r#"{ "seed": 12345678901234567890123, "model" : "auto", "t": 1.50,
            "messages": [{"content": "\u00e9"}], "max_tokens": null }"#;
        assert_eq!(rewritten(body, Overrides::default()), body);

        let output_cap = Some(Cap::budgeted(CapField::MaxTokens, 7));
        let overrides = Overrides { model: Some("m\""), cap: output_cap, asks_for_usage: true };
        let expected = body.replace(r#""auto""#, r#""m\"""#).replace("null", "7");
        assert_eq!(rewritten(body, overrides), expected);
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
            let overrides = Overrides { model: Some("m"), cap: Some(Cap::budgeted(field, 7)), asks_for_usage: false };
            let sent = rewritten(&format!("{{ {} }}", fields.join(" ,\n")), overrides);
            let expected = json!({"messages": [{}], "model": "m", field.key(): 7});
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
            let output_cap = Some(Cap::budgeted(CapField::MaxCompletionTokens, cap));
            let overrides = Overrides { model: Some(&model), cap: output_cap, asks_for_usage: true };
            let sent = rewritten(&format!("{body:#}\r\n"), overrides);

            body["model"] = json!(model);
            body["max_completion_tokens"] = json!(cap);
            body["stream_options"]["include_usage"] = json!(true);
            prop_assert_eq!(serde_json::from_str::<Value>(&sent).unwrap(), body);
        }
    }
}
