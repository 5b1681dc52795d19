//! Reads usage, output and errors from a completion or from one chunk of a stream.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::message::MAX_ID_BYTES;
use crate::secrets::shortened;
use crate::usage::{MAX_CREDIBLE_TOKENS, Report};
use crate::{Meter, json};

/// The fields that a completion and a chunk share. Each is read alone, so that an odd shape in
/// one does not hide the others.
#[derive(Deserialize)]
pub(super) struct Reply<'a> {
    #[serde(borrow)]
    choices: Option<&'a RawValue>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Output<'a>>,
    #[serde(borrow)]
    message: Option<Output<'a>>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Output<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    refusal: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<Vec<ToolCall<'a>>>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow, alias = "custom")]
    function: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    #[serde(borrow, alias = "input")]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct WireUsage<'a> {
    #[serde(borrow)]
    prompt_tokens: Option<&'a RawValue>,
    #[serde(borrow)]
    completion_tokens: Option<&'a RawValue>,
    #[serde(borrow)]
    total_tokens: Option<&'a RawValue>,
    #[serde(borrow)]
    prompt_tokens_details: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct InputDetails<'a> {
    #[serde(borrow)]
    cached_tokens: Option<&'a RawValue>,
    #[serde(borrow)]
    cache_write_tokens: Option<&'a RawValue>,
}

fn parsed<'a, T: Deserialize<'a>>(value: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(value?.get()).ok()
}

impl<'a> Reply<'a> {
    /// `None` unless `bytes` are a JSON object.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|_| bytes.trim_ascii_start().starts_with(b"{"))
    }

    /// Meters a whole answer, whose text needs reading only for tool calls or missing usage.
    pub(super) fn meter_whole(&self, meter: &mut Meter) {
        self.meter_usage(meter);
        meter.saw_end();
        let has_calls = |choices: &RawValue| choices.get().contains("\"tool_calls\"");
        if meter.reported().is_none() || self.choices.is_some_and(has_calls) {
            self.meter_output(meter);
            meter.saw_end();
        }
    }

    pub(super) fn meter_chunk(&self, meter: &mut Meter) {
        self.meter_output(meter);
        self.meter_usage(meter);
    }

    fn meter_output(&self, meter: &mut Meter) {
        let choices: Vec<Choice<'_>> = parsed(self.choices).unwrap_or_default();
        for choice in choices {
            if let Some(output) = choice.delta.or(choice.message) {
                let ids =
                    output.tool_calls.iter().flatten().filter_map(|call| json::text_of(call.id));
                ids.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()))
                    .for_each(|id| meter.saw_tool_call(&id));
                let reasoning = output.reasoning_content.or(output.reasoning);
                let calls =
                    output.tool_calls.into_iter().flatten().filter_map(|call| call.function);
                let calls = calls.flat_map(|function| [function.name, function.arguments]);
                for value in [output.content, output.refusal, reasoning].into_iter().chain(calls) {
                    match json::text_of(value) {
                        Some(text) if !text.is_empty() => meter.saw_output(&text),
                        _ => {}
                    }
                }
            }
            if json::text_of(choice.finish_reason).is_some_and(|reason| !reason.is_empty()) {
                meter.saw_end();
            }
        }
    }

    fn meter_usage(&self, meter: &mut Meter) {
        let Some(usage) = parsed::<WireUsage<'_>>(self.usage) else { return };
        let count = |value: Option<&RawValue>| {
            value.and_then(json::whole_number).filter(|count| *count <= MAX_CREDIBLE_TOKENS)
        };
        let details: InputDetails<'_> = parsed(usage.prompt_tokens_details).unwrap_or_default();
        let input = count(usage.prompt_tokens);
        // Some agents leave reasoning out of `completion_tokens`, though they bill it.
        let beyond_input = count(usage.total_tokens)
            .zip(input)
            .and_then(|(total, input)| total.checked_sub(input));
        let output = count(usage.completion_tokens).max(beyond_input);
        if input.is_some() || output.is_some() {
            meter.report(Report {
                input,
                cached_input: count(details.cached_tokens).unwrap_or(0),
                cache_write: count(details.cache_write_tokens).unwrap_or(0),
                output,
            });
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
        match parsed::<Value>(self.error)? {
            Value::String(message) if !message.is_empty() => Some(message),
            Value::Object(error) if !error.is_empty() => Some(match error.get("message") {
                Some(Value::String(message)) => message.clone(),
                _ => Value::Object(error).to_string(),
            }),
            _ => None,
        }
    }

    fn has_error_object(&self) -> bool {
        self.error.is_some_and(|error| error.get().starts_with('{'))
    }
}

/// The text of a completion's first choice.
pub fn completion_text(completion: &[u8]) -> Option<String> {
    let choices: Vec<Choice<'_>> = parsed(Reply::parse(completion)?.choices)?;
    Some(json::text_of(choices.into_iter().next()?.message?.content)?.into_owned())
}

/// An agent's error reply as clients expect it: unchanged if it has OpenAI's shape, else wrapped.
pub(crate) fn as_error_object(body: String) -> String {
    if Reply::parse(body.as_bytes()).is_some_and(|reply| reply.has_error_object()) {
        return body;
    }
    let message = shortened(body);
    json!({"error": {"message": message, "type": "agent_error", "param": null, "code": "agent_error"}})
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Usage;

    fn reported(usage: &str) -> Option<Usage> {
        let body = format!(r#"{{"choices":[{{"message":{{"content":"hi"}}}}],"usage":{usage}}}"#);
        let mut meter = Meter::default();
        Reply::parse(body.as_bytes()).unwrap().meter_whole(&mut meter);
        meter.reported().map(|metered| metered.usage)
    }

    #[test]
    fn reads_usage_as_agents_write_it() {
        let cached = r#"{"prompt_tokens":100,"completion_tokens":5.0,
            "prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":30}}"#;
        let buckets = Usage { fresh_input: 10, cached_input: 60, cache_write: 30, output: 5 };
        assert_eq!(reported(cached), Some(buckets));

        let hidden_reasoning = r#"{"prompt_tokens":10,"completion_tokens":5,"total_tokens":115,
            "prompt_tokens_details":null}"#;
        assert_eq!(reported(hidden_reasoning), Some(Usage::new(10, 105)));
    }

    #[test]
    fn nonsense_counts_as_unreported() {
        for usage in [
            "null",
            "{}",
            "\"n/a\"",
            r#"{"prompt_tokens":-5,"completion_tokens":1}"#,
            r#"{"prompt_tokens":1e30,"completion_tokens":1}"#,
        ] {
            assert_eq!(reported(usage), None, "{usage}");
        }
    }
}
