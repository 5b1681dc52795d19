//! Reads a completion's or a chunk's first choice in the neutral form.

use serde_json::Value;

use super::read_prompt::{read_call, read_part};
use crate::value::{self, Edit};
use crate::{Draft, Part, Reasoning, StopReason};

/// What compatible servers call a natural end. Any other reason means that the answer is not whole.
const NATURAL_ENDS: [&str; 9] = [
    "stop",
    "stop_sequence",
    "end",
    "end_turn",
    "eos",
    "eos_token",
    "complete",
    "completed",
    "finished",
];
const REASONING_PARTS: [&str; 3] = ["reasoning", "redacted_thinking", "thinking"];

pub(super) fn read(reply: &Value, draft: &mut Draft) {
    let choice = &reply["choices"][0];
    let output = if choice["delta"].is_object() { &choice["delta"] } else { &choice["message"] };
    for error in [&reply["error"], &choice["error"]] {
        draft.note_error(error.text("message").or(error.as_str()).unwrap_or_default());
    }
    if let Some(text) = output.text("reasoning_content").or(output.text("reasoning")) {
        draft.add(
            None,
            Part::Reasoning(Reasoning { text: text.to_owned(), ..Reasoning::default() }),
        );
    }
    for piece in value::items(&output["content"]).iter().chain(output.each("images")) {
        read_piece(piece, draft);
    }
    draft.add(None, Part::Refusal(output.text("refusal").unwrap_or_default().to_owned()));
    for (position, call) in (0..).zip(output.each("tool_calls")) {
        if call["extra_content"].is_object() {
            draft.add_apart(Part::Reasoning(Reasoning::carrying(&call["extra_content"])));
        }
        draft
            .add(Some(call["index"].as_u64().unwrap_or(position)), Part::ToolCall(read_call(call)));
    }
    if output["function_call"].is_object() {
        draft.note_unreadable("a tool call");
    }
    if output["audio"].is_object() {
        draft.note_unreadable("audio");
    }
    if let Some(reason) = choice.text("finish_reason") {
        draft.stop(stop_reason(reason));
    }
}

fn read_piece(piece: &Value, draft: &mut Draft) {
    if piece.text("type").is_some_and(|kind| REASONING_PARTS.contains(&kind)) {
        return;
    }
    let refusal = piece.text("refusal").map(|text| Part::Refusal(text.to_owned()));
    match refusal.or_else(|| read_part(piece)) {
        Some(part) => draft.add(None, part),
        None => draft.note_unreadable("content of an unknown type"),
    }
}

fn stop_reason(reason: &str) -> StopReason {
    match reason {
        "tool_calls" => StopReason::ToolCalls,
        "length" => StopReason::Length,
        "content_filter" => StopReason::ContentFilter,
        _ if NATURAL_ENDS.iter().any(|natural| natural.eq_ignore_ascii_case(reason)) => {
            StopReason::End
        }
        _ => StopReason::Other(reason.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::openai::Chat;
    use crate::{Answer, AnswerState, Api, text_of};

    fn answer(message: Value, finish_reason: &str) -> Answer {
        let completion = json!({"choices": [{"message": message, "finish_reason": finish_reason}]});
        let mut draft = Draft::default();
        read(&completion, &mut draft);
        draft.finish_plain()
    }

    #[test]
    fn reasoning_is_no_part_of_the_answer() {
        let content = json!([
            {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]},
            {"type": "text", "text": "Four"},
        ]);
        assert_eq!(
            answer(json!({"content": content}), "stop"),
            Answer::text(AnswerState::Completed, "Four")
        );
    }

    #[test]
    fn only_a_whole_and_readable_answer_succeeds() {
        for (message, reason, cause) in [
            (json!({"content": null, "refusal": "No."}), "stop", "refusal: No."),
            (json!({"content": "Half"}), "length", "`length`. It had written: Half"),
            (json!({"content": ""}), "content_filter", "`content_filter`"),
            (json!({"content": null}), "stop", "no content"),
            (json!({"content": "", "reasoning_content": "hm"}), "stop", "no content"),
            (json!({"content": {"odd": 1}}), "stop", "unknown type"),
            (json!({"content": "a", "tool_calls": [{}]}), "tool_calls", "a tool call"),
        ] {
            let Answer { state, parts, .. } = answer(message, reason);
            assert!(state == AnswerState::Failed && text_of(&parts).contains(cause), "{parts:?}");
        }
    }

    #[test]
    fn a_natural_end_does_not_undo_an_earlier_failure() {
        for (first, cause) in [
            (json!({"delta": {"content": "Half"}, "finish_reason": "length"}), "`length`"),
            (json!({"delta": {"content": "Half"}, "error": {"message": "boom"}}), "error: boom"),
        ] {
            let mut draft = Draft::default();
            for choice in [first, json!({"delta": {}, "finish_reason": "stop"})] {
                read(&json!({"choices": [choice]}), &mut draft);
            }
            let Answer { state, parts, .. } = draft.finish_plain();
            assert!(state == AnswerState::Failed && text_of(&parts).contains(cause), "{parts:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_stream_reads_like_its_completion(
            pieces in prop::collection::vec(".{0,4}", 1..8),
            reason in "stop|length",
        ) {
            let chunks = pieces.iter().map(|text| json!({"delta": {"content": text}}));
            let last = json!({"delta": {}, "finish_reason": reason});
            let event = |choice| format!("data: {}\n\n", json!({"choices": [choice]}));
            let events: String = chunks.chain([last]).map(event).collect();
            let mut draft = Draft::default();
            (&Chat as &dyn Api).read_events(events.as_bytes(), &mut draft);
            prop_assert_eq!(draft.text(), pieces.concat());
            prop_assert_eq!(draft.finish_plain(), answer(json!({"content": pieces.concat()}), &reason));
        }
    }
}
