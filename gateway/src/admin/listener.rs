//! Accepts the admin listener's connections, and bounds their number and their time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Admin;
use crate::gateway::Gateway;

const MAX_CONNECTIONS: usize = 512;
/// Also how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// After this a connection takes no new request, and has as long again to finish its last.
const LIFETIME: Duration = Duration::from_secs(600);

pub(super) async fn accept(mut listener: TcpListener, router: Router, admin: &Admin) {
    let turns = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let next = async {
            (Arc::clone(&turns).acquire_owned().await, Listener::accept(&mut listener).await.0)
        };
        let Some((turn, socket)) = admin.gateway.draining.run_until_cancelled(next).await else {
            return;
        };
        let (router, gateway) = (router.clone(), Arc::clone(&admin.gateway));
        admin.tasks.spawn(async move {
            gateway.aborting.run_until_cancelled(converse(socket, router, &gateway)).await;
            drop(turn);
        });
    }
}

async fn converse(socket: TcpStream, router: Router, gateway: &Gateway) {
    drop(socket.set_nodelay(true));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    let mut connection =
        pin!(http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router)));
    tokio::select! {
        _ = &mut connection => return,
        _ = gateway.draining.run_until_cancelled(sleep(LIFETIME)) => connection.as_mut().graceful_shutdown(),
    }
    drop(timeout(LIFETIME, connection).await);
}
