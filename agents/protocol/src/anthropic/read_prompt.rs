//! Reads a Messages request in the neutral form.

use serde_json::Value;

use super::request::speaker_of;
use crate::value::{self, Edit};
use crate::{
    Effort, File, Message, Part, Prompt, Reasoning, ResponseFormat, Sampling, Source, Speaker,
    Tool, ToolCall, ToolChoice, ToolResult, Untranslatable,
};

/// The thinking budgets, in tokens, from which reasoning counts as medium and as high.
const MEDIUM_BUDGET: u64 = 4096;
const HIGH_BUDGET: u64 = 16_384;

pub(super) fn read(body: &Value) -> Result<Prompt, Untranslatable> {
    if !body.each("mcp_servers").is_empty() {
        return Err(Untranslatable::new("mcp_servers", "`mcp_servers`"));
    }
    let system = Message { speaker: Speaker::System, parts: read_content(&body["system"])? };
    let mut messages = Vec::from_iter(Some(system).filter(|system| !system.parts.is_empty()));
    for message in body.each("messages") {
        let parts = read_content(&message["content"])?;
        let is_result = |part: &Part| matches!(part, Part::ToolResult(_));
        let (results, parts): (Vec<_>, Vec<_>) = parts.into_iter().partition(is_result);
        let says_more = results.is_empty() || parts.iter().any(Part::is_plain);
        if !results.is_empty() {
            messages.push(Message { speaker: Speaker::Tool, parts: results });
        }
        if says_more {
            let speaker = speaker_of(message.text("role").unwrap_or_default());
            messages.push(Message { speaker, parts });
        }
    }
    let choice = &body["tool_choice"];
    let format = body["output_config"].get("format").unwrap_or(&body["output_format"]);
    let stop = body.each("stop_sequences").iter().filter_map(Value::as_str);
    Ok(Prompt {
        messages,
        tools: body.each("tools").iter().map(read_tool).collect::<Result<_, _>>()?,
        tool_choice: choice.text("type").map(|kind| match kind {
            "none" => ToolChoice::None,
            "any" => ToolChoice::Required,
            "tool" => ToolChoice::Named(choice.text("name").unwrap_or_default().to_owned()),
            _ => ToolChoice::Auto,
        }),
        is_one_call_at_most: choice["disable_parallel_tool_use"] == true,
        sampling: Sampling {
            temperature: body["temperature"].as_number().cloned(),
            top_p: body["top_p"].as_number().cloned(),
            stop: stop.map(str::to_owned).collect(),
        },
        format: format
            .get("schema")
            .cloned()
            .map(|schema| ResponseFormat::Schema { schema, is_strict: false }),
        effort: read_effort(body),
        cache_marker: body["cache_control"].clone(),
    })
}

fn read_effort(body: &Value) -> Option<Effort> {
    let thinking = &body["thinking"];
    Some(match (body["output_config"].text("effort"), thinking["budget_tokens"].as_u64()) {
        _ if thinking["type"] == "disabled" => Effort::None,
        (Some("low"), _) | (None, Some(..MEDIUM_BUDGET)) => Effort::Low,
        (Some("high"), _) | (None, Some(HIGH_BUDGET..)) => Effort::High,
        (Some("xhigh"), _) => Effort::ExtraHigh,
        (Some("max"), _) => Effort::Highest,
        (None, None) => return None,
        _ => Effort::Medium,
    })
}

fn read_tool(tool: &Value) -> Result<Tool, Untranslatable> {
    let refuse = |what: &str| Untranslatable::new("tools", what);
    let name = match tool.text("type") {
        None | Some("custom") => {
            tool.text("name").ok_or_else(|| refuse("a tool with no `name`"))?
        }
        Some("function") => return Err(refuse("a tool in chat's form, with no `input_schema`,")),
        // Only Anthropic knows the schemas of the tools that it defines.
        Some(kind) => return Err(refuse(&format!("a tool of the type `{kind:.64}`"))),
    };
    Ok(Tool {
        name: name.to_owned(),
        description: tool.text("description").map(str::to_owned),
        schema: tool["input_schema"].clone(),
        is_strict: tool["strict"] == true,
        cache_marker: tool["cache_control"].clone(),
    })
}

fn read_content(content: &Value) -> Result<Vec<Part>, Untranslatable> {
    let mut parts = Vec::new();
    for block in value::items(content) {
        if block["type"] == "document" {
            parts.extend(read_caption(block));
        }
        parts.push(match block.text("type").unwrap_or_default() {
            _ if let Some(text) = block.as_str() => Part::Text(text.to_owned()),
            "tool_result" => Part::ToolResult(ToolResult {
                id: block.text("tool_use_id").unwrap_or_default().to_owned(),
                parts: read_content(&block["content"])?,
                is_error: block["is_error"] == true,
            }),
            _ => read_block(block).ok_or_else(|| unreadable_block(block))?,
        });
        let marker = block.get("cache_control").filter(|marker| marker.is_object());
        parts.extend(marker.cloned().map(Part::CacheMarker));
    }
    Ok(parts)
}

/// What a document's block says of it. An encoded one has its title as its name.
fn read_caption(document: &Value) -> Option<Part> {
    let title = document.text("title").filter(|_| document["source"]["type"] == "text");
    let lines: Vec<&str> = title.into_iter().chain(document.text("context")).collect();
    (!lines.is_empty()).then(|| Part::Text(lines.join("\n")))
}

fn unreadable_block(block: &Value) -> Untranslatable {
    let what = match block.text("type") {
        _ if block["source"]["type"] == "file" => "a file given by its id".to_owned(),
        Some(kind) => format!("a content block of the type `{kind:.64}`, in this form,"),
        None => "content that is neither text nor a block with a `type`".to_owned(),
    };
    Untranslatable::new("messages", what)
}

pub(super) fn read_block(block: &Value) -> Option<Part> {
    let text = |holder: &Value, key: &str| holder[key].as_str().map(str::to_owned);
    let source = &block["source"];
    let file = |place, usual_type: &str| {
        let media_type = text(source, "media_type").or(Some(usual_type.to_owned()));
        Part::File(File { source: place, media_type, name: text(block, "title") })
    };
    let usual_type = if block["type"] == "image" { "image/*" } else { "application/pdf" };
    Some(match (block.text("type")?, source.text("type")) {
        ("text", _) => Part::Text(text(block, "text")?),
        ("image" | "document", Some("base64")) => {
            file(Source::Base64(text(source, "data")?), usual_type)
        }
        ("image" | "document", Some("url")) => file(Source::Url(text(source, "url")?), usual_type),
        ("document", Some("text")) => Part::Text(text(source, "data")?),
        ("tool_use", _) => Part::ToolCall(ToolCall {
            id: text(block, "id")?,
            name: text(block, "name")?,
            arguments: block["input"].to_string(),
        }),
        _ => Part::Reasoning(Reasoning::of_block(block)?),
    })
}
