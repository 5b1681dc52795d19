//! Reads a response, or one event of its stream, in the neutral form.

use serde_json::Value;

use super::read_prompt::{read_call, read_reasoning};
use crate::value::Edit;
use crate::{Draft, Part, Reasoning, StopReason, ToolCall};

pub(super) fn read(output: &Value, draft: &mut Draft) {
    let Some(kind) = output.text("type").and_then(|kind| kind.strip_prefix("response.")) else {
        return read_response(output, draft);
    };
    // llama.cpp numbers no item, and sends them in order.
    let index = output["output_index"].as_u64();
    let item = &output["item"];
    let delta = output.text("delta").unwrap_or_default().to_owned();
    let reasoning = |text| Part::Reasoning(Reasoning { text, ..Reasoning::default() });
    match kind {
        "output_text.delta" => draft.add(None, Part::Text(delta)),
        "refusal.delta" => draft.add(None, Part::Refusal(delta)),
        "reasoning_summary_text.delta" | "reasoning_text.delta" => {
            draft.add(None, reasoning(delta))
        }
        "reasoning_summary_part.added" if output["summary_index"].as_u64() > Some(0) => {
            draft.add(None, reasoning("\n\n".to_owned()));
        }
        "function_call_arguments.delta" => {
            draft.add(index, Part::ToolCall(ToolCall { arguments: delta, ..ToolCall::default() }));
        }
        "output_item.added" if item["type"] == "message" => start_message(draft),
        "output_item.added" if item["type"] == "function_call" => {
            draft.add(
                index,
                Part::ToolCall(ToolCall { arguments: String::new(), ..read_call(item) }),
            );
        }
        // Some servers send a call's arguments only here.
        "output_item.done" if item["type"] == "function_call" => {
            let call = read_call(item);
            let has_arguments = |part: &Part| matches!(part, Part::ToolCall(known) if known.id == call.id && !known.arguments.is_empty());
            if !draft.parts().iter().rev().any(has_arguments) {
                draft.add(index, Part::ToolCall(call));
            }
        }
        "completed" | "incomplete" if draft.parts().is_empty() => {
            read_response(&output["response"], draft);
        }
        "completed" | "incomplete" => read_status(&output["response"], draft),
        _ => {}
    }
}

fn read_response(response: &Value, draft: &mut Draft) {
    for (index, item) in (0..).zip(response.each("output")) {
        match item.text("type") {
            Some("message") => {
                start_message(draft);
                item.each("content").iter().for_each(|part| read_part(part, draft));
            }
            Some("function_call") => draft.add(Some(index), Part::ToolCall(read_call(item))),
            Some("reasoning") => {
                let reasoning = read_reasoning(item);
                if reasoning != Reasoning::default() {
                    draft.add(Some(index), Part::Reasoning(reasoning));
                }
            }
            // The calls of the provider's own tools are steps on the way to the answer.
            _ => {}
        }
    }
    read_status(response, draft);
}

/// Other APIs have one message for an answer.
fn start_message(draft: &mut Draft) {
    if matches!(draft.parts().last(), Some(Part::Text(_))) {
        draft.add(None, Part::Text("\n\n".to_owned()));
    }
}

fn read_part(part: &Value, draft: &mut Draft) {
    match (part["text"].as_str(), part["refusal"].as_str()) {
        (Some(text), _) => draft.add(None, Part::Text(text.to_owned())),
        (_, Some(text)) => draft.add(None, Part::Refusal(text.to_owned())),
        _ => draft.note_unreadable("content of an unknown type"),
    }
}

fn read_status(response: &Value, draft: &mut Draft) {
    draft.note_error(response["error"].text("message").unwrap_or_default());
    draft.stop(match (response.text("status"), response["incomplete_details"].text("reason")) {
        (None | Some("completed"), _) => StopReason::End,
        (Some("incomplete"), None | Some("max_output_tokens")) => StopReason::Length,
        (_, Some("content_filter")) => StopReason::ContentFilter,
        (Some(status), reason) => StopReason::Other(reason.unwrap_or(status).to_owned()),
    });
}
