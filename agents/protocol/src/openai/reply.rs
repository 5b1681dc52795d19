//! Meters a completion or one chunk of a stream, and finds its errors.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::usage;
use crate::Meter;
use crate::index::MAX_ID_BYTES;
use crate::json::{self, parsed};
use crate::value::{self, MAX_ANSWER_VALUES};

/// Within an output, these hold ids and encoded bytes, and no text that a model wrote.
const UNMETERED_KEYS: [&str; 8] =
    ["data", "extra_content", "format", "id", "image_url", "signature", "type", "url"];

type Field<'a> = Option<&'a RawValue>;

/// The fields that a completion and a chunk share. Each is read alone, so that an odd shape in
/// one does not hide the others.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Reply<'a> {
    choices: Field<'a>,
    usage: Field<'a>,
    /// Groq reports a stream's usage in here.
    x_groq: Field<'a>,
    error: Field<'a>,
    /// vLLM and SGLang write an error as `"object": "error"`, with a `message` beside it.
    object: Field<'a>,
    message: Field<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Groq<'a> {
    usage: Field<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    delta: Option<Output<'a>>,
    message: Option<Output<'a>>,
    finish_reason: Field<'a>,
    /// Moonshot reports a stream's usage here.
    usage: Field<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Output<'a> {
    content: Field<'a>,
    refusal: Field<'a>,
    tool_calls: Field<'a>,
    function_call: Field<'a>,
    audio: Field<'a>,
    /// Some agents send the same reasoning under several of these names.
    reasoning_content: Field<'a>,
    reasoning: Field<'a>,
    reasoning_details: Field<'a>,
    thinking: Field<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct ToolCall<'a> {
    id: Field<'a>,
}

impl<'a> Reply<'a> {
    /// `None` unless `bytes` are a JSON object.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|_| bytes.trim_ascii_start().starts_with(b"{"))
    }

    /// Meters a whole answer, whose text needs reading only for missing usage, tool calls or a cut.
    pub(super) fn meter_whole(&self, meter: &mut Meter) {
        self.meter_usage(meter);
        meter.saw_end();
        let choices = self.choices.map_or("", RawValue::get);
        let mentions =
            |word: &str| memchr::memmem::find(choices.as_bytes(), word.as_bytes()).is_some();
        if meter.reported().is_none() || mentions("\"tool_calls\"") || mentions("\"length\"") {
            self.meter_chunk(meter);
            meter.saw_end();
        } else {
            meter.saw_bytes(choices.len());
        }
    }

    pub(super) fn meter_chunk(&self, meter: &mut Meter) {
        self.meter_choices(meter);
        self.meter_usage(meter);
    }

    fn meter_choices(&self, meter: &mut Meter) {
        let choices: Vec<Choice<'_>> = parsed(self.choices).unwrap_or_default();
        let is_only_choice = choices.len() == 1;
        for choice in choices {
            let bytes_before = meter.output_bytes();
            if let Some(output) = choice.delta.or(choice.message) {
                output.meter(meter);
            }
            if meter.output_bytes() > bytes_before {
                meter.outdate_report();
            }
            if let Some(report) = usage::read(choice.usage).filter(|_| is_only_choice) {
                meter.report(report);
            }
            match json::text_of(choice.finish_reason).as_deref() {
                None | Some("") => {}
                Some("length") => meter.saw_cap_reached(),
                Some(_) => meter.saw_end(),
            }
        }
    }

    fn meter_usage(&self, meter: &mut Meter) {
        let groqs = || usage::read(parsed::<Groq<'_>>(self.x_groq)?.usage);
        if let Some(report) = usage::read(self.usage).or_else(groqs) {
            meter.report(report);
        }
    }

    pub(super) fn has_choices(&self) -> bool {
        let inside = |list: &'a RawValue| list.get().strip_prefix('[')?.strip_suffix(']');
        self.choices.and_then(inside).is_some_and(|items| !items.trim().is_empty())
    }

    /// Whether this is the extra chunk that `include_usage` asks for.
    pub(super) fn is_only_usage(&self) -> bool {
        self.usage.is_some() && !self.has_choices()
    }

    /// The message of the error that this reply holds, if it holds one.
    pub(super) fn error_message(&self) -> Option<String> {
        let is_error = json::text_of(self.object).is_some_and(|kind| kind == "error");
        match parsed::<Value>(self.error.or(self.message.filter(|_| is_error)))? {
            Value::String(message) if !message.is_empty() => Some(message),
            Value::Object(error) if !error.is_empty() => Some(match error.get("message") {
                Some(Value::String(message)) => message.clone(),
                _ => Value::Object(error).to_string(),
            }),
            _ => None,
        }
    }
}

impl Output<'_> {
    fn meter(&self, meter: &mut Meter) {
        let calls: Vec<ToolCall<'_>> = parsed(self.tool_calls).unwrap_or_default();
        let ids = calls.iter().filter_map(|call| json::text_of(call.id));
        ids.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()))
            .for_each(|id| meter.saw_tool_call(&id));

        let reasoning =
            [self.reasoning_content, self.reasoning, self.reasoning_details, self.thinking];
        let reasoning = reasoning.into_iter().flatten().find(|text| text.get() != "\"\"");
        let written = [
            self.content,
            self.refusal,
            reasoning,
            self.tool_calls,
            self.function_call,
            self.audio,
        ];
        for field in written.into_iter().flatten().map(|field| field.get().as_bytes()) {
            match json::text(field) {
                Some(text) => meter.saw_output(&text),
                None => {
                    meter_texts(&value::parse(field, MAX_ANSWER_VALUES).unwrap_or_default(), meter)
                }
            }
        }
    }
}

fn meter_texts(output: &Value, meter: &mut Meter) {
    match output {
        Value::String(text) => meter.saw_output(text),
        Value::Array(items) => items.iter().for_each(|item| meter_texts(item, meter)),
        Value::Object(fields) => {
            for (key, value) in fields {
                match key.as_str() {
                    // Ollama and some gateways send a call's arguments parsed.
                    "arguments" if value.is_object() => meter.saw_output(&value.to_string()),
                    key if UNMETERED_KEYS.contains(&key) => {}
                    _ => meter_texts(value, meter),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Usage;

    fn metered(reply: Value) -> Meter {
        let mut meter = Meter::default();
        Reply::parse(reply.to_string().as_bytes()).unwrap().meter_whole(&mut meter);
        meter
    }

    #[test]
    fn input_is_split_into_buckets() {
        let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
        let usage =
            json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details});
        let buckets = Usage { fresh_input: 10, cached_input: 60, cache_write: 30, output: 5 };
        assert_eq!(metered(json!({"usage": usage})).reported().unwrap().usage, buckets);
    }

    #[test]
    fn output_is_seen_in_every_shape() {
        for (message, seen) in [
            (json!({"content": [{"type": "text", "text": "listed"}]}), "listed"),
            (json!({"content": [{"type": "thinking", "thinking": [{"text": "hm"}]}]}), "hm"),
            (json!({"function_call": {"arguments": "{}"}}), "{}"),
            (
                json!({"tool_calls": [{"id": "a", "function": {"arguments": {"q": 1}}}]}),
                r#"{"q":1}"#,
            ),
            (json!({"audio": {"data": "AAAA", "transcript": "spoken"}}), "spoken"),
            (json!({"reasoning": "once", "reasoning_details": [{"text": "once"}]}), "once"),
        ] {
            assert_eq!(metered(json!({"choices": [{"message": message}]})).output(), seen);
        }
    }
}
