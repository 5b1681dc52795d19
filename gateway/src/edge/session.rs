//! One request on a pingora session, as the request path's [`Downstream`].

use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use usher_agents::buffer::Buffer;
use usher_agents::sse::KEEP_ALIVE;

use crate::front::mcp::Lingering;
use crate::path::{CallerLeft, Downstream, Error};

/// Each second beyond the caller's timeout must be earned with this many bytes, so that a large
/// body on a slow link gets through and a deliberate drip does not.
const MIN_BYTES_PER_SECOND: f64 = 16.0 * 1024.0;
/// A reply is written in pieces of this size, each of which has the caller's timeout to be taken.
const WRITE_PIECE_BYTES: usize = 256 * 1024;
/// How long the unread body of a refused request is discarded for. Closing at once would reset
/// the connection, and a client that is still sending would never see its error.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Session<'a> {
    http: Box<ServerSession>,
    patience: Duration,
    draining: &'a CancellationToken,
    is_answered: bool,
    /// Whether a body may be on its way. One that awaits `100 Continue` is not.
    is_sending: bool,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        mut http: Box<ServerSession>,
        patience: Duration,
        draining: &'a CancellationToken,
    ) -> Self {
        http.set_write_timeout(Some(patience));
        let expects = http.req_header().headers.get(header::EXPECT);
        let is_sending =
            !expects.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
        Self { http, patience, draining, is_answered: false, is_sending }
    }

    pub(super) fn head(&self) -> &RequestHeader {
        self.http.req_header()
    }

    pub(super) fn close_after_reply(&mut self) {
        self.http.set_keepalive(None);
    }

    /// Goes on with a stream until it ends, the caller leaves or the gateway drains.
    pub(super) async fn linger(
        &mut self,
        mut events: Lingering,
        quiet: Duration,
    ) -> Result<(), CallerLeft> {
        let draining = self.draining;
        loop {
            let next = tokio::select! {
                next = timeout(quiet, events.next()) => next.unwrap_or(Some(Bytes::from_static(KEEP_ALIVE))),
                () = draining.cancelled() => None,
                () = self.closed() => return Err(CallerLeft),
            };
            match next {
                Some(events) => self.write(events, false).await?,
                None => return self.write(Bytes::new(), true).await,
            }
        }
    }

    /// Gives back the connection and what was read of its next request, if it can take one.
    pub(super) async fn finish(mut self) -> Option<(Stream, Option<BytesMut>)> {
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
}

#[async_trait]
impl Downstream for Session<'_> {
    async fn read_body(&mut self, mut buffer: Buffer) -> Result<Bytes, Error> {
        let declared = self.head().headers.get(header::CONTENT_LENGTH);
        if declared.and_then(|length| length.to_str().ok()?.parse().ok()) > Some(buffer.limit()) {
            return Err(Error::TooLarge(buffer.limit()));
        }
        if !self.is_sending {
            self.http.write_continue_response().await.map_err(|_| CallerLeft)?;
            self.is_sending = true;
        }
        let mut earned_until = Instant::now() + self.patience;
        while !self.http.is_body_done() {
            let deadline = earned_until.min(Instant::now() + self.patience);
            let Ok(read) = timeout_at(deadline, self.http.read_request_body()).await else {
                self.is_sending = false;
                return Err(Error::SlowCaller(self.patience));
            };
            let Some(piece) = read.map_err(|_| CallerLeft)? else { break };
            earned_until += Duration::from_secs_f64(piece.len() as f64 / MIN_BYTES_PER_SECOND);
            buffer.push(piece)?;
        }
        Ok(buffer.finish())
    }

    async fn start(
        &mut self,
        status: StatusCode,
        mut headers: HeaderMap,
        length: Option<usize>,
    ) -> Result<(), CallerLeft> {
        match length {
            Some(length) => drop(headers.insert(header::CONTENT_LENGTH, length.into())),
            None if self.head().version == Version::HTTP_10 => self.close_after_reply(),
            None => {
                drop(headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")))
            }
        }
        if self.draining.is_cancelled() || !self.http.is_body_done() {
            self.close_after_reply();
        }
        let (mut head, ()) = http::Response::new(()).into_parts();
        (head.status, head.headers) = (status, headers);
        self.http
            .write_response_header(Box::new(ResponseHeader::from(head)))
            .await
            .map_err(|_| CallerLeft)
    }

    async fn write(&mut self, mut bytes: Bytes, is_last: bool) -> Result<(), CallerLeft> {
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(WRITE_PIECE_BYTES));
            self.http.write_response_body(piece, false).await.map_err(|_| CallerLeft)?;
        }
        if is_last {
            timeout(self.patience, self.http.finish_body())
                .await
                .map_err(|_| CallerLeft)?
                .map_err(|_| CallerLeft)?;
            self.is_answered = true;
        }
        Ok(())
    }

    async fn closed(&mut self) {
        drop(self.http.read_body_or_idle(true).await);
    }
}
