//! The neutral form of a request.

use std::fmt::Display;

use serde_json::{Number, Value};

use crate::{InvalidRequest, Message};

/// All that a request asks of a model, besides the model's name and the output cap.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prompt {
    /// The conversation, oldest message first.
    pub messages: Vec<Message>,
    /// The caller's tools.
    pub tools: Vec<Tool>,
    /// Which of them the model may or must call.
    pub tool_choice: Option<ToolChoice>,
    /// Whether the model may make only one call in a turn.
    pub is_one_call_at_most: bool,
    /// How the output is drawn.
    pub sampling: Sampling,
    /// The form of the answer, unless it is free text.
    pub format: Option<ResponseFormat>,
    /// How much the model should reason.
    pub effort: Option<Effort>,
    /// Asks that all of it be cached. As in [`Part::CacheMarker`](crate::Part::CacheMarker), or `null`.
    pub cache_marker: Value,
}

/// A tool that the caller runs.
#[derive(Debug, Clone, PartialEq)]
pub struct Tool {
    /// Its name.
    pub name: String,
    /// What it does.
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub schema: Value,
    /// Whether the provider must enforce that schema.
    pub is_strict: bool,
    /// As in [`Part::CacheMarker`](crate::Part::CacheMarker), or `null`.
    pub cache_marker: Value,
}

/// Which tools a model may or must call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ToolChoice {
    /// Any, or none.
    Auto,
    /// None.
    None,
    /// At least one.
    Required,
    /// This one.
    Named(String),
}

/// The sampling settings that the model APIs share.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sampling {
    /// The temperature.
    pub temperature: Option<Number>,
    /// The share of the probability that is sampled from.
    pub top_p: Option<Number>,
    /// The texts at which the model stops.
    pub stop: Vec<String>,
}

/// The form that an answer must have.
#[derive(Debug, Clone, PartialEq)]
pub enum ResponseFormat {
    /// Any JSON object.
    Json,
    /// JSON that matches a schema.
    Schema {
        /// The JSON Schema.
        schema: Value,
        /// Whether the provider must enforce it.
        is_strict: bool,
    },
}

/// How much a model should reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the levels")]
pub enum Effort {
    None,
    Low,
    Medium,
    High,
    ExtraHigh,
    Highest,
}

/// A piece of a request that has no neutral form, or none in the agent's protocol.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Untranslatable {
    param: &'static str,
    what: String,
}

impl Untranslatable {
    pub(crate) fn new(param: &'static str, what: impl ToString) -> Self {
        Self { param, what: what.to_string() }
    }

    pub(crate) fn refusal_for(self, agent: impl Display) -> InvalidRequest {
        InvalidRequest::of(
            self.param,
            format_args!("{} cannot be sent to an {agent} agent", self.what),
        )
    }
}
