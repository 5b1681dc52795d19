//! Sends one request to an endpoint, in the version of HTTP that its connection speaks.

use std::io::{IoSlice, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use pingora_core::ErrorType;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout, timeout_at};
use usher_policies::backend::Timeouts;
use usher_policies::backend::tls::ClientTls;
use usher_protocol::AgentError;

use super::http2::Http2Stream;
use super::idle::{Destination, IdleConnections};
use super::response::Session;
use super::{Client, HttpResponse, HttpTarget, certificate_fault, next_timeout};

/// How long to look for the refusal of an agent that hung up in the middle of a request.
const EARLY_REPLY_WAIT: Duration = Duration::from_millis(100);
/// Up to this size, one copy costs less than the extra writes that pieces would need.
const COPIED_WITH_HEAD: usize = 32 * 1024;
static PROXY_LOGIN: HeaderName = header::PROXY_AUTHORIZATION;

/// A connection on which nothing has been sent for this call yet.
pub struct Connection<'a> {
    pub(super) client: &'a Client,
    pub(super) endpoint: &'a HttpTarget,
    pub(super) tls: Option<&'a ClientTls>,
    pub(super) timeouts: Timeouts,
    pub(super) carrier: Carrier<'a>,
}

pub(super) enum Carrier<'a> {
    Http1 { stream: Stream, lease: Lease<'a>, is_reused: bool },
    Http2(Box<Http2Stream>),
}

/// Where an HTTP/1 connection goes back to.
pub(super) struct Lease<'a> {
    pub(super) idle: &'a Arc<IdleConnections>,
    pub(super) destination: Destination,
}

impl Lease<'_> {
    /// Returns the connection to the pool, if the exchange left it fit for another.
    pub(super) async fn release(self, mut session: Box<HttpSession>) {
        session.respect_keepalive();
        if let Some(stream) = Box::pin(session.reuse()).await {
            self.idle.put(self.destination, stream);
        }
    }
}

struct Outgoing<'a> {
    endpoint: &'a HttpTarget,
    method: &'a Method,
    path: &'a str,
    headers: &'a HeaderMap,
    body: &'a [Bytes],
}

impl<'a> Connection<'a> {
    /// Posts `body`, given in pieces, and waits for the head of the answer.
    pub async fn post(
        self,
        headers: HeaderMap,
        body: &[Bytes],
    ) -> Result<HttpResponse<'a>, AgentError> {
        let path = self.endpoint.path_and_query();
        self.send(&Method::POST, path, headers, body).await
    }

    /// Asks for the endpoint's resource, and waits for the head of the answer.
    pub async fn get(self, headers: HeaderMap) -> Result<HttpResponse<'a>, AgentError> {
        let path = self.endpoint.path_and_query();
        self.send(&Method::GET, path, headers, &[]).await
    }

    /// The same for any `path` on the endpoint's host. It may have a query, and must be encoded.
    pub(crate) async fn send(
        self,
        method: &Method,
        path: &str,
        headers: HeaderMap,
        body: &[Bytes],
    ) -> Result<HttpResponse<'a>, AgentError> {
        let started = Instant::now();
        let timeouts = self.timeouts;
        let (deadline, wait, allowed) = next_timeout(timeouts, started, false);
        let request = Outgoing { endpoint: self.endpoint, method, path, headers: &headers, body };
        let answered = timeout_at(deadline, self.exchange(&request)).await;
        let session = answered.map_err(|_| AgentError::TimedOut(wait, allowed))??;
        HttpResponse::new(session, *method == Method::HEAD, timeouts, started)
    }

    /// The request is sent again only when it provably did not arrive whole.
    async fn exchange(mut self, request: &Outgoing<'_>) -> Result<Session<'a>, AgentError> {
        loop {
            let (mut stream, lease, is_reused) = match self.carrier {
                Carrier::Http1 { stream, lease, is_reused } => (stream, lease, is_reused),
                Carrier::Http2(mut stream) => {
                    Box::pin(stream.exchange(request.http2_head()?, request.body)).await?;
                    return Ok(Session::Http2(stream));
                }
            };
            let written = request.write_to(&mut stream).await;
            let mut session = Box::new(HttpSession::new(stream));
            if written.is_ok() {
                return read_head(&mut session).await.map(|()| Session::Http1(session, lease));
            }
            match timeout(EARLY_REPLY_WAIT, read_head(&mut session)).await {
                Ok(Ok(())) => return Ok(Session::Http1(session, lease)),
                Ok(Err(refusal @ AgentError::Unreachable(_))) => return Err(refusal),
                _ if !is_reused => {
                    return Err(AgentError::Unreachable(
                        "it hung up during the request".to_owned(),
                    ));
                }
                _ => {}
            }
            self =
                Box::pin(self.client.connect_with(self.endpoint, self.tls, self.timeouts)).await?;
        }
    }
}

