//! The public listener, on pingora: accepts connections and reads requests from them.
//!
//! pingora's proxy layer picks an upstream before it has read the body, and Usher routes on the
//! body. So this uses the layer beneath: its listener, its HTTP sessions and its connector.

mod http1;
mod http2;
mod idle;
mod standing;

use std::net::TcpListener;
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use pingora_core::apps::ServerApp;
use pingora_core::listeners::{L4BufferSettings, ListenerConfig};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::{Fds, ShutdownWatch};
use pingora_core::services::Service as _;
use pingora_core::services::listening::Service;
use tokio::time::{sleep, timeout_at};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use usher_pipeline::Services;

use self::idle::IdleConnections;
use self::standing::{Seniority, Standing};
use crate::Frontends;
use crate::downstream::{Downstream, Peer};
use crate::transport::{self, Opened, Tls};

/// A request that is already on the wire when a drain starts gets this long to arrive.
const DRAIN_GRACE: Duration = Duration::from_millis(50);
/// Sessions read into buffers of their own. This takes up a stray line end after a body: closing a
/// socket with unread bytes would reset it, and lose the end of the reply.
const READ_BUFFER_BYTES: usize = 64;
/// Enough for a head and a short body in one system call.
const WRITE_BUFFER_BYTES: usize = 4096;

struct Listener {
    services: Arc<Services>,
    frontends: Arc<Frontends>,
    tls: Option<Tls>,
    /// What counts towards `max_connections`.
    open: TaskTracker,
    idle: IdleConnections,
    /// Each connection's task holds the `Listener` from the moment of its `accept`, so with this a
    /// drain also waits for one whose task has not run yet.
    _serving: TaskTrackerToken,
}

/// Accepts connections until the gateway leaves. `serving` is not empty until the last has closed.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    frontends: Arc<Frontends>,
    serving: TaskTracker,
) {
    // pingora panics if it cannot bind, so it is handed a bound socket, as in an upgrade.
    let name = listener.local_addr().map(|address| address.to_string()).unwrap_or_default();
    let mut sockets = Fds::new();
    sockets.add(name.clone(), listener.into_raw_fd());
    let sockets = Some(Arc::new(parking_lot::Mutex::new(sockets)));

    let services = Arc::clone(&frontends.tasks.services);
    let leaving = services.shutdown.leaving.clone();
    let app = Listener {
        services,
        frontends,
        tls: tls.clone(),
        open: TaskTracker::new(),
        idle: IdleConnections::default(),
        _serving: serving.token(),
    };
    let mut service = Service::new("edge".to_owned(), app);
    let buffers = L4BufferSettings::new(READ_BUFFER_BYTES, WRITE_BUFFER_BYTES);
    service.add_listener(ListenerConfig::tcp(name).l4_buffer(buffers));
    let (stop, stopping) = tokio::sync::watch::channel(false);
    tokio::join!(service.start_service(sockets, stopping, 1), async {
        Tls::renew_during(tls.as_ref(), leaving.cancelled()).await;
        stop.send_replace(true);
    });
}

#[async_trait]
impl ServerApp for Listener {
    async fn process_new(self: &Arc<Self>, stream: Stream, _: &ShutdownWatch) -> Option<Stream> {
        let (_counted, is_one_too_many) = self.count();
        let mut standing = Standing::new(self.caller_timeout());
        if is_one_too_many {
            standing.lose_place();
        }
        let socket = stream.get_socket_digest();
        let address = socket.and_then(|socket| Some(socket.peer_addr()?.as_inet()?.ip()));
        // pingora's listener is given no TLS, since its own cannot change authorities in place.
        let opening = transport::open(stream.into_any().downcast().ok()?, self.tls.as_ref());
        let Opened { stream, is_http2, certificate } =
            self.await_caller(&mut standing, Box::pin(opening)).await??;
        let peer = Peer { address, certificate, is_one_too_many };
        if is_http2 {
            Box::pin(http2::serve(self, stream, peer, standing)).await;
        } else {
            http1::serve(self, stream, peer, standing).await;
        }
        None
    }
}

impl Listener {
    /// Takes a place under `max_connections`, if need be from an idle connection, and says whether it
    /// is one too many.
    fn count(&self) -> (TaskTrackerToken, bool) {
        let counted = self.open.token();
        let is_full = self.open.len() > self.max_connections();
        (counted, is_full && !self.idle.evict_one())
    }

    fn max_connections(&self) -> usize {
        self.services.snapshot().policy.edge.max_connections
    }

    fn caller_timeout(&self) -> Duration {
        self.services.snapshot().policy.edge.caller_timeout
    }

    async fn drained(&self) {
        self.services.shutdown.draining.cancelled().await;
        sleep(DRAIN_GRACE).await;
    }

    /// Waits for something that comes before a request, and so is not worth holding up a drain for,
    /// or keeping out a new connection.
    async fn await_caller<F: Future + Unpin>(
        &self,
        standing: &mut Standing,
        mut next: F,
    ) -> Option<F::Output> {
        loop {
            let is_used = standing.seniority == Seniority::Used;
            tokio::select! {
                biased;
                next = timeout_at(standing.deadline, &mut next) => return next.ok(),
                () = self.drained() => return None,
                () = self.idle.evicted(is_used), if !standing.is_excess() => {}
            }
            // A new connection's request may be on its way, and a client does not send that again
            // if it meets a closed socket. Only a flood of connections is closed at once.
            if is_used || self.open.len() > self.max_connections().saturating_mul(2) {
                return None;
            }
            standing.lose_place();
        }
    }

    /// Answers one request. Gives back an HTTP/1.1 connection that can take another, with what was
    /// read of that.
    async fn answer(
        &self,
        http: Box<ServerSession>,
        peer: &Peer,
    ) -> Option<(Stream, Option<BytesMut>)> {
        let snapshot = self.services.snapshot();
        let leaving = &self.services.shutdown.leaving;
        let mut downstream = Downstream::new(http, &snapshot.policy);
        if peer.is_one_too_many || leaving.is_cancelled() {
            downstream.close_after_reply();
        }
        if downstream.answer_preflight().await.ok()? {
            return downstream.finish().await;
        }
        // Boxed, so that a connection holds a request's state only while it has one.
        let lingering = Box::pin(self.frontends.handle(&snapshot, &mut downstream, peer)).await;
        let keep_alive = snapshot.policy.edge.keep_alive;
        drop(snapshot);
        if let Some(events) = lingering {
            Box::pin(downstream.linger(events, leaving, keep_alive)).await.ok()?;
        }
        // A refused body is discarded only as a courtesy, which must not keep anyone out.
        let may_give_way = downstream.has_unread_body();
        downstream.place.take_if(|_| may_give_way);
        tokio::select! {
            biased;
            next = downstream.finish() => next,
            () = self.idle.evicted(false), if may_give_way => None,
        }
    }
}
