//! What a task's payloads hold: its requests, answers and questions.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use usher_pipeline::{Error, Failure, Services, StoredRequest, Turn, bounded, unreadable};
use usher_protocol::a2a::{Reader, Told};
use usher_protocol::mcp::read_result;
use usher_protocol::openai::Chat;
use usher_protocol::{Answer, AnswerState, Api, Draft, Meter, Part, api_named};
use usher_store::{Payload, TaskState};

use crate::record::Task;

/// A message in the form that it came in, so that it is not kept in two.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Neutral {
        parts: Vec<Part>,
        data: Option<Value>,
    },
    /// A chat completion.
    Chat(Value),
    /// The whole reply of any other model API.
    Model {
        api: String,
        reply: Value,
    },
    /// A tool's result.
    Tool(Value),
    /// An A2A send's result.
    A2a(Value),
    Request(Box<StoredRequest>),
}

impl From<Answer> for Content {
    fn from(Answer { parts, data, .. }: Answer) -> Self {
        Self::Neutral { parts, data }
    }
}

impl Content {
    pub async fn load(services: &Services, hash: &str) -> Result<Self, Error> {
        load_payload(services, hash).await
    }

    pub(crate) fn of_reply(api: &dyn Api, reply: Value) -> Self {
        match api.name() {
            name if name == Chat.name() => Self::Chat(reply),
            name => Self::Model { api: name.to_owned(), reply },
        }
    }

    /// A model's reply as it was written, with its refusal and the reason why it stopped.
    pub(crate) fn read_reply(&self) -> Option<Answer> {
        let mut draft = Draft::default();
        match self {
            Self::Chat(reply) => Chat.read_output(reply, &mut draft),
            Self::Model { api, reply } => api_named(api)?.read_output(reply, &mut draft),
            _ => return None,
        }
        Some(draft.into_unchecked())
    }

    /// In the neutral form. Its state says nothing.
    pub fn into_answer(self) -> Answer {
        match self {
            Self::Neutral { parts, data } => Answer { data, ..Answer::of(parts) },
            Self::Chat(_) | Self::Model { .. } => words_of(self.read_reply().unwrap_or_default()),
            Self::Tool(result) => read_result(&result, &mut Meter::default()),
            Self::A2a(result) => Reader::answer_of(&result, Told::default()).unwrap_or_default().0,
            Self::Request(stored) => {
                Answer::of(stored.into_turn().and_then(|turn| turn.input()).unwrap_or_default())
            }
        }
    }

    pub(crate) fn into_turn(self) -> Result<Turn, Error> {
        match self {
            Self::Request(stored) => stored.into_turn(),
            other => Ok(Turn::internal(other.into_answer().parts, None)),
        }
    }
}

/// What a model wrote for its reader, as one text.
fn words_of(reply: Answer) -> Answer {
    let words = reply.parts.into_iter().filter_map(|part| match part {
        Part::Text(text) | Part::Refusal(text) => Some(text),
        _ => None,
    });
    Answer::of(words.reduce(|text, more| text + &more).map(Part::Text).into_iter().collect())
}

pub(crate) fn answer_payload(answer: Answer) -> Payload {
    Payload::of(&Content::from(answer))
}

pub(crate) fn text_payload(text: String) -> Payload {
    answer_payload(Answer::of(vec![Part::Text(text)]))
}

pub(crate) fn answer_in(payload: &Payload) -> Answer {
    serde_json::from_slice(&payload.json).map(Content::into_answer).unwrap_or_default()
}

pub(crate) async fn load_payload<T: DeserializeOwned>(
    services: &Services,
    hash: &str,
) -> Result<T, Error> {
    let json = bounded(services.store.payload(hash.to_owned())).await?;
    let read = json.and_then(|json| serde_json::from_slice(&json).ok());
    read.ok_or_else(|| unreadable("request or answer", hash))
}

/// What a task that is no longer active has to say.
pub(crate) async fn load_answer(services: &Services, task: &Task) -> Result<Answer, Error> {
    let state = match (task.state(), &task.outcome.error) {
        (TaskState::Failed | TaskState::Rejected, Some(failure)) => {
            return Err(failure.clone().into());
        }
        (state, _) if state.is_paused() => AnswerState::InputRequired,
        _ => AnswerState::Completed,
    };
    let canceled = || Failure::new(409, "stopped", "the task was cancelled");
    let output = task.outcome.output.as_ref().ok_or_else(canceled)?;
    Ok(Answer { state, ..Content::load(services, output).await?.into_answer() })
}
