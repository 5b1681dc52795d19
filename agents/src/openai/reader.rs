//! Reads a completion's first choice in the neutral form, with the reason why it ended.

use serde_json::Value;

use super::codec::read_part;
use crate::message::{Ending, Part, State, text_of};
use crate::sse::Parser;
use crate::value::{self, Edit, MAX_ANSWER_VALUES};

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

/// An answer, as far as it has come.
#[derive(Debug, Default)]
pub struct Reader {
    parts: Vec<Part>,
    /// The message of an error that came with the answer.
    error: Option<String>,
    refusal: String,
    /// The first reason for its end that is not a natural one.
    early_end: Option<String>,
    /// The first thing in it that has no neutral form.
    unreadable: Option<&'static str>,
}

impl Reader {
    /// A reader that has read all of `completion`.
    pub fn of_whole(completion: &[u8]) -> Self {
        let mut reader = Self::default();
        reader.read(completion);
        reader
    }

    /// Takes in some whole events of a stream, and returns what they add to the answer.
    pub fn read_events(&mut self, events: &[u8]) -> Vec<Part> {
        let mut added = Vec::new();
        // No event is larger than all of them, so this cannot fail.
        drop(Parser::new(events.len()).push(events, |event| {
            self.read(event.data).into_iter().for_each(|part| part.append_to(&mut added));
        }));
        added
    }

    fn read(&mut self, json: &[u8]) -> Vec<Part> {
        let Ok(reply) = value::parse(json, MAX_ANSWER_VALUES) else {
            self.unreadable.get_or_insert("an event that is not JSON");
            return Vec::new();
        };
        let choice = &reply["choices"][0];
        let output =
            if choice["delta"].is_object() { &choice["delta"] } else { &choice["message"] };
        if let Some(reason) = choice.text("finish_reason").filter(|reason| !is_natural(reason)) {
            self.early_end.get_or_insert_with(|| reason.to_owned());
        }
        let mut errors = [&reply["error"], &choice["error"]].into_iter();
        if let Some(message) = errors.find_map(|error| error.text("message").or(error.as_str())) {
            self.error = self.error.take().or(Some(message.to_owned()).filter(|m| !m.is_empty()));
        }
        self.refusal.extend(output.text("refusal"));
        if !output.each("tool_calls").is_empty() || output["function_call"].is_object() {
            self.unreadable.get_or_insert("a tool call");
        }
        if output["audio"].is_object() {
            self.unreadable.get_or_insert("audio");
        }
        let content = match &output["content"] {
            Value::Null => &[][..],
            Value::Array(pieces) => pieces,
            one => std::slice::from_ref(one),
        };
        let pieces = content.iter().chain(output.each("images"));
        let added: Vec<Part> = pieces.filter_map(|piece| self.read_piece(piece)).collect();
        added.iter().cloned().for_each(|part| part.append_to(&mut self.parts));
        added
    }

    fn read_piece(&mut self, piece: &Value) -> Option<Part> {
        if piece.text("type").is_some_and(|kind| REASONING_PARTS.contains(&kind)) {
            return None;
        }
        if let Some(refusal) = piece.text("refusal") {
            self.refusal.push_str(refusal);
            return None;
        }
        let Some(part) = read_part(piece) else {
            self.unreadable.get_or_insert("content of an unknown type");
            return None;
        };
        Some(part).filter(|part| !matches!(part, Part::Text(text) if text.is_empty()))
    }

    /// The answer so far, however it ended.
    pub fn text(&self) -> String {
        text_of(&self.parts)
    }

    /// The whole answer, which has failed if it was refused, cut or unreadable.
    pub fn finish(self) -> Ending {
        let Some(cause) = self.fault() else { return Ending::of(self.parts) };
        let written = self.text();
        let gap = if written.is_empty() { "" } else { ". It had written: " };
        Ending::text(State::Failed, format!("{cause}{gap}{written}"))
    }

    fn fault(&self) -> Option<String> {
        if let Some(message) = &self.error {
            return Some(format!("it reported an error: {message:.500}"));
        }
        Some(match (&self.early_end, self.unreadable) {
            _ if !self.refusal.is_empty() => format!("it gave a refusal: {}", self.refusal),
            (_, Some(what)) => format!("its answer holds {what}, which cannot be passed on"),
            (Some(reason), _) => {
                format!("its answer was cut short, with the reason `{reason:.64}`")
            }
            _ if self.parts.is_empty() => "its answer has no content".to_owned(),
            _ => return None,
        })
    }
}

fn is_natural(reason: &str) -> bool {
    reason.is_empty() || NATURAL_ENDS.iter().any(|natural| natural.eq_ignore_ascii_case(reason))
}

/// The text that some whole events of a stream add to its first choice.
pub fn streamed_text(events: &[u8]) -> String {
    text_of(&Reader::default().read_events(events))
}

/// The text of a completion's first choice.
pub fn completion_text(completion: &[u8]) -> Option<String> {
    let reader = Reader::of_whole(completion);
    (!reader.parts.is_empty()).then(|| reader.text())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn ending(message: Value, finish_reason: &str) -> Ending {
        let completion = json!({"choices": [{"message": message, "finish_reason": finish_reason}]});
        Reader::of_whole(completion.to_string().as_bytes()).finish()
    }

    #[test]
    fn reasoning_is_no_part_of_the_answer() {
        let content = json!([
            {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]},
            {"type": "text", "text": "Four"},
        ]);
        assert_eq!(
            ending(json!({"content": content}), "stop"),
            Ending::text(State::Completed, "Four")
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
            let Ending { state, parts, .. } = ending(message, reason);
            assert!(state == State::Failed && text_of(&parts).contains(cause), "{parts:?}");
        }
    }

    #[test]
    fn a_natural_end_does_not_undo_an_earlier_failure() {
        for (first, cause) in [
            (json!({"delta": {"content": "Half"}, "finish_reason": "length"}), "`length`"),
            (json!({"delta": {"content": "Half"}, "error": {"message": "boom"}}), "error: boom"),
        ] {
            let mut reader = Reader::default();
            for choice in [first, json!({"delta": {}, "finish_reason": "stop"})] {
                reader.read(json!({"choices": [choice]}).to_string().as_bytes());
            }
            let Ending { state, parts, .. } = reader.finish();
            assert!(state == State::Failed && text_of(&parts).contains(cause), "{parts:?}");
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
            let mut reader = Reader::default();
            prop_assert_eq!(text_of(&reader.read_events(events.as_bytes())), pieces.concat());
            prop_assert_eq!(reader.finish(), ending(json!({"content": pieces.concat()}), &reason));
        }
    }
}
