//! Stops a replica that is cut off from the store from spending leases that it may have lost.
//!
//! To itself, such a replica looks like one whose store is down, which may go on within its slices.
//! Redis tells the two apart: each replica that reaches the store says so there.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::sleep;

use crate::Services;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A replica whose last beat is this recent reaches the store.
const RECENT: Duration = Duration::from_secs(2);
/// With `RECENT`, this is under `LONGEST_SILENCE`, so that no report outlasts the start of an outage.
const REPORT_LIFETIME: Duration = Duration::from_secs(3);
/// It leaves time for one check before the others can declare this replica dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(7);

pub(super) async fn keep_fencing(services: &Services) {
    let Some(redis) = services.limiter.redis.as_ref().filter(|_| services.store.is_shared()) else {
        return;
    };
    loop {
        sleep(CHECK_INTERVAL).await;
        let silence = services.peers.last_heartbeat.lock().elapsed();
        let mut is_cut_off = false;
        if silence < RECENT {
            redis.report_store_reached(REPORT_LIFETIME).await;
        } else if silence > LONGEST_SILENCE {
            let is_reached = redis.is_store_reached().await;
            is_cut_off = is_reached == Some(true);
            if is_reached != Some(false) {
                services.limiter.local.void_leases();
            }
        }
        services.peers.is_cut_off.store(is_cut_off, SeqCst);
    }
}
