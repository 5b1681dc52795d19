//! Writes a Responses request from the neutral form.

use serde_json::{Value, json};

use crate::openai::write_prompt::write_effort;
use crate::value::Edit;
use crate::{
    Message, Part, Prompt, Request, ResponseFormat, Source, Speaker, Tool, ToolCall, ToolChoice,
    ToolResult, Untranslatable, text_of,
};

pub(super) fn write(prompt: &Prompt, request: &Request) -> Result<Value, Untranslatable> {
    if !prompt.sampling.stop.is_empty() {
        return Err(Untranslatable::new("stop", "a stop sequence"));
    }
    let is_system = |message: &&Message| message.speaker == Speaker::System;
    let (system, turns): (Vec<_>, Vec<_>) = prompt.messages.iter().partition(is_system);
    let mut input = Vec::new();
    turns.into_iter().try_for_each(|message| write_message(message, &mut input))?;
    let instructions: Vec<_> = system.iter().map(|message| text_of(&message.parts)).collect();

    // No caller of another API expects its provider to keep the conversation.
    let model = request.model.as_deref().unwrap_or("auto");
    let mut body = json!({"model": model, "input": input, "store": false});
    body.set("instructions", Some(instructions.join("\n\n")).filter(|text| !text.is_empty()));
    body.set("stream", request.stream.then_some(true));
    body.set("max_output_tokens", request.output_cap);
    if !prompt.tools.is_empty() {
        body.set("tools", prompt.tools.iter().map(write_tool).collect::<Value>());
        body.set("tool_choice", prompt.tool_choice.as_ref().map(write_tool_choice));
        body.set("parallel_tool_calls", prompt.is_one_call_at_most.then_some(false));
    }
    body.set("temperature", prompt.sampling.temperature.clone());
    body.set("top_p", prompt.sampling.top_p.clone());
    body.set("text", prompt.format.as_ref().map(|format| json!({"format": write_format(format)})));
    let effort = prompt.effort.and_then(write_effort);
    body.set("reasoning", effort.map(|effort| json!({"effort": effort})));
    Ok(body)
}

/// Here, unlike in chat, a tool is strict unless it says otherwise.
fn write_tool(tool: &Tool) -> Value {
    let Tool { name, description, schema, is_strict, .. } = tool;
    let mut written =
        json!({"type": "function", "name": name, "parameters": schema, "strict": is_strict});
    written.set("description", description.as_deref());
    written
}

fn write_tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Named(name) => json!({"type": "function", "name": name}),
        mode => crate::openai::write_prompt::write_tool_choice(mode),
    }
}

fn write_format(format: &ResponseFormat) -> Value {
    match format {
        ResponseFormat::Json => json!({"type": "json_object"}),
        ResponseFormat::Schema { schema, is_strict } => {
            json!({"type": "json_schema", "name": "answer", "schema": schema, "strict": is_strict})
        }
    }
}

fn write_message(message: &Message, input: &mut Vec<Value>) -> Result<(), Untranslatable> {
    for run in message.parts.chunk_by(|one, next| one.is_plain() && next.is_plain()) {
        input.push(match run {
            [Part::ToolCall(ToolCall { id, name, arguments })] => {
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
            }
            [Part::ToolResult(result)] => {
                let output = write_output(result)?;
                json!({"type": "function_call_output", "call_id": result.id, "output": output})
            }
            [other] if !other.is_plain() => continue,
            _ if message.speaker == Speaker::Agent => {
                let text = json!({"type": "output_text", "text": text_of(run), "annotations": []});
                json!({"type": "message", "role": "assistant", "content": [text]})
            }
            _ => json!({"type": "message", "role": "user", "content": write_parts(run)?}),
        });
    }
    Ok(())
}

fn write_output(result: &ToolResult) -> Result<Value, Untranslatable> {
    if result.parts.iter().any(|part| matches!(part, Part::File(_))) {
        return write_parts(&result.parts);
    }
    let label = if result.is_error { "Error: " } else { "" };
    Ok(format!("{label}{}", text_of(&result.parts)).into())
}

fn write_parts(parts: &[Part]) -> Result<Value, Untranslatable> {
    parts.iter().filter(|part| part.is_plain()).map(write_part).collect()
}

fn write_part(part: &Part) -> Result<Value, Untranslatable> {
    let Part::File(file) = part else {
        return Ok(json!({"type": "input_text", "text": part.as_text()}));
    };
    Ok(match &file.source {
        _ if file.is_image() => {
            json!({"type": "input_image", "image_url": file.url(), "detail": "auto"})
        }
        _ if file.kind().starts_with("audio/") => {
            return Err(Untranslatable::new("messages", "audio"));
        }
        Source::Url(url) => json!({"type": "input_file", "file_url": url}),
        Source::Base64(_) => {
            json!({"type": "input_file", "filename": file.name_or_usual(), "file_data": file.url()})
        }
    })
}
