//! Accepts the admin listener's connections, and bounds their number.

use std::sync::Arc;

use axum::Router;
use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::{Admin, connection};
use crate::transport::Tls;

const MAX_CONNECTIONS: usize = 512;

pub(super) async fn accept(
    mut listener: TcpListener,
    tls: Option<&Tls>,
    router: Router,
    admin: &Admin,
) {
    let turns = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let next = async {
            (Arc::clone(&turns).acquire_owned().await, Listener::accept(&mut listener).await.0)
        };
        let Some((turn, socket)) = admin.gateway.leaving.run_until_cancelled(next).await else {
            return;
        };
        let (tls, router, gateway) = (tls.cloned(), router.clone(), Arc::clone(&admin.gateway));
        admin.tasks.spawn(async move {
            let serving = connection::serve(socket, tls.as_ref(), router, &gateway);
            gateway.aborting.run_until_cancelled(serving).await;
            drop(turn);
        });
    }
}
