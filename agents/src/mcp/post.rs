//! Posts one call to a server. rmcp's own client would hide the status of a reply that holds a
//! JSON-RPC error, and most of its advice on retrying.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderName, StatusCode, header};
use reqwest::{RequestBuilder, Response};
use rmcp::model::{ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{SseError, StreamableHttpPostResponse as Posted};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use usher_policies::backend::AgentCredentials;
use usher_protocol::memory::{Overflow, answer_footprint};
use usher_protocol::value::{Edit, well_formed};
use usher_protocol::{AgentError, Refusal, as_error_object};

use super::ServerMessage;
use super::http::{Error, carry};
use super::result_memory::{no_room_error, without_stalling};
use super::tap::{Tap, WRONG_ID, is_same_id, wrong_id_error};
use crate::Notice;
use crate::http::RETRY_HEADERS;

const SESSION_HEADER: &str = "mcp-session-id";
const MAX_ERROR_BYTES: usize = 64 << 10;

pub(super) struct Post<'a> {
    pub(super) id: RequestId,
    pub(super) tap: Tap,
    pub(super) session: Option<Arc<str>>,
    pub(super) credentials: &'a AgentCredentials,
    /// The most that a whole reply, or one event of a stream, may hold.
    pub(super) max_bytes: usize,
}

impl Post<'_> {
    pub(super) async fn send(
        self,
        request: RequestBuilder,
        mut headers: HeaderMap,
    ) -> Result<Posted, Error> {
        headers.extend(self.tap.headers.clone());
        headers.remove(header::CONTENT_TYPE);
        headers.remove(header::ACCEPT);
        let mut request =
            request.headers(headers).header(header::ACCEPT, "text/event-stream, application/json");
        if let Some(session) = &self.session {
            request = request.header(SESSION_HEADER, &**session);
        }
        let response = request.send().await?;
        let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or_default().trim().to_ascii_lowercase();
        match response.status() {
            StatusCode::ACCEPTED | StatusCode::NO_CONTENT => Err(carry(AgentError::Unusable(
                "it accepted the call, and sent no result".to_owned(),
            ))),
            status if !status.is_success() => self.explain_refusal(response).await,
            _ if kind.starts_with("text/event-stream") => {
                Ok(Posted::Sse(self.read_events(response), None))
            }
            _ => self.read_whole(response).await,
        }
    }

    async fn read_whole(self, mut response: Response) -> Result<Posted, Error> {
        let unusable = |cause: String| carry(AgentError::Unusable(cause));
        let memory = self.tap.memory.upgrade().ok_or_else(|| carry(AgentError::Cut))?;
        let too_large = |overflow: Overflow| carry(overflow.into());
        let mut buffer = memory.answer_buffer(self.max_bytes as u64);
        while let Some(piece) = response.chunk().await? {
            buffer.push(piece).map_err(too_large)?;
        }
        let body = buffer.finish();
        let decode = || {
            memory.reserve_for_answer(answer_footprint(&body))?;
            Ok(serde_json::from_slice::<ServerJsonRpcMessage>(&well_formed(&body)))
        };
        match without_stalling(&body, decode).map_err(too_large)? {
            Ok(JsonRpcMessage::Error(sent))
                if self.session.is_some()
                    && sent.id.as_ref() != Some(&self.id)
                    && says_session_is_unknown(&sent.error.message) =>
            {
                Err(Error::SessionExpired)
            }
            Ok(JsonRpcMessage::Error(sent)) => Ok(self.answer_with(sent.error)),
            Ok(JsonRpcMessage::Response(sent)) if is_same_id(&sent.id, &self.id) => {
                Ok(Posted::Json(ServerJsonRpcMessage::response(sent.result, self.id), None))
            }
            Ok(_) => Err(unusable(WRONG_ID.to_owned())),
            Err(_) => Err(unusable("it is not MCP".to_owned())),
        }
    }

    async fn explain_refusal(self, response: Response) -> Result<Posted, Error> {
        let status = response.status();
        let (refusal, body) = read_refusal(response, self.credentials).await;
        let text = String::from_utf8_lossy(&body);
        let sent = match serde_json::from_slice::<ServerJsonRpcMessage>(&body) {
            Ok(JsonRpcMessage::Error(sent)) => Some(sent),
            _ => None,
        };
        let is_about_the_call =
            sent.as_ref().is_some_and(|sent| sent.id.as_ref() == Some(&self.id));
        // rmcp then opens a new session and sends the call again, so the server must have said that
        // it never took it. Many answer 400 where the specification has 404.
        let has_lost_session = match status {
            StatusCode::NOT_FOUND => !is_about_the_call || says_session_is_unknown(&text),
            StatusCode::BAD_REQUEST => !is_about_the_call && mentions_session(&text),
            _ => false,
        };
        if has_lost_session && self.session.is_some() {
            return Err(Error::SessionExpired);
        }
        if let Some(sent) = sent.filter(|sent| is_protocol_error(status, &sent.error)) {
            return Ok(self.answer_with(sent.error));
        }
        Err(carry(refusal))
    }

    /// An error in the reply to this request is its answer, whatever id the server gave it.
    fn answer_with(self, error: ErrorData) -> Posted {
        Posted::Json(ServerJsonRpcMessage::error(error, Some(self.id)), None)
    }

    fn read_events(self, response: Response) -> BoxStream<'static, Result<Sse, SseError>> {
        let Self { id, tap, max_bytes, .. } = self;
        let Some(memory) = tap.memory.upgrade() else { return stream::empty().boxed() };
        let buffer = memory.answer_buffer(max_bytes as u64);
        let bytes_since_event = Arc::new(AtomicU64::new(0));
        let start = Some((response, buffer, Arc::clone(&bytes_since_event), id.clone()));
        let pieces = stream::try_unfold(start, |state| async move {
            let Some((mut response, mut buffer, count, id)) = state else { return Ok(None) };
            if let Err(overflow) = buffer.count(count.load(Relaxed)) {
                // The unfinished event ends here, as something that is not JSON.
                let last = format!("\n\ndata: {}\n\n", no_room_error(&id, overflow));
                return Ok(Some((last.into(), None)));
            }
            let Some(piece) = response.chunk().await? else { return Ok(None) };
            count.fetch_add(piece.len() as u64, Relaxed);
            reqwest::Result::Ok(Some((piece, Some((response, buffer, count, id)))))
        });
        let admit = move |mut event: Sse| {
            bytes_since_event.store(0, Relaxed);
            let footprint = answer_footprint(event.data.as_deref().unwrap_or_default().as_bytes());
            if let Err(overflow) = memory.reserve_for_answer(footprint) {
                event.data = Some(no_room_error(&id, overflow));
            }
            if let Some(Cow::Owned(mended)) =
                event.data.as_ref().map(|data| well_formed(data.as_bytes()))
            {
                event.data = String::from_utf8(mended).ok();
            }
            pass_on_log(&event, &tap);
            with_own_id(event, &id)
        };
        SseStream::from_bytes_stream(pieces.boxed()).map_ok(admit).boxed()
    }
}

