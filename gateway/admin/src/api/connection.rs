//! Serves one connection of the admin listener, and bounds its time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, header};
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use pingora_core::protocols::Stream;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use usher_frontends::transport;
use usher_frontends::transport::{MAX_HEADER_BYTES, MAX_STREAMS, Tls};
use usher_pipeline::Services;

/// Also how long a handshake may take, and how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// After this a connection takes no new request, and has as long again to finish its last.
const LIFETIME: Duration = Duration::from_secs(600);
/// In a drain, how long an HTTP/2 connection has to take its last reply.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

pub(super) async fn serve(
    socket: TcpStream,
    tls: Option<&Tls>,
    router: Router,
    services: &Services,
) {
    drop(socket.set_nodelay(true));
    let opening = timeout(HEAD_TIMEOUT, transport::open(Box::new(socket.into()), tls));
    let Some(Ok(Some(opened))) = services.shutdown.draining.run_until_cancelled(opening).await
    else {
        return;
    };
    if opened.is_http2 {
        serve_http2(opened.stream, router, services).await;
    } else {
        serve_http1(opened.stream, router, services).await;
    }
}

async fn serve_http1(stream: Stream, router: Router, services: &Services) {
    let router = TowerToHyperService::new(router);
    // hyper's own shutdown closes an idle connection, on which a request may be on its way.
    let service = service_fn(|request| {
        router.call(request).map_ok(|mut response| {
            if services.shutdown.leaving.is_cancelled() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = services.shutdown.draining.run_until_cancelled(sleep(LIFETIME)) => connection.as_mut().graceful_shutdown(),
    }
    drop(timeout(LIFETIME, connection).await);
}

async fn serve_http2(stream: Stream, router: Router, services: &Services) {
    let (router, activity) = (TowerToHyperService::new(router), Activity::default());
    let service = service_fn(|request| {
        let in_flight = activity.begin();
        router.call(request).inspect(move |_| drop(in_flight))
    });
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = services.shutdown.leaving.run_until_cancelled(sleep(LIFETIME)) => {}
        () = activity.idle_for(HEAD_TIMEOUT) => {}
    }
    // This waits for an answer to its ping, which an idle client may never read.
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = timeout(LIFETIME, connection) => {}
        () = activity.idle_for(HEAD_TIMEOUT) => {}
        () = services.shutdown.draining.cancelled().then(|()| activity.idle_for(DRAIN_GRACE)) => {}
    }
}

/// The requests in flight on an HTTP/2 connection, for which hyper has no idle timeout.
#[derive(Default)]
struct Activity(Arc<watch::Sender<usize>>);

struct InFlight(Arc<watch::Sender<usize>>);

impl Activity {
    fn begin(&self) -> InFlight {
        self.0.send_modify(|count| *count += 1);
        InFlight(Arc::clone(&self.0))
    }

    async fn idle_for(&self, time: Duration) {
        let mut count = self.0.subscribe();
        while timeout(time, count.changed()).await.is_ok() || *count.borrow() > 0 {}
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
