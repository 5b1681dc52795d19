//! Writes a chat request from the neutral form.

use serde_json::{Value, json};

use crate::value::Edit;
use crate::{
    Effort, Message, Part, Prompt, Request, ResponseFormat, Source, Speaker, Tool, ToolCall,
    ToolChoice, Untranslatable, text_of,
};

pub(super) fn write(prompt: &Prompt, request: &Request) -> Result<Value, Untranslatable> {
    if prompt.messages.last().is_some_and(|last| last.parts.iter().any(is_link)) {
        let what = "a file given by URL, unless its media type is a picture's,";
        return Err(Untranslatable::new("messages", what));
    }
    let model = request.model.as_deref().unwrap_or("auto");
    let mut body = json!({"model": model, "messages": write_messages(&prompt.messages)});
    body.set("stream", request.stream.then_some(true));
    body.set("max_tokens", request.output_cap);
    if !prompt.tools.is_empty() {
        body.set("tools", prompt.tools.iter().map(write_tool).collect::<Value>());
        body.set("tool_choice", prompt.tool_choice.as_ref().map(write_tool_choice));
        body.set("parallel_tool_calls", prompt.is_one_call_at_most.then_some(false));
    }
    let sampling = &prompt.sampling;
    body.set("temperature", sampling.temperature.clone());
    body.set("top_p", sampling.top_p.clone());
    body.set("stop", Some(sampling.stop.clone()).filter(|texts| !texts.is_empty()));
    body.set("response_format", prompt.format.as_ref().map(write_format));
    body.set("reasoning_effort", prompt.effort.and_then(write_effort));
    Ok(body)
}

/// A model that cannot reason refuses the field, even to turn reasoning off.
pub(super) fn write_effort(effort: Effort) -> Option<&'static str> {
    match effort {
        Effort::None => None,
        Effort::Low => Some("low"),
        Effort::Medium => Some("medium"),
        Effort::High | Effort::ExtraHigh | Effort::Highest => Some("high"),
    }
}

/// Chat has no content part for these.
fn is_link(part: &Part) -> bool {
    matches!(part, Part::File(file) if matches!(file.source, Source::Url(_)) && !file.is_image())
}

fn write_tool(tool: &Tool) -> Value {
    let mut function = json!({"name": tool.name});
    function.set("description", tool.description.as_deref());
    function.set("parameters", tool.schema.clone());
    function.set("strict", tool.is_strict.then_some(true));
    json!({"type": "function", "function": function})
}

pub(super) fn write_tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Auto => "auto".into(),
        ToolChoice::None => "none".into(),
        ToolChoice::Required => "required".into(),
        ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
    }
}

fn write_format(format: &ResponseFormat) -> Value {
    match format {
        ResponseFormat::Json => json!({"type": "json_object"}),
        ResponseFormat::Schema { schema, is_strict } => {
            let mut details = json!({"name": "answer", "schema": schema});
            details.set("strict", is_strict.then_some(true));
            json!({"type": "json_schema", "json_schema": details})
        }
    }
}

/// Many chat templates take one system message, at the start, and then only turns that alternate.
fn alternating(messages: &[Message]) -> Vec<Message> {
    let is_system = |message: &&Message| message.speaker == Speaker::System;
    let has_results = |message: &Message| matches!(message.parts[..], [Part::ToolResult(_), ..]);
    let turns = messages.iter().filter(|message| !is_system(message));
    let mut merged: Vec<Message> = Vec::new();
    for message in messages.iter().filter(is_system).chain(turns) {
        match merged.last_mut() {
            Some(last)
                if last.speaker == message.speaker && has_results(last) == has_results(message) =>
            {
                last.parts.extend_from_slice(&message.parts);
            }
            _ => merged.push(message.clone()),
        }
    }
    merged
}

fn write_messages(messages: &[Message]) -> Vec<Value> {
    let mut written = Vec::new();
    for message in &alternating(messages) {
        let results = message.parts.iter().filter_map(|part| match part {
            Part::ToolResult(result) => Some(result),
            _ => None,
        });
        if results.clone().next().is_none() {
            written.push(write_message(message));
            continue;
        }
        let mut files = Vec::new();
        for result in results {
            let (attached, said): (Vec<_>, Vec<_>) =
                result.parts.iter().cloned().partition(|part| matches!(part, Part::File(_)));
            let label = if result.is_error { "Error: " } else { "" };
            let content = format!("{label}{}", text_of(&said));
            written.push(json!({"role": "tool", "tool_call_id": result.id, "content": content}));
            files.extend(attached);
        }
        // A tool's message takes only text.
        if !files.is_empty() {
            written.push(write_message(&Message::user(files)));
        }
    }
    written
}

fn write_message(Message { speaker, parts }: &Message) -> Value {
    let has_files = parts.iter().any(|part| matches!(part, Part::File(_)));
    let content = match speaker {
        Speaker::User if has_files => {
            parts.iter().filter(|p| p.is_plain()).map(write_part).collect()
        }
        _ => Value::from(text_of(parts)),
    };
    let role = match speaker {
        Speaker::System => "system",
        Speaker::User | Speaker::Tool => "user",
        Speaker::Agent => "assistant",
    };
    let mut message = json!({"role": role, "content": content});
    if let Some(calls) = write_calls(parts) {
        message.set("tool_calls", calls);
        // Servers that show their reasoning unsigned want it back during a tool loop.
        let unsigned = parts.iter().find_map(|part| match part {
            Part::Reasoning(reasoning) if !reasoning.is_signed() => Some(reasoning.text.as_str()),
            _ => None,
        });
        message.set("reasoning_content", unsigned.filter(|text| !text.is_empty()));
    }
    message
}

/// `None` if there are no tool calls among `parts`.
pub(super) fn write_calls(parts: &[Part]) -> Option<Vec<Value>> {
    let mut calls = Vec::new();
    let mut extra_content = None;
    for part in parts {
        match part {
            Part::Reasoning(reasoning) => extra_content = reasoning.extra_content(),
            Part::ToolCall(ToolCall { id, name, arguments }) => {
                let function = json!({"name": name, "arguments": arguments});
                let mut call = json!({"id": id, "type": "function", "function": function});
                call.set("extra_content", extra_content.take());
                calls.push(call);
            }
            _ => {}
        }
    }
    (!calls.is_empty()).then_some(calls)
}

fn write_part(part: &Part) -> Value {
    let file = match part {
        Part::File(file) if !is_link(part) => file,
        _ => return json!({"type": "text", "text": part.as_text()}),
    };
    match (&file.source, file.kind().strip_prefix("audio/")) {
        _ if file.is_image() => json!({"type": "image_url", "image_url": {"url": file.url()}}),
        (Source::Base64(data), Some(format)) => {
            let format = if format == "mpeg" { "mp3" } else { format };
            json!({"type": "input_audio", "input_audio": {"data": data, "format": format}})
        }
        _ => {
            let name = file.name_or_usual();
            json!({"type": "file", "file": {"filename": name, "file_data": file.url()}})
        }
    }
}
