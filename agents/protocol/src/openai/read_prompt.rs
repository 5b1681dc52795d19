//! Reads a chat request in the neutral form.

use serde_json::{Value, json};

use super::message::speaker_of;
use crate::value::{self, Edit};
use crate::{
    Effort, File, Message, Part, Prompt, Reasoning, ResponseFormat, Sampling, Source, Speaker,
    Tool, ToolCall, ToolChoice, ToolResult, Untranslatable,
};

pub(super) fn read(body: &Value) -> Result<Prompt, Untranslatable> {
    if !body.each("functions").is_empty() {
        return Err(Untranslatable::new("functions", "`functions`, the older form of `tools`,"));
    }
    if !body["web_search_options"].is_null() {
        return Err(Untranslatable::new("web_search_options", "`web_search_options`"));
    }
    let stop = body.each("stop").iter().chain([&body["stop"]]).filter_map(Value::as_str);
    Ok(Prompt {
        messages: body.each("messages").iter().map(read_message).collect::<Result<_, _>>()?,
        tools: body
            .each("tools")
            .iter()
            .map(|tool| read_tool(tool, &tool["function"]))
            .collect::<Result<_, _>>()?,
        tool_choice: read_tool_choice(&body["tool_choice"], &body["tool_choice"]["function"])?,
        is_one_call_at_most: body["parallel_tool_calls"] == false,
        sampling: Sampling {
            temperature: body["temperature"].as_number().cloned(),
            top_p: body["top_p"].as_number().cloned(),
            stop: stop.map(str::to_owned).collect(),
        },
        format: read_format(&body["response_format"], &body["response_format"]["json_schema"]),
        effort: body.text("reasoning_effort").map(read_effort),
        cache_marker: body["cache_control"].clone(),
    })
}

/// `details` holds the schema, if `format` asks for one.
pub(super) fn read_format(format: &Value, details: &Value) -> Option<ResponseFormat> {
    match format.text("type")? {
        "text" => None,
        "json_schema" => Some(ResponseFormat::Schema {
            schema: details["schema"].clone(),
            is_strict: details["strict"] == true,
        }),
        _ => Some(ResponseFormat::Json),
    }
}

pub(super) fn read_effort(effort: &str) -> Effort {
    match effort {
        "none" => Effort::None,
        "minimal" | "low" => Effort::Low,
        "high" => Effort::High,
        "xhigh" => Effort::ExtraHigh,
        "max" => Effort::Highest,
        _ => Effort::Medium,
    }
}

/// `function` holds the name and the schema of `tool`.
pub(super) fn read_tool(tool: &Value, function: &Value) -> Result<Tool, Untranslatable> {
    let name = function.text("name").ok_or_else(|| {
        let kind = tool.text("type").unwrap_or_default();
        Untranslatable::new("tools", format_args!("a tool of the type `{kind:.64}`"))
    })?;
    let schema = Some(&function["parameters"]).filter(|schema| schema.is_object());
    Ok(Tool {
        name: name.to_owned(),
        description: function.text("description").map(str::to_owned),
        schema: schema.cloned().unwrap_or_else(|| json!({"type": "object"})),
        is_strict: function["strict"] == true,
        cache_marker: tool["cache_control"].clone(),
    })
}

/// `function` holds the name, if `choice` is of one tool.
pub(super) fn read_tool_choice(
    choice: &Value,
    function: &Value,
) -> Result<Option<ToolChoice>, Untranslatable> {
    Ok(Some(match (choice.as_str(), function.text("name")) {
        _ if choice.is_null() => return Ok(None),
        (Some("auto"), _) => ToolChoice::Auto,
        (Some("none"), _) => ToolChoice::None,
        (Some("required"), _) => ToolChoice::Required,
        (_, Some(name)) => ToolChoice::Named(name.to_owned()),
        _ => return Err(Untranslatable::new("tool_choice", "a `tool_choice` of that type")),
    }))
}

fn read_message(message: &Value) -> Result<Message, Untranslatable> {
    let speaker = speaker_of(message.text("role").unwrap_or_default());
    let mut parts: Vec<Part> = read_signed_reasoning(message).collect();
    for piece in value::items(&message["content"]) {
        parts.push(read_part(piece).ok_or_else(|| unreadable_part(piece))?);
        parts.extend(cache_marker(piece));
    }
    parts.extend(message.each("tool_calls").iter().map(|call| Part::ToolCall(read_call(call))));
    // The older form has no id, and so nothing could answer it as a call.
    if message["function_call"].is_object() {
        let call = read_call(&json!({"function": message["function_call"]}));
        parts.extend(Part::ToolCall(call).into_plain());
    }
    if let Some(id) = message.text("tool_call_id").filter(|_| speaker == Speaker::Tool) {
        let (markers, content): (Vec<_>, _) =
            parts.into_iter().partition(|part| matches!(part, Part::CacheMarker(_)));
        let result = ToolResult { id: id.to_owned(), parts: content, is_error: false };
        parts = [Part::ToolResult(result)].into_iter().chain(markers).collect();
    }
    parts.extend(cache_marker(message));
    Ok(Message { speaker, parts })
}

fn unreadable_part(part: &Value) -> Untranslatable {
    let what = match part.text("type") {
        Some("file") if part["file"]["file_id"].is_string() => "a file given by its id".to_owned(),
        Some("file") => "a file whose `file_data` is no `data:` URL".to_owned(),
        Some(kind) => format!("a content part of the type `{kind:.64}`, in this form,"),
        None => "a content part with no `type`".to_owned(),
    };
    Untranslatable::new("messages", what)
}

/// Chat has no cache markers, so clients borrow Anthropic's field.
fn cache_marker(holder: &Value) -> Option<Part> {
    holder.get("cache_control").filter(|marker| marker.is_object()).cloned().map(Part::CacheMarker)
}

/// Nor has it a place for signatures. `thinking_blocks` is LiteLLM's, which clients know.
fn read_signed_reasoning(message: &Value) -> impl Iterator<Item = Part> {
    message.each("thinking_blocks").iter().filter_map(Reasoning::of_block).map(Part::Reasoning)
}

pub(super) fn read_call(call: &Value) -> ToolCall {
    let function = &call["function"];
    ToolCall {
        id: call.text("id").unwrap_or_default().to_owned(),
        name: function.text("name").unwrap_or_default().to_owned(),
        arguments: match &function["arguments"] {
            Value::Null => String::new(),
            Value::String(json) => json.clone(),
            // Ollama and some gateways send them parsed.
            parsed => parsed.to_string(),
        },
    }
}

pub(super) fn read_part(part: &Value) -> Option<Part> {
    if let Some(text) = part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str()) {
        return Some(Part::Text(text.to_owned()));
    }
    let kind = part.text("type")?;
    let (detail, is_mp3) = (&part[kind], part[kind]["format"] == "mp3");
    Some(Part::File(match kind {
        "image_url" => {
            let file = File::at(detail.text("url").or(detail.as_str())?);
            File { media_type: file.media_type.or(Some("image/*".to_owned())), ..file }
        }
        "input_audio" => File {
            source: Source::Base64(detail.text("data")?.to_owned()),
            media_type: Some(if is_mp3 { "audio/mpeg" } else { "audio/wav" }.to_owned()),
            name: None,
        },
        "file" => File {
            name: detail.text("filename").map(str::to_owned),
            ..File::at(detail.text("file_data").filter(|data| data.starts_with("data:"))?)
        },
        _ => return None,
    }))
}
