//! HTTP/2 connections, which many calls share at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use pingora_core::connectors::http::v2::{ConnectionRef, H2HandshakeSettings, handshake};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v2::client::Http2Session;
use pingora_core::{Error, ErrorType, RetryType};
use pingora_http::RequestHeader;
use usher_protocol::AgentError;

use super::certificate_fault;
use super::client::POOL_IDLE_TIME;
use super::idle::Destination;

const MAX_STREAMS: u32 = 100;
/// The most of one answer that waits for a slow caller.
const STREAM_WINDOW: u32 = 256 << 10;
/// Finds a connection that has died in silence, and would take every call with it.
const PING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct SharedConnections(Mutex<HashMap<Destination, Vec<Arc<Shared>>>>);

struct Shared {
    connection: ConnectionRef,
    last_used: Mutex<Instant>,
}

impl Shared {
    fn is_usable(&self) -> bool {
        let is_fresh =
            !self.connection.is_idle() || self.last_used.lock().elapsed() < POOL_IDLE_TIME;
        is_fresh && !self.connection.is_closed()
    }

    async fn open_stream(self: Arc<Self>) -> Option<Box<Http2Stream>> {
        let session = self.connection.spawn_stream().await.ok()??;
        Some(Box::new(Http2Stream { session, shared: self }))
    }
}

impl SharedConnections {
    /// A new stream on a connection that has room for one.
    pub(super) async fn take(&self, destination: &Destination) -> Option<Box<Http2Stream>> {
        let has_room =
            |shared: &&Arc<Shared>| shared.is_usable() && shared.connection.more_streams_allowed();
        let shared = self.0.lock().get(destination)?.iter().find(has_room).cloned()?;
        shared.open_stream().await
    }

    /// Starts HTTP/2 on `stream`, and returns its first stream.
    pub(super) async fn add(
        &self,
        destination: Destination,
        stream: Stream,
    ) -> Result<Box<Http2Stream>, AgentError> {
        let mut settings = H2HandshakeSettings::new();
        settings.max_streams = MAX_STREAMS as usize;
        settings.ping_interval = Some(PING_INTERVAL);
        settings.stream_window_size = Some(STREAM_WINDOW);
        // Room for every stream's window, so that no slow caller stalls another.
        settings.connection_window_size = Some(STREAM_WINDOW * MAX_STREAMS);
        let failed = || AgentError::Unreachable("its HTTP/2 handshake failed".to_owned());
        let shaken = handshake(stream, settings).await;
        let connection =
            shaken.map_err(|error| certificate_fault(&*error).unwrap_or_else(failed))?;
        let shared = Arc::new(Shared { connection, last_used: Instant::now().into() });
        let first = Arc::clone(&shared).open_stream().await.ok_or_else(failed)?;
        self.0.lock().entry(destination).or_default().push(shared);
        Ok(first)
    }

    pub(super) fn close_expired(&self) {
        self.0.lock().retain(|_, connections| {
            connections.retain(|shared| shared.is_usable());
            !connections.is_empty()
        });
    }
}

/// One call's stream. Dropping it resets the stream, which cancels the call.
pub(super) struct Http2Stream {
    pub(super) session: Http2Session,
    shared: Arc<Shared>,
}

impl Drop for Http2Stream {
    fn drop(&mut self) {
        *self.shared.last_used.lock() = Instant::now();
    }
}

impl Http2Stream {
    /// Sends a request, and waits for the head of its answer.
    pub(super) async fn exchange(
        &mut self,
        head: http::request::Parts,
        body: &[Bytes],
    ) -> Result<(), AgentError> {
        let session = &mut self.session;
        let started =
            session.write_request_header(Box::new(RequestHeader::from(head)), body.is_empty());
        started.map_err(|error| certificate_fault(&*error).unwrap_or_else(not_taken))?;
        for (position, piece) in body.iter().enumerate() {
            // A server that stops reading may have answered, as with a 413.
            if session.write_request_body(piece.clone(), position + 1 == body.len()).await.is_err()
            {
                break;
            }
        }
        session.read_response_header().await.map_err(|error| match certificate_fault(&*error) {
            Some(fault) => fault,
            None if was_never_begun(&error) => not_taken(),
            None => AgentError::Cut,
        })
    }
}

fn not_taken() -> AgentError {
    AgentError::Unreachable("it closed the connection before the request".to_owned())
}

/// Whether the server refused the stream, or said on leaving that it had not begun it.
fn was_never_begun(error: &Error) -> bool {
    error.retry == RetryType::Decided(true) && *error.etype() != ErrorType::InvalidH2
}
