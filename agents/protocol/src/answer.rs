//! The neutral form of an answer, whole and in pieces.

use std::borrow::Cow;

use serde_json::Value;

use crate::message::{Part, first_data, text_of};
use crate::value::{self, MAX_ANSWER_VALUES};

/// News of an answer that is under way.
#[derive(Debug, Clone, PartialEq)]
pub enum Delta {
    /// More of the answer.
    Part {
        /// Which of a model's parts this continues. A model may interleave its tool calls.
        index: usize,
        /// What it adds.
        part: Part,
    },
    /// A word on how the work is going, which is no part of the answer.
    Progress(String),
}

impl Delta {
    /// More of an answer whose parts come in order.
    pub fn part(part: Part) -> Self {
        Self::Part { index: 0, part }
    }
}

/// Why a model stopped writing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum StopReason {
    /// It had finished.
    #[default]
    End,
    /// It wrote this stop sequence.
    Sequence(String),
    /// It waits for the results of its tool calls.
    ToolCalls,
    /// It reached the output cap, or the end of its context.
    Length,
    /// Its provider stopped it.
    ContentFilter,
    /// A reason that Usher does not know, and so cannot call a success.
    Other(String),
}

impl StopReason {
    pub(crate) fn is_natural(&self) -> bool {
        matches!(self, Self::End | Self::Sequence(_))
    }

    /// Its name in messages, which is also chat's.
    pub fn name(&self) -> &str {
        match self {
            Self::End | Self::Sequence(_) => "stop",
            Self::ToolCalls => "tool_calls",
            Self::Length => "length",
            Self::ContentFilter => "content_filter",
            Self::Other(reason) => reason,
        }
    }
}

/// How an agent left a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AnswerState {
    /// It answered.
    #[default]
    Completed,
    /// It asked a question, and waits for the next turn.
    InputRequired,
    /// It could not, or would not, do the work.
    Failed,
}

/// The whole of an agent's answer.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answer {
    /// How it ended.
    pub state: AnswerState,
    /// The answer, the question or the cause of the failure.
    pub parts: Vec<Part>,
    /// The same answer as data, where the agent gave it in both forms.
    pub data: Option<Value>,
    /// Why a model stopped.
    pub stop: StopReason,
    /// How much of the output was reasoning, where the agent says.
    pub reasoning_tokens: u64,
}

impl Answer {
    /// An answer in words.
    pub fn text(state: AnswerState, text: impl Into<String>) -> Self {
        Self { state, parts: vec![Part::Text(text.into())], ..Self::default() }
    }

    /// A finished answer.
    pub fn of(parts: Vec<Part>) -> Self {
        Self { parts, ..Self::default() }
    }

    /// The answer as a stream, for one that arrived whole.
    pub fn deltas(&self) -> impl Iterator<Item = Delta> {
        let first = self.parts.iter().position(Part::is_plain);
        self.parts.iter().enumerate().map(move |(index, part)| match part {
            Part::Text(text) if first != Some(index) => {
                Delta::Part { index, part: Part::Text(format!("\n\n{text}")) }
            }
            part => Delta::Part { index, part: part.clone() },
        })
    }

    /// Whether it holds only what every protocol can carry.
    pub fn is_plain(&self) -> bool {
        self.stop.is_natural() && self.parts.iter().all(Part::is_plain)
    }

    /// Its data, if it came as data.
    pub fn given_data(&self) -> Option<&Value> {
        self.data.as_ref().or_else(|| first_data(&self.parts))
    }

    /// Its data, or else its text read as JSON. A model often puts that in a code fence.
    pub fn read_data(&self) -> Option<Cow<'_, Value>> {
        self.given_data().map(Cow::Borrowed).or_else(|| {
            let text = text_of(&self.parts);
            let read = |json: &str| value::parse(json.as_bytes(), MAX_ANSWER_VALUES).ok();
            let fenced = || read(text.split("```").nth(1)?.split_once('\n')?.1);
            read(&text).or_else(fenced).map(Cow::Owned)
        })
    }
}
