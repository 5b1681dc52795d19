//! Reads a Responses request in the neutral form.

use serde_json::Value;

use super::{OWN_ITEM, REDACTED, SIGNED};
use crate::openai::message::speaker_of;
use crate::openai::read_prompt::{read_effort, read_format, read_tool, read_tool_choice};
use crate::value::{self, Edit};
use crate::{
    File, Message, Part, Prompt, Reasoning, Sampling, Speaker, Tool, ToolCall, ToolResult,
    Untranslatable,
};

pub(super) fn read(body: &Value) -> Result<Prompt, Untranslatable> {
    if !body["prompt"].is_null() {
        return Err(Untranslatable::new("prompt", "a stored `prompt`"));
    }
    let mut messages = Vec::from_iter(body.text("instructions").map(Message::system));
    for item in value::items(&body["input"]) {
        messages.push(read_item(item)?);
    }
    messages.retain(|message| message.speaker != Speaker::Agent || !message.parts.is_empty());
    let format = &body["text"]["format"];
    Ok(Prompt {
        messages,
        tools: body.each("tools").iter().map(read_function).collect::<Result<_, _>>()?,
        tool_choice: read_tool_choice(&body["tool_choice"], &body["tool_choice"])?,
        is_one_call_at_most: body["parallel_tool_calls"] == false,
        sampling: Sampling {
            temperature: body["temperature"].as_number().cloned(),
            top_p: body["top_p"].as_number().cloned(),
            stop: Vec::new(),
        },
        format: read_format(format, format),
        effort: body["reasoning"].text("effort").map(read_effort),
        cache_marker: body["cache_control"].clone(),
    })
}

fn read_function(tool: &Value) -> Result<Tool, Untranslatable> {
    read_tool(tool, if tool["type"] == "function" { tool } else { &Value::Null })
}

fn read_item(item: &Value) -> Result<Message, Untranslatable> {
    let (speaker, parts) = match item.text("type").unwrap_or("message") {
        _ if item.is_string() => (Speaker::User, read_content(item)?),
        "message" => {
            let role =
                item.text("role").ok_or_else(|| refuse("an item with no `type` or `role`"))?;
            (speaker_of(role), read_content(&item["content"])?)
        }
        "function_call" => (Speaker::Agent, vec![Part::ToolCall(read_call(item))]),
        "function_call_output" => {
            let id = item.text("call_id").unwrap_or_default().to_owned();
            let result = ToolResult { id, parts: read_content(&item["output"])?, is_error: false };
            (Speaker::Tool, vec![Part::ToolResult(result)])
        }
        // A provider's own reasoning is of no use to any other, which may refuse it.
        "reasoning" if item.text("id").is_some_and(|id| !id.contains(OWN_ITEM)) => {
            (Speaker::Agent, Vec::new())
        }
        "reasoning" => (Speaker::Agent, vec![Part::Reasoning(read_reasoning(item))]),
        kind => return Err(refuse(format_args!("an item of the type `{kind:.64}`"))),
    };
    Ok(Message { speaker, parts })
}

fn refuse(what: impl ToString) -> Untranslatable {
    Untranslatable::new("input", what)
}

pub(super) fn read_call(item: &Value) -> ToolCall {
    let text = |key| item.text(key).unwrap_or_default().to_owned();
    ToolCall { id: text("call_id"), name: text("name"), arguments: text("arguments") }
}

/// Only a signature that Usher wrapped is kept. A provider's own is of no use to any other.
pub(super) fn read_reasoning(item: &Value) -> Reasoning {
    let pieces =
        [item.each("content"), item.each("summary")].into_iter().find(|all| !all.is_empty());
    let texts: Vec<_> =
        pieces.into_iter().flatten().filter_map(|piece| piece.text("text")).collect();
    let sealed = item.text("encrypted_content").unwrap_or_default();
    let redacted = sealed.strip_prefix(REDACTED);
    Reasoning {
        text: texts.join("\n\n"),
        signature: redacted.or(sealed.strip_prefix(SIGNED)).unwrap_or_default().to_owned(),
        is_redacted: redacted.is_some(),
    }
}

fn read_content(content: &Value) -> Result<Vec<Part>, Untranslatable> {
    value::items(content).iter().map(read_part).collect()
}

fn read_part(part: &Value) -> Result<Part, Untranslatable> {
    if let Some(text) = part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str()) {
        return Ok(Part::Text(text.to_owned()));
    }
    let kind = part.text("type").unwrap_or_default();
    let (url, usual_type) = match kind {
        _ if part["file_id"].is_string() => return Err(refuse("a file given by its id")),
        "input_image" => (part.text("image_url"), "image/*"),
        "input_file" => {
            let data = part.text("file_data").filter(|data| data.starts_with("data:"));
            (data.or(part.text("file_url")), "application/pdf")
        }
        _ => (None, ""),
    };
    let unreadable =
        || refuse(format_args!("a content part of the type `{kind:.64}`, in this form,"));
    let File { source, media_type, .. } = File::at(url.ok_or_else(unreadable)?);
    Ok(Part::File(File {
        source,
        media_type: media_type.or(Some(usual_type.to_owned())),
        name: part.text("filename").map(str::to_owned),
    }))
}
