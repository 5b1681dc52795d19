//! Writes a Messages request from the neutral form.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Number, Value, json};

use crate::index::TEXT_MEDIA_TYPES;
use crate::value::{self, Edit, MAX_ANSWER_VALUES};
use crate::{
    Effort, File, Part, Prompt, Request, ResponseFormat, Source, Speaker, Tool, ToolCall,
    ToolChoice, Untranslatable,
};

pub(super) fn write(prompt: &Prompt, request: &Request) -> Result<Value, Untranslatable> {
    let mut system = Vec::new();
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in &prompt.messages {
        let blocks = write_blocks(&message.parts)?;
        let role = if message.speaker == Speaker::Agent { "assistant" } else { "user" };
        match turns.last_mut() {
            // Most models take a system prompt only before the conversation.
            _ if message.speaker == Speaker::System => system.extend(blocks),
            _ if blocks.is_empty() => {}
            // The results of one turn's calls must all be in the next message.
            Some((last, known)) if *last == role => known.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    if turns.is_empty() {
        return Err(Untranslatable::new("messages", "a request with nothing but instructions"));
    }
    let messages = turns.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks}));

    let mut body = json!({"model": request.model.as_deref().unwrap_or("auto")});
    body.set("max_tokens", request.output_cap);
    body.set("system", Some(system).filter(|blocks| !blocks.is_empty()));
    body.set("messages", messages.collect::<Value>());
    body.set("stream", request.stream.then_some(true));
    if !prompt.tools.is_empty() {
        body.set("tools", prompt.tools.iter().map(write_tool).collect::<Value>());
        body.set("tool_choice", write_tool_choice(prompt));
    }
    let sampling = &prompt.sampling;
    body.set("stop_sequences", Some(sampling.stop.clone()).filter(|texts| !texts.is_empty()));

    let effort = prompt.effort.and_then(|effort| match effort {
        Effort::None => None,
        Effort::Low => Some("low"),
        Effort::Medium => Some("medium"),
        Effort::High => Some("high"),
        Effort::ExtraHigh => Some("xhigh"),
        Effort::Highest => Some("max"),
    });
    let mut output = Value::Null;
    output.set("effort", effort);
    output.set("format", prompt.format.as_ref().map(write_format).transpose()?);
    body.set("output_config", output);
    body.set("cache_control", prompt.cache_marker.clone());
    // The API refuses thinking beside a forced tool, and sampling settings beside thinking.
    let is_forced = matches!(prompt.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
    if effort.is_some() && !is_forced {
        body.set("thinking", json!({"type": "adaptive"}));
    } else {
        // Chat's temperature goes up to 2.
        let at_most_one =
            |given: Number| if given.as_f64().is_none_or(|n| n > 1.0) { 1.into() } else { given };
        body.set("temperature", sampling.temperature.clone().map(at_most_one));
        body.set("top_p", sampling.top_p.clone());
    }
    Ok(body)
}

fn write_format(format: &ResponseFormat) -> Result<Value, Untranslatable> {
    match format {
        ResponseFormat::Schema { schema, .. } => {
            Ok(json!({"type": "json_schema", "schema": schema}))
        }
        ResponseFormat::Json => {
            Err(Untranslatable::new("response_format", "a `response_format` with no schema"))
        }
    }
}

fn write_tool(tool: &Tool) -> Value {
    let mut schema = tool.schema.clone();
    // Chat takes `{}` for a tool with no arguments.
    schema.set("type", "object");
    let mut written = json!({"name": tool.name});
    written.set("description", tool.description.as_deref());
    written.set("input_schema", schema);
    written.set("strict", tool.is_strict.then_some(true));
    written.set("cache_control", tool.cache_marker.clone());
    written
}

fn write_tool_choice(prompt: &Prompt) -> Option<Value> {
    let mut choice = match &prompt.tool_choice {
        None if !prompt.is_one_call_at_most => return None,
        Some(ToolChoice::None) => return Some(json!({"type": "none"})),
        None | Some(ToolChoice::Auto) => json!({"type": "auto"}),
        Some(ToolChoice::Required) => json!({"type": "any"}),
        Some(ToolChoice::Named(name)) => json!({"type": "tool", "name": name}),
    };
    choice.set("disable_parallel_tool_use", prompt.is_one_call_at_most.then_some(true));
    Some(choice)
}

fn write_blocks(parts: &[Part]) -> Result<Vec<Value>, Untranslatable> {
    let mut blocks: Vec<Value> = Vec::new();
    for part in parts {
        match part {
            Part::File(file) => blocks.push(write_file(file)?),
            Part::ToolCall(call) => blocks.push(write_call(call).ok_or_else(|| {
                Untranslatable::new("messages", "a tool call whose arguments are not a JSON object")
            })?),
            Part::ToolResult(result) => {
                let mut block = json!({"type": "tool_result", "tool_use_id": legal_id(&result.id)});
                block.set("content", Some(write_blocks(&result.parts)?).filter(|b| !b.is_empty()));
                block.set("is_error", result.is_error.then_some(true));
                blocks.push(block);
            }
            Part::Reasoning(reasoning) => {
                blocks.extend(reasoning.is_anthropics().then(|| reasoning.to_block()));
            }
            Part::CacheMarker(marker) => {
                blocks
                    .last_mut()
                    .into_iter()
                    .for_each(|last| last.set("cache_control", marker.clone()));
            }
            Part::Text(_) | Part::Data(_) | Part::Refusal(_) => {
                // A blank text block is refused.
                let text = Some(part.as_text()).filter(|text| !text.trim().is_empty());
                blocks.extend(text.map(|text| json!({"type": "text", "text": text})));
            }
        }
    }
    Ok(blocks)
}

/// `None` unless its arguments are a JSON object.
pub(super) fn write_call(ToolCall { id, name, arguments }: &ToolCall) -> Option<Value> {
    let input = match arguments.trim() {
        "" => json!({}),
        json => value::parse(json.as_bytes(), MAX_ANSWER_VALUES).ok().filter(Value::is_object)?,
    };
    Some(json!({"type": "tool_use", "id": legal_id(id), "name": name, "input": input}))
}

/// Other providers' ids may hold characters that this API refuses, as in `functions.find:0`.
fn legal_id(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn write_file(file: &File) -> Result<Value, Untranslatable> {
    let kind = file.kind();
    let refuse =
        || Untranslatable::new("messages", format_args!("a file of the type `{kind:.64}`"));
    let is_text = TEXT_MEDIA_TYPES.iter().any(|text| kind.starts_with(text));
    let source = match &file.source {
        Source::Base64(data) if is_text => {
            let bytes = BASE64_STANDARD.decode(data).map_err(|_| refuse())?;
            json!({"type": "text", "media_type": "text/plain", "data": String::from_utf8_lossy(&bytes)})
        }
        _ if !file.is_image() && kind != "application/pdf" => return Err(refuse()),
        Source::Base64(data) => json!({"type": "base64", "media_type": kind, "data": data}),
        Source::Url(url) => json!({"type": "url", "url": url}),
    };
    let mut block =
        json!({"type": if file.is_image() { "image" } else { "document" }, "source": source});
    block.set("title", file.name.as_deref().filter(|_| !file.is_image()));
    Ok(block)
}
