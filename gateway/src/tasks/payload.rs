//! Requests and answers, each stored once under its hash.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use usher_agents::Meter;
use usher_agents::a2a::{Reader, Told};
use usher_agents::mcp::read_result;
use usher_agents::message::{Ending, Part};
use usher_agents::value::Edit;

use crate::gateway::Gateway;
use crate::notes::{bounded, unreadable};
use crate::path::{Error, Native, Order, Request};

#[derive(Clone)]
pub(crate) struct Payload {
    pub(crate) hash: String,
    pub(crate) json: Bytes,
}

impl Payload {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        Self::from_json(serde_json::to_vec(value).unwrap_or_default().into())
    }

    pub(crate) fn from_json(json: Bytes) -> Self {
        Self { hash: hex::encode(Sha256::digest(&json)), json }
    }

    pub(crate) fn of_ending(ending: Ending) -> Self {
        Self::of(&Content::from(ending))
    }

    pub(crate) fn of_text(text: String) -> Self {
        Self::of_ending(Ending::of(vec![Part::Text(text)]))
    }

    pub(crate) fn ending(&self) -> Ending {
        serde_json::from_slice(&self.json).map(Content::into_ending).unwrap_or_default()
    }

    pub(crate) async fn load<T: DeserializeOwned>(
        gateway: &Gateway,
        hash: &str,
    ) -> Result<T, Error> {
        let json = bounded(gateway.store.payload(hash.to_owned())).await?;
        let read = json.and_then(|json| serde_json::from_slice(&json).ok());
        read.ok_or_else(|| unreadable("request or answer", hash))
    }
}

/// A message in the form that it came in, so that it is not kept in two.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Content {
    Neutral {
        parts: Vec<Part>,
        data: Option<Value>,
    },
    /// A chat completion.
    Chat(Value),
    /// A tool's result.
    Tool(Value),
    /// An A2A send's result.
    A2a(Value),
    Request(Box<Order>),
}

impl From<Ending> for Content {
    fn from(Ending { parts, data, .. }: Ending) -> Self {
        Self::Neutral { parts, data }
    }
}

impl Content {
    pub(crate) async fn load(gateway: &Gateway, hash: &str) -> Result<Self, Error> {
        Payload::load(gateway, hash).await
    }

    /// In the neutral form. Its state says nothing.
    pub(crate) fn into_ending(self) -> Ending {
        match self {
            Self::Neutral { parts, data } => Ending { data, ..Ending::of(parts) },
            Self::Chat(completion) => {
                let message = &completion["choices"][0]["message"];
                let listed = message.each("content").iter().filter(|part| part["type"] == "text");
                let listed = listed.filter_map(|part| part.text("text"));
                let whole = message.text("content").or(message.text("refusal"));
                let text: String = whole.into_iter().chain(listed).collect();
                Ending::of(Vec::from_iter((!text.is_empty()).then_some(Part::Text(text))))
            }
            Self::Tool(result) => read_result(&result, &mut Meter::default()),
            Self::A2a(result) => Reader::ending_of(&result, Told::default()).unwrap_or_default().0,
            Self::Request(order) => {
                Ending::of(order.into_request().and_then(|sent| sent.input()).unwrap_or_default())
            }
        }
    }

    pub(crate) fn into_request(self) -> Result<Request, Error> {
        match self {
            Self::Request(order) => order.into_request(),
            other => Request::message(other.into_ending().parts, None, false, Native::Ask, None),
        }
    }
}
