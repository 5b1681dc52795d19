//! Puts a model's answer together from its pieces, and decides whether it is whole.

use std::collections::HashMap;

use crate::message::{Part, text_of};
use crate::value::{self, MAX_ANSWER_VALUES};
use crate::{Answer, AnswerState, Delta, StopReason};

/// An answer, as far as it has come.
#[derive(Debug, Default)]
pub struct Draft {
    parts: Vec<Part>,
    /// The position in `parts` of each index that the agent has used.
    positions: HashMap<u64, usize>,
    deltas: Vec<Delta>,
    stop: StopReason,
    /// The message of an error that came with the answer.
    error: Option<String>,
    /// The first thing in it that has no neutral form.
    unreadable: Option<&'static str>,
}

impl Draft {
    /// Adds a piece to the part that the agent calls `key` or, with no key, to the last part. A
    /// piece of another kind starts a new part.
    pub(crate) fn add(&mut self, key: Option<u64>, mut piece: Part) {
        if matches!(&piece, Part::Text(text) | Part::Refusal(text) if text.is_empty()) {
            return;
        }
        let known = match key {
            Some(key) => self.positions.get(&key).copied(),
            None => self.parts.len().checked_sub(1),
        };
        let index = known.filter(|index| extend(&mut self.parts[*index], &mut piece));
        let index = index.unwrap_or_else(|| {
            let index = self.parts.len();
            if let Part::ToolCall(call) = &mut piece
                && call.id.is_empty()
            {
                call.id = format!("call_{index}");
            }
            self.positions.extend(key.map(|key| (key, index)));
            self.parts.push(piece.clone());
            index
        });
        self.deltas.push(Delta::Part { index, part: piece });
    }

    /// Adds a part that continues no other.
    pub(crate) fn add_apart(&mut self, part: Part) {
        self.deltas.push(Delta::Part { index: self.parts.len(), part: part.clone() });
        self.parts.push(part);
    }

    pub(crate) fn part(&self, key: u64) -> Option<&Part> {
        self.parts.get(*self.positions.get(&key)?)
    }

    pub(crate) fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// A natural end does not undo an earlier reason.
    pub(crate) fn stop(&mut self, reason: StopReason) {
        if self.stop.is_natural() {
            self.stop = reason;
        }
    }

    pub(crate) fn note_error(&mut self, message: &str) {
        if self.error.is_none() && !message.is_empty() {
            self.error = Some(message.to_owned());
        }
    }

    pub(crate) fn note_unreadable(&mut self, what: &'static str) {
        self.unreadable.get_or_insert(what);
    }

    /// What was added since this was last called.
    pub fn take_deltas(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.deltas)
    }

    /// The text so far, however the answer ended.
    pub fn text(&self) -> String {
        text_of(&self.parts)
    }

    /// The answer as it was written, whether or not it is whole.
    pub fn into_unchecked(self) -> Answer {
        Answer { stop: self.stop, ..Answer::of(self.parts) }
    }

    /// The answer for a caller of a model API, which can be told of a cut or a refusal.
    pub fn finish(mut self) -> Answer {
        let mut calls = self.parts.iter().filter_map(|part| match part {
            Part::ToolCall(call) => Some(call.arguments.trim()),
            _ => None,
        });
        let is_object = |json: &str| {
            value::parse(json.as_bytes(), MAX_ANSWER_VALUES).is_ok_and(|tree| tree.is_object())
        };
        let has_calls = calls.clone().next().is_some();
        if self.stop != StopReason::Length && calls.any(|json| !json.is_empty() && !is_object(json))
        {
            self.note_unreadable("a tool call whose arguments are not a JSON object");
        }
        // Some servers end a tool call with a plain `stop`.
        if has_calls {
            self.stop(StopReason::ToolCalls);
        }
        let is_unknown = matches!(self.stop, StopReason::Other(_));
        match self.fault(None).filter(|_| is_unknown || self.is_broken()) {
            Some(cause) => self.fail(&cause),
            None => self.into_unchecked(),
        }
    }

    /// The answer for any other caller. It has failed if it was refused, cut or unreadable.
    pub fn finish_plain(mut self) -> Answer {
        let mut refusal = None;
        for part in std::mem::take(&mut self.parts) {
            match part {
                Part::Refusal(text) => refusal.get_or_insert_with(String::new).push_str(&text),
                Part::ToolCall(_) => self.note_unreadable("a tool call"),
                part if part.is_plain() => part.append_to(&mut self.parts),
                _ => {}
            }
        }
        let emptiness = || self.parts.is_empty().then(|| "its answer has no content".to_owned());
        match self.fault(refusal).or_else(emptiness) {
            Some(cause) => self.fail(&cause),
            None => Answer::of(self.parts),
        }
    }

    fn is_broken(&self) -> bool {
        self.error.is_some() || self.unreadable.is_some()
    }

    fn fault(&self, refusal: Option<String>) -> Option<String> {
        Some(match (&self.error, refusal, self.unreadable) {
            (Some(message), ..) => format!("it reported an error: {message:.500}"),
            (_, Some(refusal), _) => format!("it gave a refusal: {refusal}"),
            (.., Some(what)) => format!("its answer holds {what}, which cannot be passed on"),
            _ if self.stop.is_natural() => return None,
            _ => format!("its answer was cut short, with the reason `{:.64}`", self.stop.name()),
        })
    }

    fn fail(&self, cause: &str) -> Answer {
        let written = self.text();
        let gap = if written.is_empty() { "" } else { ". It had written: " };
        Answer::text(AnswerState::Failed, format!("{cause}{gap}{written}"))
    }
}

/// Returns false if `piece` does not continue `part`. Otherwise `piece` keeps only what is new.
fn extend(part: &mut Part, piece: &mut Part) -> bool {
    match (part, piece) {
        (Part::Text(text), Part::Text(more)) | (Part::Refusal(text), Part::Refusal(more)) => {
            text.push_str(more);
        }
        (Part::Reasoning(known), Part::Reasoning(more)) => {
            known.text.push_str(&more.text);
            known.signature.push_str(&more.signature);
        }
        // Gemini gives each of its calls the index 0, and others repeat the id in every piece.
        (Part::ToolCall(call), Part::ToolCall(more))
            if more.id.is_empty() || more.id == call.id =>
        {
            more.id.clear();
            if call.name.is_empty() {
                call.name.clone_from(&more.name);
            } else {
                more.name.clear();
            }
            call.arguments.push_str(&more.arguments);
        }
        _ => return false,
    }
    true
}
