//! rmcp's HTTP transport, with headers and log messages for each call.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use reqwest::redirect::{Attempt, Policy};
use rmcp::model::{ClientJsonRpcMessage, GetExtensions, JsonRpcMessage, RequestId};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Posted, StreamableHttpResponseLimits,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use serde_json::Value;
use sse_stream::Sse;

use super::Step;
use super::tap::Tap;
use crate::http::{AgentUrl, Credentials, Line, POOL_IDLE_TIME, certificate_fault};
use crate::openai::as_error_object;
use crate::value::Edit;
use crate::{AgentError, Refusal};

type Error = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

/// The agent's own `max_concurrent` is the limit that counts.
const MAX_POSTS: usize = 10_000;

pub(super) fn transport(
    url: &AgentUrl,
    credentials: &Credentials,
    line: Line<'_>,
) -> Result<StreamableHttpClientTransport<Http>, AgentError> {
    // Starlette adds or drops a final slash this way.
    let within_origin = |attempt: Attempt<'_>| {
        let is_near =
            matches!(attempt.previous(), [first] if first.origin() == attempt.url().origin());
        if is_near && matches!(attempt.status().as_u16(), 307 | 308) {
            attempt.follow()
        } else {
            attempt.stop()
        }
    };
    let mut headers = credentials.headers(&HeaderMap::new());
    headers.remove(header::CONTENT_TYPE);
    let mut builder = reqwest::Client::builder();
    if let Some(tls) = line.tls {
        builder = builder.tls_backend_preconfigured(tls.config().map_err(AgentError::Unreachable)?);
    }
    let client = builder
        .no_proxy()
        .default_headers(headers)
        .connect_timeout(line.timeouts.connect)
        .pool_idle_timeout(POOL_IDLE_TIME)
        .redirect(Policy::custom(within_origin))
        .build()
        .map_err(|_| AgentError::Unreachable("no HTTP client could be made".to_owned()))?;
    let config = StreamableHttpClientTransportConfig::with_uri(url.expose().as_str())
        .max_concurrent_requests(MAX_POSTS)
        .max_sse_event_size(line.limits.body as usize)
        .max_json_response_size(line.limits.body as usize);
    Ok(StreamableHttpClientTransport::with_client(Http(client), config))
}

/// Callers read this, so it names the kind of failure and leaves out the address.
pub(super) fn error(error: &DynamicTransportError) -> AgentError {
    let unreachable = |cause: &str| AgentError::Unreachable(cause.to_owned());
    let refused = |status, retry_after: Option<&str>| {
        let retry_after = retry_after.and_then(|value| value.parse().ok());
        AgentError::Refused(Box::new(Refusal {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
            retry_headers: retry_after
                .map(|value| (header::RETRY_AFTER, value))
                .into_iter()
                .collect(),
            body: as_error_object("the MCP server refused the request".to_owned()).into(),
        }))
    };
    match error.error.downcast_ref::<Error>() {
        None => unreachable("its process has ended"),
        Some(Error::Client(error)) => certificate_fault(error).unwrap_or_else(|| {
            if error.is_connect() { unreachable("the connection failed") } else { AgentError::Cut }
        }),
        Some(Error::SessionExpired | Error::ReinitializationFailed(_)) => {
            unreachable("it has forgotten its session")
        }
        Some(Error::HttpStatus(error)) => refused(error.status, error.retry_after.as_deref()),
        Some(Error::UnexpectedServerResponse(text)) => {
            status_in(text).map_or(AgentError::Cut, |status| refused(status, None))
        }
        Some(Error::AuthRequired(_)) => refused(401, None),
        Some(Error::InsufficientScope(_)) => refused(403, None),
        Some(Error::ResponseBodyTooLarge { max_size }) => {
            AgentError::Unusable(format!("it is larger than the limit of {max_size} bytes"))
        }
        Some(Error::UnexpectedContentType(_) | Error::Deserialize(_)) => {
            AgentError::Unusable("it is not MCP".to_owned())
        }
        Some(_) => AgentError::Cut,
    }
}

#[derive(Clone)]
pub(super) struct Http(reqwest::Client);

impl StreamableHttpClient for Http {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<Posted, Error> {
        let limits = StreamableHttpResponseLimits::default();
        self.post_message_with_response_limits(uri, message, session, auth, headers, limits).await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        mut headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<Posted, Error> {
        let (id, tap) = match &message {
            JsonRpcMessage::Request(sent) => {
                (Some(sent.id.clone()), sent.request.extensions().get::<Tap>().cloned())
            }
            _ => (None, None),
        };
        let own = tap
            .iter()
            .flat_map(|tap| &tap.headers)
            .filter(|(name, _)| *name != header::CONTENT_TYPE);
        headers.extend(own.map(|(name, value)| (name.clone(), value.clone())));
        let had_session = session.is_some();
        let posting =
            self.0.post_message_with_response_limits(uri, message, session, auth, headers, limits);
        match (posting.await, tap) {
            (posted, _) if had_session && is_session_unknown(&posted, id.as_ref()) => {
                Err(Error::SessionExpired)
            }
            (Ok(Posted::Sse(events, session)), Some(tap)) => {
                let events = events.inspect(move |event| pass_on_log(event, &tap));
                Ok(Posted::Sse(events.boxed(), session))
            }
            (posted, _) => posted,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.0.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, Error> {
        self.0.get_stream(uri, session, last_event, auth, headers).await
    }
}

/// Many servers answer 400 where the specification has 404, on which rmcp would start anew.
fn is_session_unknown(posted: &Result<Posted, Error>, id: Option<&RequestId>) -> bool {
    let says_so = |text: &str| {
        ["session", "not initialized"].iter().any(|word| text.to_lowercase().contains(word))
    };
    match posted {
        Err(Error::UnexpectedServerResponse(text)) => status_in(text) == Some(400) && says_so(text),
        // An error about the call itself has the call's id.
        Ok(Posted::Json(JsonRpcMessage::Error(sent), _)) => {
            sent.id.as_ref() != id && says_so(&sent.error.message)
        }
        _ => false,
    }
}

/// rmcp gives most error statuses only as text: `HTTP 400 Bad Request: …`.
fn status_in(text: &str) -> Option<u16> {
    text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
}

fn pass_on_log(event: &Result<Sse, SseError>, tap: &Tap) {
    const METHOD: &str = "notifications/message";
    let data = event.as_ref().ok().and_then(|event| event.data.as_deref());
    let message = data.filter(|data| data.contains(METHOD)).map(serde_json::from_str::<Value>);
    if let Some(Ok(mut message)) = message
        && message["method"] == METHOD
    {
        drop(tap.steps.try_send(Step::Log(message.remove("params"))));
    }
}
