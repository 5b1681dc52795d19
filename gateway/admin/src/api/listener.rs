//! Accepts the admin listener's connections, and bounds their number.

use std::sync::Arc;

use axum::Router;
use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use usher_frontends::transport::Tls;

use super::{Admin, connection};

const MAX_CONNECTIONS: usize = 512;

pub(super) async fn accept(
    mut listener: TcpListener,
    tls: Option<&Tls>,
    router: Router,
    admin: &Admin,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let next = async {
            (Arc::clone(&permits).acquire_owned().await, Listener::accept(&mut listener).await.0)
        };
        let Some((permit, socket)) =
            admin.services.shutdown.leaving.run_until_cancelled(next).await
        else {
            return;
        };
        let (tls, router, services) = (tls.cloned(), router.clone(), Arc::clone(&admin.services));
        admin.serving.spawn(async move {
            let serving = connection::serve(socket, tls.as_ref(), router, &services);
            services.shutdown.aborting.run_until_cancelled(serving).await;
            drop(permit);
        });
    }
}
