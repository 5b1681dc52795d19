//! Reads an agent's answer. Dropping it closes the connection, which cancels the call.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use futures_util::FutureExt;
use http::{HeaderName, HeaderValue, StatusCode, header};
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::ResponseHeader;
use tokio::time::{Instant, timeout, timeout_at};
use usher_policies::backend::Timeouts;
use usher_protocol::memory::{Buffer, answer_footprint};
use usher_protocol::{AgentError, Refusal, SHOULD_RETRY, Secrets, Wait, as_error_object};

use super::connection::Lease;
use super::http2::Http2Stream;
use crate::http::next_timeout;

/// Deflate expands a thousandfold at most, so one step of this size yields about a megabyte.
const GZIP_STEP: usize = 1024;
/// How long the end of a body may trail its last event before the connection is given up.
const TRAILER_WAIT: Duration = Duration::from_millis(50);
const MAX_TRAILING_PIECES: usize = 4;

pub(crate) const RETRY_HEADERS: [&str; 3] = ["retry-after", "retry-after-ms", SHOULD_RETRY];

/// An answer whose head has arrived.
pub struct HttpResponse<'a> {
    session: Session<'a>,
    /// Whether it answers a `HEAD`, and so has no body whatever its headers say.
    is_only_head: bool,
    timeouts: Timeouts,
    started: Instant,
    body_started: bool,
    /// Whether the body so far holds none of the answer.
    lacks_content: bool,
    gzip: Option<Box<Gzip>>,
}

pub(super) enum Session<'a> {
    Http1(Box<HttpSession>, Lease<'a>),
    Http2(Box<Http2Stream>),
}

impl Session<'_> {
    fn head(&self) -> Option<&ResponseHeader> {
        match self {
            Self::Http1(session, _) => session.resp_header(),
            Self::Http2(stream) => stream.session.response_header(),
        }
    }

    async fn read_body(&mut self) -> pingora_core::Result<Option<Bytes>> {
        match self {
            Self::Http1(session, _) => session.read_body_bytes().await,
            Self::Http2(stream) => stream.session.read_response_body().await,
        }
    }
}

/// One decoder for the whole body, for an agent that compresses though it was asked not to.
struct Gzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    undecoded: Bytes,
}

