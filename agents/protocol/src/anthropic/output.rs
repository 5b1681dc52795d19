//! Reads a message, or one event of its stream, in the neutral form.

use serde_json::Value;

use super::read_prompt::read_block;
use crate::value::Edit;
use crate::{Draft, Part, Reasoning, StopReason, ToolCall};

pub(super) fn read(output: &Value, draft: &mut Draft) {
    let index = output["index"].as_u64().unwrap_or_default();
    match output.text("type") {
        Some("content_block_start") => match read_block(&output["content_block"]) {
            // Its `input` is a placeholder for the pieces that follow.
            Some(Part::ToolCall(call)) if call.arguments == "{}" => {
                add(
                    index,
                    Some(Part::ToolCall(ToolCall { arguments: String::new(), ..call })),
                    draft,
                );
            }
            part => add(index, part, draft),
        },
        Some("content_block_delta") => read_delta(index, &output["delta"], draft),
        Some("content_block_stop") => {
            if matches!(draft.part(index), Some(Part::ToolCall(call)) if call.arguments.is_empty())
            {
                add(index, Some(more_arguments("{}")), draft);
            }
        }
        Some("message_delta") => read_stop(&output["delta"], draft),
        _ => {
            for (index, block) in (0..).zip(output.each("content")) {
                add(index, read_block(block), draft);
            }
            read_stop(output, draft);
        }
    }
}

fn add(index: u64, part: Option<Part>, draft: &mut Draft) {
    match part {
        // Citations cut one text into many blocks.
        Some(text @ Part::Text(_)) => draft.add(None, text),
        Some(part) => draft.add(Some(index), part),
        None => draft.note_unreadable("content of an unknown type"),
    }
}

fn more_arguments(json: &str) -> Part {
    Part::ToolCall(ToolCall { arguments: json.to_owned(), ..ToolCall::default() })
}

fn read_delta(index: u64, delta: &Value, draft: &mut Draft) {
    let text = |key: &str| delta.text(key).unwrap_or_default().to_owned();
    let part = match delta.text("type") {
        Some("text_delta") => Part::Text(text("text")),
        Some("input_json_delta") if draft.part(index).is_some() => {
            more_arguments(&text("partial_json"))
        }
        Some("thinking_delta" | "signature_delta") => Part::Reasoning(Reasoning {
            text: text("thinking"),
            signature: text("signature"),
            is_redacted: false,
        }),
        _ => return,
    };
    add(index, Some(part), draft);
}

fn read_stop(holder: &Value, draft: &mut Draft) {
    let Some(reason) = holder.text("stop_reason") else { return };
    draft.stop(match reason {
        "end_turn" => StopReason::End,
        "stop_sequence" => {
            StopReason::Sequence(holder.text("stop_sequence").unwrap_or_default().to_owned())
        }
        "tool_use" => StopReason::ToolCalls,
        "max_tokens" | "model_context_window_exceeded" => StopReason::Length,
        "refusal" => StopReason::ContentFilter,
        _ => StopReason::Other(reason.to_owned()),
    });
}
