//! JSON-RPC batches, which only the revision 2025-03-26 has. Each message is served in turn as a
//! request of its own, with its own limits and its own line in the log.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use usher_pipeline::{Context, Error};
use usher_protocol::rpc::{INVALID_REQUEST, RpcError};
use usher_protocol::value::{self, MAX_ANSWER_VALUES, MAX_REQUEST_VALUES};

use super::{Catalog, ClientSession, KIND, serve_message};
use crate::reply::{Chunk, ErrorFormat, Reply};

const MAX_MESSAGES: usize = 100;
const LAST_REVISION: &str = "2025-03-26";
const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The messages of a body that is a batch, from a client whose revision has them.
pub(super) fn messages(body: &[u8], headers: &HeaderMap) -> Option<Vec<Value>> {
    let revision = headers.get("mcp-protocol-version");
    if !body.trim_ascii_start().starts_with(b"[") || revision.is_some_and(|own| own > LAST_REVISION)
    {
        return None;
    }
    match value::parse(body, MAX_REQUEST_VALUES) {
        Ok(Value::Array(messages)) if !messages.is_empty() => Some(messages),
        _ => None,
    }
}

pub(super) async fn serve(
    catalog: &Catalog<'_>,
    session: &ClientSession<'_>,
    messages: Vec<Value>,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    if messages.len() > MAX_MESSAGES {
        return Err(Error::invalid(format_args!(
            "a batch can have at most {MAX_MESSAGES} messages"
        )));
    }
    if messages.iter().any(|message| message["method"] == "initialize") {
        return Err(Error::invalid("`initialize` cannot be part of a batch"));
    }
    let mut output = Output::default();
    for (position, message) in messages.iter().enumerate() {
        let headers = headers_at(position, catalog.context.headers);
        let context = Context { headers: &headers, ..catalog.context };
        let catalog = Catalog { context, identity: catalog.identity, agent: catalog.agent.clone() };
        let caller_left = CancellationToken::new();
        let (mut inner, chunks) = reply.nested(context, KIND, caller_left.clone());
        inner.set_error_format(ErrorFormat::Mcp(message["id"].clone()));
        let serving = async move {
            let body = message.to_string().into();
            let result = serve_message(&catalog, session, body, &mut inner).await;
            inner.conclude(result).await;
        };
        let reading = async {
            output.read(message, chunks, reply).await.inspect_err(|_| caller_left.cancel())
        };
        tokio::join!(serving, reading).1?;
    }
    output.finish(reply).await
}

/// One idempotency key covers the batch, so each message gets a key of its own from that.
fn headers_at(position: usize, headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    if let Some(key) = headers.get_mut(IDEMPOTENCY_KEY).filter(|key| !key.is_empty()) {
        let own = [key.as_bytes(), format!("/{position}").as_bytes()].concat();
        *key = HeaderValue::from_bytes(&own).unwrap_or_else(|_| key.clone());
    }
    headers
}

/// The batch's reply: a list of responses, or a stream once any message has needed one.
#[derive(Default)]
struct Output {
    unsent: Vec<Value>,
    unsent_bytes: usize,
    is_stream: bool,
}

impl Output {
    /// Responses beyond this are streamed, so that a batch holds no more than one request does.
    const MAX_UNSENT_BYTES: usize = 1 << 20;

    async fn read(
        &mut self,
        message: &Value,
        mut chunks: mpsc::Receiver<Chunk>,
        reply: &mut Reply<'_>,
    ) -> Result<(), Error> {
        let mut has_events = false;
        while let Some(chunk) = reply.wait(chunks.recv()).await? {
            match chunk {
                Chunk::Head(_, headers, _) => {
                    let kind = headers.get(header::CONTENT_TYPE);
                    has_events = kind.is_some_and(|kind| kind == "text/event-stream");
                }
                Chunk::Body { bytes, .. } if has_events => {
                    self.start_stream(reply).await?;
                    reply.send_events(bytes, false).await?;
                }
                Chunk::Body { bytes, .. } if bytes.is_empty() => {}
                Chunk::Body { bytes, .. } => {
                    self.unsent_bytes += bytes.len();
                    self.unsent.push(response_to(message, &bytes));
                    if self.is_stream || self.unsent_bytes > Self::MAX_UNSENT_BYTES {
                        self.start_stream(reply).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn start_stream(&mut self, reply: &mut Reply<'_>) -> Result<(), Error> {
        self.is_stream = true;
        for response in self.unsent.drain(..) {
            reply.send_event(&response, false).await?;
        }
        Ok(())
    }

    async fn finish(self, reply: &mut Reply<'_>) -> Result<(), Error> {
        match self.unsent.is_empty() {
            _ if self.is_stream => reply.send_events(Default::default(), true).await,
            true => reply.send_empty(StatusCode::ACCEPTED).await,
            false => reply.send_json(&self.unsent).await,
        }
    }
}

/// rmcp refuses some messages in plain text.
fn response_to(message: &Value, body: &[u8]) -> Value {
    let response = value::parse(body, MAX_ANSWER_VALUES).ok().filter(|own| own["jsonrpc"] == "2.0");
    response.unwrap_or_else(|| {
        RpcError::new(INVALID_REQUEST, String::from_utf8_lossy(body)).response(&message["id"])
    })
}
