//! The public listener, on pingora: accepts connections and reads requests from them.
//!
//! pingora's proxy layer picks an upstream before it has read the body, and Usher routes on the
//! body. So this uses the layer beneath: its listener, its HTTP sessions and its connection pool.

mod routes;
mod session;

use std::net::TcpListener;
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::apps::ServerApp;
use pingora_core::listeners::{L4BufferSettings, ListenerConfig};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::{Fds, ShutdownWatch};
use pingora_core::services::Service as _;
use pingora_core::services::listening::Service;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use self::session::Session;
use crate::gateway::Gateway;

/// Longer than the 60 s of common load balancers, so that they close first.
const IDLE_CONNECTION_SECONDS: u64 = 75;
/// A request that is already on the wire when a drain starts gets this long to arrive.
const DRAIN_GRACE: Duration = Duration::from_millis(50);
/// Enough for a head and a short body in one system call. pingora's default is 64 KiB a connection.
const SOCKET_BUFFER_BYTES: usize = 4096;

struct Edge {
    gateway: Arc<Gateway>,
    connections: TaskTracker,
}

/// Accepts connections until the gateway drains. Each one is counted in `connections`.
pub(crate) async fn serve(listener: TcpListener, gateway: Arc<Gateway>, connections: TaskTracker) {
    // pingora panics if it cannot bind, so it is handed a bound socket, as in an upgrade.
    let name = listener.local_addr().map(|address| address.to_string()).unwrap_or_default();
    let mut sockets = Fds::new();
    sockets.add(name.clone(), listener.into_raw_fd());
    let sockets = Some(Arc::new(parking_lot::Mutex::new(sockets)));

    let draining = gateway.draining.clone();
    let mut service = Service::new("edge".to_owned(), Edge { gateway, connections });
    let buffers = L4BufferSettings::new(SOCKET_BUFFER_BYTES, SOCKET_BUFFER_BYTES);
    service.add_listener(ListenerConfig::tcp(name).l4_buffer(buffers));
    let (stop, stopping) = tokio::sync::watch::channel(false);
    tokio::join!(service.start_service(sockets, stopping, 1), async {
        draining.cancelled().await;
        stop.send_replace(true);
    });
}

#[async_trait]
impl ServerApp for Edge {
    async fn process_new(
        self: &Arc<Self>,
        mut stream: Stream,
        _: &ShutdownWatch,
    ) -> Option<Stream> {
        let _counted = self.connections.token();
        let limits = self.gateway.snapshot().policy.edge;
        let is_one_too_many = self.connections.len() > limits.max_connections + 2;
        let mut patience =
            if is_one_too_many { Duration::from_secs(1) } else { limits.caller_timeout };
        let mut read_ahead = None;
        loop {
            let mut http = Box::new(ServerSession::new_http1(stream));
            // Otherwise any byte after a body, even a stray line end, reads as the caller leaving.
            http.set_pipelining_enabled(true);
            read_ahead.into_iter().for_each(|bytes| http.set_pipelined_prefix(bytes));
            self.read_head(&mut http, patience).await?;
            let snapshot = self.gateway.snapshot();
            let mut session =
                Session::new(http, snapshot.policy.edge.caller_timeout, &self.gateway.draining);
            if is_one_too_many {
                session.close_after_reply();
            }
            // Boxed, so that a connection holds a request's state only while it has one.
            let handling = routes::handle(&self.gateway, &snapshot, &mut session, is_one_too_many);
            let (lingering, quiet) = (Box::pin(handling).await, snapshot.policy.edge.keep_alive);
            drop(snapshot);
            if let Some(events) = lingering {
                Box::pin(session.linger(events, quiet)).await.ok()?;
            }
            (stream, read_ahead) = session.finish().await?;
            patience = Duration::from_secs(IDLE_CONNECTION_SECONDS);
        }
    }
}

impl Edge {
    /// `patience` covers the whole head, so dripping it byte by byte buys no time.
    async fn read_head(&self, http: &mut ServerSession, patience: Duration) -> Option<()> {
        http.set_read_timeout(None);
        let drained = async {
            self.gateway.draining.cancelled().await;
            sleep(DRAIN_GRACE).await;
        };
        let read = tokio::select! {
            biased;
            read = timeout(patience, http.read_request()) => read.ok()?,
            () = drained => return None,
        };
        // The error itself quotes the headers, so it is never logged.
        if read
            .as_ref()
            .is_err_and(|error| *error.etype() == pingora_core::ErrorType::InvalidHTTPHeader)
        {
            drop(timeout(Duration::from_secs(1), http.respond_error(400)).await);
        }
        read.ok()?.then_some(())
    }
}
