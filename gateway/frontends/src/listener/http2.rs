//! An HTTP/2 connection: a task for each request.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use http::{HeaderValue, header};
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{H2Accept, H2Options, HttpSession, handshake};
use pingora_core::protocols::{Digest, Stream};
use pingora_http::RequestHeader;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Listener;
use super::standing::{IDLE_TIMEOUT, Standing};
use crate::downstream::Peer;
use crate::transport::{MAX_HEADER_BYTES, MAX_STREAMS};

/// How much of one body, and of all together, may arrive before it is read. At the protocol's
/// 64 KiB, a large body would wait for a round trip after each piece.
const STREAM_WINDOW_BYTES: u32 = 256 * 1024;
const CONNECTION_WINDOW_BYTES: u32 = 1024 * 1024;
/// A reset frees its stream at once, and its task only when that has settled the call. So
/// `MAX_STREAMS` alone would not bound the tasks of a caller that resets all it sends.
const MAX_TASKS: usize = 2 * MAX_STREAMS as usize;
/// A connection is closed after this many malformed or refused requests.
const MAX_REFUSALS: u32 = 32;
/// A caller acknowledges data as it reads. If that met a closed socket, the reset would discard
/// whatever the kernel had yet to send.
const CLOSE_DELAY: Duration = Duration::from_secs(1);

struct Connection<'a> {
    listener: &'a Arc<Listener>,
    peer: Peer,
    h2: h2::server::Connection<Stream, Bytes>,
    requests: JoinSet<()>,
    refusals: u32,
    has_said_goodbye: bool,
}

pub(super) async fn serve(
    listener: &Arc<Listener>,
    stream: Stream,
    mut peer: Peer,
    mut standing: Standing,
) {
    let mut options = H2Options::new();
    options
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        // A caller may give up all its requests at once. Any more is a flood, and ends the connection.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let greeting = Box::pin(handshake(stream, Some(options)));
    let Some(Ok(h2)) = listener.await_caller(&mut standing, greeting).await else { return };
    peer.is_one_too_many = standing.is_excess();
    let requests = JoinSet::new();
    let mut connection =
        Connection { listener, peer, h2, requests, refusals: 0, has_said_goodbye: false };
    connection.accept_requests(standing.deadline).await;
    connection.close().await;
}

impl Connection<'_> {
    /// Accepting is also what moves every stream's bytes, so it goes on after a GOAWAY.
    async fn accept_requests(&mut self, mut idle_until: Instant) {
        let digest = Arc::new(Digest::default());
        let mut is_used = false;
        while self.refusals < MAX_REFUSALS {
            let is_idle = self.requests.is_empty();
            is_used |= !is_idle;
            let may_give_way = is_idle && !self.has_said_goodbye && !self.peer.is_one_too_many;
            tokio::select! {
                biased;
                () = self.listener.services.shutdown.leaving.cancelled(), if !self.has_said_goodbye => {
                    self.say_goodbye();
                }
                Some(_) = self.requests.join_next() => idle_until = Instant::now() + IDLE_TIMEOUT,
                next = HttpSession::from_h2_conn(&mut self.h2, Arc::clone(&digest)) => match next {
                    Ok(Some(H2Accept::Session(request))) => self.start(request),
                    Ok(Some(H2Accept::Rejected)) => self.refusals += 1,
                    Ok(None) | Err(_) => return,
                },
                () = sleep_until(idle_until), if is_idle => return self.hang_up(Reason::NO_ERROR).await,
                () = self.listener.idle.evicted(is_used), if may_give_way => match self.h2.has_streams() {
                    true => self.say_goodbye(),
                    false => return self.hang_up(Reason::NO_ERROR).await,
                },
                // A stream outlives its task until the last of its reply is sent.
                () = self.listener.drained(), if is_idle => if !self.h2.has_streams() {
                    return self.hang_up(Reason::NO_ERROR).await;
                },
            }
        }
        self.hang_up(Reason::ENHANCE_YOUR_CALM).await;
    }

    fn start(&mut self, mut request: HttpSession) {
        if self.requests.len() >= MAX_TASKS {
            self.refusals += 1;
            return request.shutdown_with_reason(Reason::REFUSED_STREAM);
        }
        let (listener, mut peer) = (Arc::clone(self.listener), self.peer.clone());
        // The connection's own place under `max_connections` is good for one request.
        let counted = (!self.requests.is_empty()).then(|| listener.count());
        peer.is_one_too_many |= matches!(counted, Some((_, true)));
        name_host(request.req_header_mut());
        let http = Box::new(ServerSession::new_http2(request));
        self.requests.spawn(async move {
            listener.answer(http, &peer).await;
            drop(counted);
        });
        if self.peer.is_one_too_many {
            self.say_goodbye();
        }
    }

    /// Asks for no more requests. Those that are on their way are still served.
    fn say_goodbye(&mut self) {
        self.h2.graceful_shutdown();
        self.has_said_goodbye = true;
    }

    /// This GOAWAY names the last request that was seen, so a later one can safely be sent again.
    async fn hang_up(&mut self, reason: Reason) {
        self.h2.abrupt_shutdown(reason);
        let closed = poll_fn(|context| self.h2.poll_closed(context));
        drop(timeout(self.listener.caller_timeout(), closed).await);
    }

    /// The requests are waited for, not aborted: each sees that its caller has left, and settles.
    async fn close(mut self) {
        if self.has_said_goodbye {
            sleep(CLOSE_DELAY).await;
        }
        drop(self.h2);
        while self.requests.join_next().await.is_some() {}
    }
}

/// HTTP/2 has `:authority` in place of `Host`, without which rmcp refuses a request.
fn name_host(request: &mut RequestHeader) {
    if let Some(host) =
        request.uri.authority().and_then(|at| HeaderValue::from_str(at.as_str()).ok())
    {
        drop(request.insert_header(header::HOST, host));
    }
}