impl<'a> HttpResponse<'a> {
    pub(super) fn new(
        session: Session<'a>,
        is_only_head: bool,
        timeouts: Timeouts,
        started: Instant,
    ) -> Result<Self, AgentError> {
        let mut response = Self {
            session,
            is_only_head,
            timeouts,
            started,
            body_started: false,
            lacks_content: false,
            gzip: None,
        };
        let encoding = response.header(&header::CONTENT_ENCODING).map(HeaderValue::as_bytes);
        match encoding.unwrap_or_default().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => {}
            b"gzip" | b"x-gzip" => {
                let decoder = MultiGzDecoder::new(Vec::new());
                response.gzip = Some(Box::new(Gzip { decoder, undecoded: Bytes::new() }));
            }
            _ => return Err(AgentError::Unusable("its encoding is not gzip or identity".into())),
        }
        Ok(response)
    }

    /// The answer's status.
    pub fn status(&self) -> StatusCode {
        self.session.head().map_or(StatusCode::BAD_GATEWAY, |head| head.status)
    }

    /// One of the answer's headers.
    pub fn header(&self, name: &HeaderName) -> Option<&HeaderValue> {
        self.session.head()?.headers.get(name)
    }

    /// Whether the content type is `essence`, whatever its parameters.
    pub fn has_content_type(&self, essence: &str) -> bool {
        self.content_type().eq_ignore_ascii_case(essence)
    }

    /// The content type without its parameters, or nothing.
    pub(crate) fn content_type(&self) -> &str {
        let value = self.header(&header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        value.and_then(|value| value.split(';').next()).unwrap_or_default().trim()
    }

    pub(crate) fn charset(&self) -> Option<&str> {
        let value = self.header(&header::CONTENT_TYPE)?.to_str().ok()?;
        let mut parameters = value.split(';').filter_map(|parameter| parameter.split_once('='));
        let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))?;
        Some(name.trim_matches([' ', '"']))
    }

    /// An agent may open its stream at once and then think for long. Until there is content, a silence
    /// may last as long as the wait for the first byte.
    pub(crate) fn set_has_content(&mut self, has_content: bool) {
        self.lacks_content = !has_content;
    }

    /// The next piece of the decoded body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, AgentError> {
        loop {
            if let Some(gzip) = &mut self.gzip
                && !gzip.undecoded.is_empty()
            {
                let step = gzip.undecoded.len().min(GZIP_STEP);
                let decoder = &mut gzip.decoder;
                decoder
                    .write_all(&gzip.undecoded[..step])
                    .and_then(|()| decoder.flush())
                    .map_err(|error| AgentError::Unusable(format!("bad gzip data: {error}")))?;
                gzip.undecoded.advance(step);
                return Ok(Some(std::mem::take(decoder.get_mut()).into()));
            }
            match (self.raw_chunk().await?, &mut self.gzip) {
                (Some(bytes), Some(gzip)) => gzip.undecoded = bytes,
                (bytes, _) => return Ok(bytes),
            }
        }
    }

    async fn raw_chunk(&mut self) -> Result<Option<Bytes>, AgentError> {
        let now = Instant::now();
        if self.is_only_head {
            return Ok(None);
        }
        let idle = if self.lacks_content { self.timeouts.first_byte } else { self.timeouts.idle };
        let (deadline, wait, allowed) =
            next_timeout(Timeouts { idle, ..self.timeouts }, self.started, self.body_started);
        let wait = if wait == Wait::Idle && self.lacks_content { Wait::FirstByte } else { wait };
        self.body_started = true;
        match timeout_at(deadline, self.session.read_body()).await {
            // An agent that never pauses would never let the timer fire.
            Ok(read) if now < deadline => read.map_err(|_| AgentError::Cut),
            _ => Err(AgentError::TimedOut(wait, allowed)),
        }
    }

    /// Reads the whole body into `buffer`, and frees the connection for another call.
    pub async fn collect(mut self, mut buffer: Buffer) -> Result<Bytes, AgentError> {
        while let Some(piece) = self.chunk().await? {
            buffer.push(piece)?;
        }
        if let (Session::Http1(session, lease), false) = (self.session, self.is_only_head) {
            lease.release(session).await;
        }
        Ok(buffer.finish())
    }

    /// The same for a body that will be decoded, which is counted first.
    pub(crate) async fn collect_to_decode(self, buffer: Buffer) -> Result<Bytes, AgentError> {
        let memory = buffer.memory().clone();
        let body = self.collect(buffer).await?;
        memory.reserve_for_answer(answer_footprint(&body))?;
        Ok(body)
    }

    /// Reads an answer with an error status. Also returns its body as it came.
    pub(crate) async fn refusal(self, secrets: &Secrets, buffer: Buffer) -> (AgentError, Bytes) {
        let status = self.status();
        let names = RETRY_HEADERS.map(HeaderName::from_static).into_iter();
        let retry_headers =
            names.filter_map(|name| Some((name.clone(), self.header(&name)?.clone()))).collect();
        // The status is the answer; a body that fails to arrive only makes it less clear.
        let sent = self.collect_to_decode(buffer).await.unwrap_or_default();
        let body = as_error_object(secrets.blank_out(&String::from_utf8_lossy(&sent))).into();
        (AgentError::Refused(Box::new(Refusal { status, retry_headers, body })), sent)
    }

    /// Frees the connection for another call, if the rest of the body comes soon. No caller waits
    /// for that.
    pub(crate) fn recycle(self) {
        let Session::Http1(mut session, lease) = self.session else { return };
        let idle = Arc::clone(lease.idle);
        let mut draining = Box::pin(async move {
            for _ in 0..MAX_TRAILING_PIECES {
                match timeout(TRAILER_WAIT, session.read_body_ref()).await {
                    Ok(Ok(Some(_))) => {}
                    Ok(Ok(None)) => {
                        return Lease { idle: &idle, destination: lease.destination }
                            .release(session)
                            .await;
                    }
                    _ => return,
                }
            }
        });
        if draining.as_mut().now_or_never().is_none() {
            #[expect(
                clippy::disallowed_methods,
                reason = "a shutdown has no use for the connection"
            )]
            tokio::spawn(draining);
        }
    }
}