impl Outgoing<'_> {
    fn http2_head(&self) -> Result<http::request::Parts, AgentError> {
        let (mut head, ()) = http::Request::new(()).into_parts();
        let uri = format!("https://{}{}", self.endpoint.authority(), self.path).parse();
        head.uri = uri.map_err(|_| AgentError::Unreachable("its URL is not valid".to_owned()))?;
        head.method = self.method.clone();
        head.headers = self.headers.clone();
        let length: usize = self.body.iter().map(Bytes::len).sum();
        head.headers.insert(header::CONTENT_LENGTH, length.into());
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Ok(head)
    }

    /// pingora's session would flush the head alone, which costs both sides a packet and a wake-up.
    async fn write_to(&self, stream: &mut Stream) -> std::io::Result<()> {
        let Self { endpoint, method, path, headers, mut body } = *self;
        let length: usize = body.iter().map(Bytes::len).sum();
        let mut start = Vec::with_capacity(512 + length.min(COPIED_WITH_HEAD));
        let host = endpoint.authority();
        // Without TLS there is no tunnel, so the proxy reads the request itself.
        let proxy = endpoint.proxy().filter(|_| !endpoint.has_tls());
        let origin = if proxy.is_some() { ["http://", host] } else { ["", ""] };
        let words = [
            method.as_str(),
            " ",
            origin[0],
            origin[1],
            path,
            " HTTP/1.1\r\nhost: ",
            host,
            "\r\ncontent-length: ",
        ];
        words.iter().for_each(|word| start.extend_from_slice(word.as_bytes()));
        write!(start, "{length}\r\n")?;
        let login = proxy.and_then(|proxy| proxy.authorization.as_ref());
        for (name, value) in headers.iter().chain(login.map(|login| (&PROXY_LOGIN, login))) {
            [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]
                .iter()
                .for_each(|part| start.extend_from_slice(part));
        }
        start.extend_from_slice(b"accept-encoding: identity\r\n\r\n");
        while let [piece, rest @ ..] = body
            && start.len() + piece.len() <= COPIED_WITH_HEAD
        {
            start.extend_from_slice(piece);
            body = rest;
        }
        if body.is_empty() {
            stream.write_all(&start).await?;
            return stream.flush().await;
        }
        let pieces = [&start[..]].into_iter().chain(body.iter().map(|piece| &piece[..]));
        let mut pieces: Vec<_> = pieces.map(IoSlice::new).collect();
        let mut unwritten = &mut pieces[..];
        while !unwritten.is_empty() {
            match stream.write_vectored(unwritten).await? {
                0 => return Err(std::io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut unwritten, written),
            }
        }
        stream.flush().await
    }
}

async fn read_head(session: &mut HttpSession) -> Result<(), AgentError> {
    loop {
        session.read_response().await.map_err(|error| match error.etype() {
            ErrorType::InvalidHTTPHeader => AgentError::Unusable("it is not HTTP".to_owned()),
            _ => certificate_fault(&*error).unwrap_or(AgentError::Cut),
        })?;
        if !session.get_status().is_some_and(|status| status.is_informational()) {
            return Ok(());
        }
    }
}
