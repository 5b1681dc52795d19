//! What a request says of earlier responses, and the same request with them written out.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::request::{decode, items};
use crate::{InvalidRequest, JsonBody, Request, json};

/// The part of a request that is Usher's to carry out, and never its agent's.
#[derive(Debug)]
pub struct Continuation {
    /// The id of the response that it follows.
    pub previous: Option<String>,
    /// Whether its caller will come back for the response.
    pub is_background: bool,
    /// Whether its response is to be kept.
    pub is_stored: bool,
    /// Its own items. A bare text has become a message.
    pub input: Vec<Box<RawValue>>,
}

impl Continuation {
    /// That of a Responses request.
    pub fn of(body: &JsonBody) -> Result<Self, InvalidRequest> {
        let as_item = |item: &RawValue| match item.get() {
            text if text.starts_with('"') => {
                RawValue::from_string(format!(r#"{{"role":"user","content":{text}}}"#))
            }
            _ => Ok(item.to_owned()),
        };
        let input = items(body)?.into_iter().map(as_item).collect::<Result<_, _>>();
        let continuation = Self {
            previous: body.text("previous_response_id")?.filter(|id| !id.is_empty()),
            is_background: body.parsed("background", "true or false")?.unwrap_or(false),
            is_stored: body.parsed("store", "true or false")?.unwrap_or(true),
            input: input.map_err(InvalidRequest::new)?,
        };
        if continuation.is_background && !continuation.is_stored {
            return Err(InvalidRequest::of(
                "store",
                "a response in the `background` must be stored",
            ));
        }
        Ok(continuation)
    }
}

/// The id of the item that `item` stands for, if it is only a reference.
pub fn referenced_id(item: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Reference {
        #[serde(rename = "type")]
        kind: Option<String>,
        id: String,
    }
    let reference: Reference = json::parsed(Some(item))?;
    reference.kind.is_none_or(|kind| kind == "item_reference").then_some(reference.id)
}

/// The request of `body` with `input` as its whole conversation, and `model` if that is given. One that is to run in the
/// background is not streamed.
pub fn with_input<'a>(
    body: &JsonBody,
    input: impl Iterator<Item = &'a RawValue>,
    model: Option<&str>,
    is_background: bool,
) -> Result<Request, InvalidRequest> {
    let mut first =
        format!(r#""input":[{}]"#, input.map(RawValue::get).collect::<Vec<_>>().join(","));
    let mut removed = vec!["input", "previous_response_id", "background"];
    if let Some(model) = model {
        first += &format!(r#","model":{}"#, Value::from(model));
        removed.push("model");
    }
    // It is the default, and some providers that keep nothing refuse to be told so.
    if body.tree("store") == true {
        removed.push("store");
    }
    if is_background {
        removed.extend(["stream", "stream_options"]);
    }
    decode(body.rebuilt(&first, &removed))
}
