//! One request on a caller's connection. Each method bounds its own wait.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use usher_pipeline::Error;
use usher_pipeline::credentials::ClientCertificate;
use usher_policies::Policy;
use usher_protocol::memory::Buffer;
use usher_protocol::sse::KEEP_ALIVE;

use crate::callers::Place;
use crate::cors::Cors;

/// Each second beyond the caller's timeout must be earned with this many bytes, so that a large
/// body on a slow link gets through and a deliberate drip does not.
const MIN_BYTES_PER_SECOND: f64 = 16.0 * 1024.0;
/// A reply is written in pieces of this size, each of which has the caller's timeout to be taken.
const WRITE_PIECE_BYTES: usize = 256 * 1024;
/// How long the unread body of a refused request is discarded for. Closing at once would reset
/// the connection, and a client that is still sending would never see its error.
const LINGER: Duration = Duration::from_secs(5);

/// Not a header: its value goes into the status line of HTTP/1.
pub(crate) const REASON_PHRASE: &str = "x-usher-reason-phrase";

/// What a connection tells each of its requests.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) address: Option<IpAddr>,
    pub(crate) certificate: Option<ClientCertificate>,
    pub(crate) is_one_too_many: bool,
}

pub(crate) struct Downstream {
    http: Box<ServerSession>,
    cors: Cors,
    patience: Duration,
    is_answered: bool,
    /// Whether a body may be on its way. One that awaits `100 Continue` is not.
    is_sending: bool,
    /// Its place in its caller's share of the connections, which a lingering stream keeps.
    pub(crate) place: Option<Arc<Place>>,
}

impl Downstream {
    pub(crate) fn new(mut http: Box<ServerSession>, policy: &Policy) -> Self {
        let patience = policy.edge.caller_timeout;
        http.set_write_timeout(Some(patience));
        let expects = http.req_header().headers.get(header::EXPECT);
        let is_sending =
            !expects.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
        let cors = Cors::of(&policy.public, &http.req_header().headers);
        Self { http, cors, patience, is_answered: false, is_sending, place: None }
    }

    pub(crate) fn head(&self) -> &RequestHeader {
        self.http.req_header()
    }

    /// This does nothing to an HTTP/2 connection.
    pub(crate) fn close_after_reply(&mut self) {
        self.http.set_keepalive(None);
    }

    /// Returns whether the request was a browser's preflight, and so has its answer.
    pub(crate) async fn answer_preflight(&mut self) -> Result<bool, Error> {
        let Some(headers) = self.cors.preflight(self.head()) else { return Ok(false) };
        self.start(StatusCode::OK, headers, Some(0)).await?;
        self.write(Bytes::new(), true).await?;
        Ok(true)
    }

    /// Goes on with a stream until it ends, or the caller or the gateway leaves.
    pub(crate) async fn linger(
        &mut self,
        mut events: BoxStream<'_, Bytes>,
        leaving: &CancellationToken,
        quiet: Duration,
    ) -> Result<(), Error> {
        loop {
            let next = tokio::select! {
                next = timeout(quiet, events.next()) => next.unwrap_or(Some(Bytes::from_static(KEEP_ALIVE))),
                () = leaving.cancelled() => None,
                () = self.closed() => return Err(Error::CallerLeft),
            };
            match next {
                Some(events) => self.write(events, false).await?,
                None => return self.write(Bytes::new(), true).await,
            }
        }
    }

    /// Whether it was refused before its body had arrived.
    pub(crate) fn has_unread_body(&mut self) -> bool {
        !self.http.is_body_done()
    }

    /// Gives back the connection and what was read of its next request, if it can take one.
    pub(crate) async fn finish(mut self) -> Option<(Stream, Option<BytesMut>)> {
        if !self.is_answered {
            return None;
        }
        if !self.http.is_body_done() {
            if self.is_sending {
                drop(timeout(LINGER, self.http.drain_request_body()).await);
            }
            return None;
        }
        Some(timeout(self.patience, self.http.finish()).await.ok()?.ok()??.into_parts())
    }

    pub(crate) async fn read_body(&mut self, mut buffer: Buffer) -> Result<Bytes, Error> {
        let declared = self.head().headers.get(header::CONTENT_LENGTH);
        if declared.and_then(|length| length.to_str().ok()?.parse().ok()) > Some(buffer.limit()) {
            return Err(Error::TooLarge(buffer.limit()));
        }
        if !self.is_sending {
            self.http.write_continue_response().await.map_err(|_| Error::CallerLeft)?;
            self.is_sending = true;
        }
        let mut earned_until = Instant::now() + self.patience;
        while !self.http.is_body_done() {
            let deadline = earned_until.min(Instant::now() + self.patience);
            let Ok(read) = timeout_at(deadline, self.http.read_request_body()).await else {
                self.is_sending = false;
                return Err(Error::SlowCaller(self.patience));
            };
            let Some(piece) = read.map_err(|_| Error::CallerLeft)? else { break };
            earned_until += Duration::from_secs_f64(piece.len() as f64 / MIN_BYTES_PER_SECOND);
            buffer.push(piece)?;
        }
        Ok(buffer.finish())
    }

    /// Starts the reply. Without a `length`, each piece of it is flushed at once.
    pub(crate) async fn start(
        &mut self,
        status: StatusCode,
        mut headers: HeaderMap,
        length: Option<usize>,
    ) -> Result<(), Error> {
        match length {
            Some(length) => drop(headers.insert(header::CONTENT_LENGTH, length.into())),
            None if self.http.is_http2() => {}
            None if self.head().version == Version::HTTP_10 => self.close_after_reply(),
            None => {
                drop(headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")))
            }
        }
        self.cors.add_to(&mut headers);
        let asks_to_close = headers.remove(header::CONNECTION).is_some();
        if asks_to_close || !self.http.is_body_done() {
            self.close_after_reply();
        }
        let phrase = headers.remove(REASON_PHRASE);
        let (mut head, ()) = http::Response::new(()).into_parts();
        (head.status, head.headers) = (status, headers);
        let mut head = Box::new(ResponseHeader::from(head));
        if let Some(phrase) = phrase {
            drop(head.set_reason_phrase(phrase.to_str().ok()));
        }
        self.http.write_response_header(head).await.map_err(|_| Error::CallerLeft)
    }

    pub(crate) async fn write(&mut self, mut bytes: Bytes, is_last: bool) -> Result<(), Error> {
        let is_http2 = self.http.is_http2();
        // pingora leaves out the body of a reply to HEAD only in HTTP/1.1.
        if is_http2 && self.head().method == Method::HEAD {
            bytes.clear();
        }
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(WRITE_PIECE_BYTES));
            let ends_stream = is_http2 && is_last && bytes.is_empty();
            self.http
                .write_response_body(piece, ends_stream)
                .await
                .map_err(|_| Error::CallerLeft)?;
        }
        if is_last {
            timeout(self.patience, self.http.finish_body())
                .await
                .map_err(|_| Error::CallerLeft)?
                .map_err(|_| Error::CallerLeft)?;
            self.is_answered = true;
        }
        Ok(())
    }

    /// Resolves when the caller hangs up. It is safe to cancel.
    pub(crate) async fn closed(&mut self) {
        drop(self.http.read_body_or_idle(true).await);
    }
}