/// Reads a reply with an error status. Also returns its body as it came.
pub(super) async fn read_refusal(
    response: Response,
    credentials: &AgentCredentials,
) -> (AgentError, Vec<u8>) {
    let status = response.status();
    let advice =
        |name| Some((HeaderName::from_static(name), response.headers().get(name)?.clone()));
    let retry_headers = RETRY_HEADERS.into_iter().filter_map(advice).collect();
    // The status is the answer; a body that fails to arrive only makes it less clear.
    let sent = read_start(response, MAX_ERROR_BYTES).await.unwrap_or_default();
    let body =
        as_error_object(credentials.secrets.blank_out(&String::from_utf8_lossy(&sent))).into();
    (AgentError::Refused(Box::new(Refusal { status, retry_headers, body })), sent)
}

/// The body, or else a start of it that is longer than `max_bytes`.
async fn read_start(mut response: Response, max_bytes: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= max_bytes
        && let Some(piece) = response.chunk().await?
    {
        body.extend_from_slice(&piece);
    }
    Ok(body)
}

/// Since 2026-07-28, these errors have a status of their own. An MCP caller needs their code.
fn is_protocol_error(status: StatusCode, error: &ErrorData) -> bool {
    matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND)
        && matches!(error.code.0, -32700 | -32602..=-32600 | -32022..=-32020 | -32002)
}

fn mentions_session(text: &str) -> bool {
    let text = text.to_lowercase();
    text.contains("session") || text.contains("not initialized")
}

fn says_session_is_unknown(text: &str) -> bool {
    const PHRASES: [&str; 7] = [
        "not initialized",
        "session not found",
        "session expired",
        "no such session",
        "no valid session",
        "invalid session",
        "unknown session",
    ];
    let text = text.to_lowercase();
    PHRASES.iter().any(|phrase| text.contains(phrase))
}

/// A result on a call's own stream that bears another id must not reach another call, or none.
fn with_own_id(mut event: Sse, id: &RequestId) -> Sse {
    #[derive(Deserialize)]
    struct Message {
        id: Option<RequestId>,
        method: Option<IgnoredAny>,
    }
    let message = event.data.as_deref().and_then(|data| serde_json::from_str::<Message>(data).ok());
    if let Some(Message { id: Some(given), method: None }) = message
        && !is_same_id(&given, id)
    {
        event.data = serde_json::to_string(&wrong_id_error(id.clone())).ok();
    }
    event
}

fn pass_on_log(event: &Sse, tap: &Tap) {
    const METHOD: &str = "notifications/message";
    let data = event.data.as_deref();
    let message = data.filter(|data| data.contains(METHOD)).map(serde_json::from_str::<Value>);
    if let Some(Ok(mut message)) = message
        && message["method"] == METHOD
    {
        drop(tap.messages.try_send(ServerMessage::Notice(Notice::Log(message.remove("params")))));
    }
}
