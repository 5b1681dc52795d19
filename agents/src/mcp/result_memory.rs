//! Counts a result against its call's memory before rmcp decodes it.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, GetExtensions, JsonRpcMessage, RequestId};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::task::block_in_place;
use usher_protocol::memory::{Overflow, UNCOUNTED_BYTES, answer_footprint};
use usher_protocol::value::well_formed;

use super::tap::{Tap, is_same_id};

/// The code of the error that takes the place of a result for which there is no room.
pub(super) const NO_ROOM: i32 = -31507;
/// A larger message is dropped unless it is the result of a call that is waiting.
const MAX_OTHER_FOOTPRINT: u64 = 64 << 20;

/// rmcp reads on tasks of its own. For a large `message`, the thread first hands its other tasks
/// to another.
pub(super) fn without_stalling<T>(message: &[u8], read: impl FnOnce() -> T) -> T {
    if message.len() as u64 > UNCOUNTED_BYTES { block_in_place(read) } else { read() }
}

pub(super) fn no_room_error(id: &RequestId, overflow: Overflow) -> String {
    let error = json!({"code": NO_ROOM, "message": overflow.to_string()});
    json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string()
}

/// The calls on a transport that brings all their results on one stream.
#[derive(Clone, Default)]
pub(super) struct WaitingCalls(Arc<Mutex<Vec<(RequestId, Tap)>>>);

impl WaitingCalls {
    pub(super) fn note(&self, message: &ClientJsonRpcMessage) {
        if let JsonRpcMessage::Request(sent) = message
            && let Some(tap) = sent.request.extensions().get::<Tap>()
        {
            let mut calls = self.0.lock();
            calls.retain(|(_, tap)| !tap.messages.is_closed());
            calls.push((sent.id.clone(), tap.clone()));
        }
    }

    /// What to decode: `message`, an error in its place, or nothing.
    pub(super) fn admit<'a>(&self, message: &'a [u8]) -> Cow<'a, [u8]> {
        #[derive(Deserialize)]
        struct Envelope {
            id: RequestId,
            method: Option<IgnoredAny>,
        }
        let footprint = answer_footprint(message);
        if footprint <= UNCOUNTED_BYTES {
            return well_formed(message);
        }
        let result = serde_json::from_slice::<Envelope>(message).ok();
        let call = result.filter(|sent| sent.method.is_none()).and_then(|sent| {
            let calls = self.0.lock();
            let (id, tap) = calls.iter().find(|(id, _)| is_same_id(id, &sent.id))?;
            Some((id.clone(), tap.memory.upgrade()?))
        });
        match call.map(|(id, memory)| (id, memory.reserve_for_answer(footprint))) {
            Some((id, Err(overflow))) => no_room_error(&id, overflow).into_bytes().into(),
            None if footprint > MAX_OTHER_FOOTPRINT => Cow::default(),
            _ => well_formed(message),
        }
    }
}
